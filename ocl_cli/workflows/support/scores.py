"""The scores of `classify`, in tables that jobs running side by side share."""

import logging
from collections.abc import Mapping
from typing import Any

import pandas as pd

from ocl_cli.bids.derivatives import (
    Derivatives,
    differences,
    read_record,
    read_table,
    sidecar_of,
    write_table,
)
from ocl_cli.evaluation import statistics
from ocl_cli.locks import locked
from ocl_cli.workflows.support.outputs import Result

logger = logging.getLogger(__name__)


def score(result: Result) -> dict[str, Any]:
    """One participant's row. Their labels are compared here, after every prediction is made."""
    scored, classes = result.recording.scored, result.model.classes
    truth = result.recording.labels[scored]
    if foreign := sorted(set(truth) - set(classes)):
        logger.warning(
            "sub-%s has classes that the model lacks (%s); their samples count as errors. "
            "See --conditions and --condition-map.",
            result.name,
            ", ".join(foreign),
        )
    unscored = dict.fromkeys(("accuracy", "balanced_accuracy", "chance", "balanced_chance")) | {
        "n_samples": 0
    }
    return {
        "participant_id": f"sub-{result.name}",
        **(statistics.score(truth, result.decoding.predicted[scored]) if len(truth) else unscored),
        "evidence": list(result.decoding.evidence),
        "ambiguous": bool(result.decoding.ambiguous),
        "in_sample": result.in_sample,
    }


def update_scores(out: Derivatives, row: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """Add one row to `classification.tsv`, and to `scores.tsv` unless `evaluate` wrote that."""
    own = out.group_file("classification")
    with locked(out.group_file("classification", "")):
        record = read_record(sidecar_of(own))
        is_current = own.exists() and record and not differences(record.get("Settings", {}), settings)
        earlier = read_table(own).to_dict("records") if is_current else []
        rows: dict[str, Any] = {
            entry["participant_id"]: entry for entry in earlier if entry.get("participant_id")
        }
        rows.pop(row["participant_id"], None)
        if row["n_samples"]:
            rows[row["participant_id"]] = _as_text({"method": "ocl", "control": "none", **row})
        if not rows and not own.exists():
            return
        table = pd.DataFrame([rows[name] for name in sorted(rows)], columns=["method", "control", *row])
        sidecar = {
            "Description": "Each participant's score over the rows of the predictions where `scored` is 1.",
            "Command": "classify",
            "Sources": out.uris(out.root / name for name in sorted(rows)),
            "Settings": settings,
        }
        write_table(own, table, sidecar)
        if not out.scores.exists() or read_record(sidecar_of(out.scores)).get("Command") == "classify":
            write_table(out.scores, table, sidecar)
        else:
            logger.info("%s holds the scores of `evaluate`; those of `classify` are in %s", out.scores, own)


def _as_text(row: Mapping[str, Any]) -> dict[str, str]:
    """Cells as they are read back, so that a row is the same whichever job wrote the table last."""

    def cell(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(value)
        return f"{value:.9g}" if isinstance(value, float | bool) else str(value)

    return {column: cell(value) for column, value in row.items()}

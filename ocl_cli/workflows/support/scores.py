"""The scores of `classify`, in tables that jobs running side by side share."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from ocl_cli.bids import Study, open_study
from ocl_cli.bids.derivatives import (
    differences,
    is_unchanged,
    read_entry,
    read_record,
    read_table,
    sidecar_of,
    write_table,
)
from ocl_cli.errors import NoMatchError, OclError
from ocl_cli.evaluation import statistics
from ocl_cli.findings import listed
from ocl_cli.locks import locked
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.workflows.support.analysis import Analysis
from ocl_cli.workflows.support.provenance import CALIBRATION, MOST_COMPARED, ORDERLESS
from ocl_cli.workflows.support.results import Result

logger = logging.getLogger(__name__)

_UNSCORED = dict.fromkeys(("accuracy", "balanced_accuracy", "chance", "balanced_chance")) | {"n_samples": 0}


def score(result: Result) -> dict[str, Any]:
    """One participant's row. Their labels are compared here, after every prediction is made."""
    scored = result.recording.scored
    truth = result.recording.labels[scored]
    if foreign := sorted(set(truth) - set(result.model.classes)):
        logger.warning(
            "sub-%s has classes that the model lacks (%s); their samples count as errors. "
            "See --conditions and --condition-map.",
            *(result.name, ", ".join(foreign)),
        )
    return {
        "participant_id": f"sub-{result.name}",
        **(statistics.score(truth, result.decoding.predicted[scored]) if len(truth) else _UNSCORED),
        "evidence": list(result.decoding.evidence),
        "ambiguous": bool(result.decoding.ambiguous),
        "in_sample": result.in_sample,
    }


class ScoreTable:
    """`classification.tsv`, and `scores.tsv` unless `evaluate` wrote that.

    The sidecar keeps a fingerprint of each row's data. Any job drops the rows that these show to be stale,
    so jobs that run side by side end with the table of one job.
    """

    def __init__(self, job: Analysis, settings: Mapping[str, Any], reads_everybody: bool) -> None:
        self.job, self.settings, self.path = job, settings, job.out.group_file("classification")
        self._lock = job.out.group_file("classification", "")
        # Jobs may spell their settings in other ways, and calibrate otherwise, yet agree on fingerprints.
        plain = job.inputs.to_dict() | {name: job.settings[name] for name in ORDERLESS} | CALIBRATION
        self._inputs = InputSettings.from_dict(plain)
        self._stale: set[tuple[str, str | None]] = set()
        if self.path.exists():
            self._find_stale(None if reads_everybody else MOST_COMPARED)

    def update(self, row: Mapping[str, Any]) -> None:
        """Put a participant's row in the place of their earlier one."""
        out, participant = self.job.out, row["participant_id"]
        fingerprint = self._fingerprint(participant)
        with locked(self._lock):
            rows, fingerprints = self._read()
            rows = {n: r for n, r in rows.items() if (n, fingerprints.get(n)) not in self._stale}
            rows.pop(participant, None)
            if row["n_samples"]:
                rows[participant] = _as_text({"method": "ocl", "control": "none", **row})
                fingerprints[participant] = fingerprint
            if not rows and not self.path.exists():
                return
            names = sorted(rows)
            table = pd.DataFrame([rows[name] for name in names], columns=["method", "control", *row])
            sidecar = {
                "Description": "Each participant's score over the predictions where `scored` is 1.",
                "Command": "classify",
                "Sources": out.uris(out.root / name for name in names),
                "Fingerprints": {name: fingerprints.get(name) for name in names},
                "Settings": self.settings,
            }
            write_table(self.path, table, sidecar)
            command = read_record(sidecar_of(out.scores)).get("Command")
            is_evaluated = command == "evaluate" or out.group_file("summary").exists()
            if out.scores.exists() and command != "classify" and is_evaluated:
                logger.info(
                    "%s is that of `evaluate`; the scores of `classify` are in %s", out.scores, self.path
                )
            else:
                write_table(out.scores, table, sidecar)

    def _read(self) -> tuple[dict[str, Any], dict[str, str | None]]:
        """The rows of these settings and their fingerprints, by participant. The caller holds the lock."""
        if not self.path.exists():
            return {}, {}
        made = read_entry(sidecar_of(self.path), "Settings")
        if not made or not is_unchanged(self.path):
            logger.warning(
                "%s or its sidecar was changed or damaged, so it starts afresh. "
                "Run `classify` again for participants who lack a row.",
                self.path,
            )
        elif not differences(made, self.settings):
            rows = {row.get("participant_id"): row for row in read_table(self.path).to_dict("records")}
            recorded = read_entry(sidecar_of(self.path), "Fingerprints")
            fingerprints = {name: str(value) for name, value in recorded.items() if value}
            return {name: row for name, row in rows.items() if name}, dict(fingerprints)
        return {}, {}

    def _find_stale(self, most_compared: int | None) -> None:
        """Note the rows of those who have left the data set, or whose data have changed."""
        with locked(self._lock):
            rows, fingerprints = self._read()
        job, changed, gone = self.job, [], []
        compared = {*list(rows)[:most_compared], *(f"sub-{name}" for name in job.study.names)}
        for name in rows:
            try:
                self._open(name)
            except NoMatchError:
                gone.append(name)
            except OclError:  # Unreadable input says nothing about the row.
                continue
            else:
                was = fingerprints.get(name)
                changed += [name] * bool(
                    was and name in compared and self._fingerprint(name) not in (was, None)
                )
        # Jobs with a saved model may each see just their own participant's files, so absence proves little.
        removed = [n for n in gone if job.running.overwrite or job.out.held_out_model(n[4:]).exists()]
        self._stale = {(name, fingerprints.get(name)) for name in changed + removed}
        if kept := [name for name in gone if name not in removed]:
            logger.warning(
                "%s has scores of %s, whom %s lacks. --overwrite drops them.",
                *(self.path, listed(kept), job.bids_dir),
            )
        if self._stale and job.participants:
            logger.warning(
                "The data of %s have changed or are gone, so their earlier scores are dropped. Other rows "
                "may come from models that were fitted on those data: run `classify` for everybody.",
                listed(changed + removed),
            )

    def _open(self, participant: str) -> Study:
        return open_study(self.job.bids_dir, self._inputs, [participant])

    def _fingerprint(self, participant: str) -> str | None:
        with suppress(OclError):
            return self._open(participant).fingerprint(participant.removeprefix("sub-"))
        return None


def _as_text(row: Mapping[str, Any]) -> dict[str, str]:
    """Cells as they are read back, so that a row is the same whichever job wrote the table last."""

    def cell(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(value)
        return f"{value:.9g}" if isinstance(value, float | bool) else str(value)

    return {column: cell(value) for column, value in row.items()}

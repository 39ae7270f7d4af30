"""`ocl classify`: held-out predictions and their scores."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ocl_cli.errors import DataError
from ocl_cli.findings import listed
from ocl_cli.method import Model
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.commands import ClassifySettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.workflows.support.analysis import Analysis
from ocl_cli.workflows.support.held_out import held_out_models
from ocl_cli.workflows.support.identity import is_in_sample
from ocl_cli.workflows.support.outputs import Result, check_tables
from ocl_cli.workflows.support.provenance import without_calibration
from ocl_cli.workflows.support.scores import score, update_scores

logger = logging.getLogger(__name__)

_IN_SAMPLE = "The model saw this participant's labels: these predictions are in sample, and prove nothing."


def classify(
    bids_dir: Path,
    out_dir: Path,
    inputs: InputSettings,
    method: MethodSettings,
    running: RunSettings,
    participants: Sequence[str] | None = None,
    options: ClassifySettings | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Predict the selected participants, each with a model that never saw their labels."""
    options = options or ClassifySettings()
    job = Analysis(bids_dir, out_dir, inputs, method, running, participants, progress)
    models = held_out_models(job, "classify", options.model, options.allow_in_sample)
    if options.model and models.saved and not options.allow_other_classes:
        _check_classes(job, models.saved, options.model)
    if running.dry_run:
        return models.plan()
    settings = {
        name: models.settings | {"allow_in_sample": name in models.in_sample} for name in job.study.names
    }
    for name, recording in job.recordings.items():
        check_tables(job.out, recording, "predictions", settings[name], running.overwrite)
    models.check()
    job.out.start()
    shared = without_calibration(models.settings)
    rows = []
    for done, (name, recording) in enumerate(job.recordings.items()):
        progress("Classifying", done, len(job.recordings))
        model = models.model_for(name)
        decoding = model.decode(recording.participant, recording.known)
        result = Result(
            job.out, settings[name], recording, model, decoding, is_in_sample(model, job.study, name)
        )
        job.out.record("classify", shared)
        rows.append(_write(result, shared))
    progress("Classifying", len(rows), len(rows))
    scored = [row for row in rows if row["n_samples"]]
    means = {
        f"mean_{measure}": float(np.mean([row[measure] for row in scored])) if scored else None
        for measure in ("accuracy", "balanced_accuracy")
    }
    return {"scores": rows, **means, "output": str(out_dir)}


def _check_classes(job: Analysis, model: Model, folder: Path) -> None:
    shown = sorted({label for name in job.study.names for label in job.study.describe(name).classes})
    if shown and not set(shown) & set(model.classes):
        raise DataError(
            f"{folder} knows the classes {listed(model.classes)}, but {job.bids_dir} has {listed(shown)}.\n"
            "Match them with --label-column or --condition-map, or give --allow-other-classes."
        )


def _write(result: Result, settings: dict[str, Any]) -> dict[str, Any]:
    if result.in_sample:
        logger.warning("sub-%s: %s", result.name, _IN_SAMPLE)
    result.log_notes()
    result.write_predictions(*[_IN_SAMPLE] * result.in_sample)
    row = score(result)
    update_scores(result.out, row | {"model_hash": result.model.digest}, settings)
    return row

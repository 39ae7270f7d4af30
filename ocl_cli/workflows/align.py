"""`ocl align`: fit the model, and write embeddings."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ocl_cli.bids.derivatives import check_settings
from ocl_cli.errors import UsageError
from ocl_cli.findings import listed
from ocl_cli.locks import locked
from ocl_cli.method import Model
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.commands import AlignSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.workflows.support.analysis import Analysis
from ocl_cli.workflows.support.identity import is_in_sample
from ocl_cli.workflows.support.models import (
    check_fit,
    describe_model,
    given_model,
    group_training,
    kept_model,
    result_settings,
    trained_on,
    warn_if_outdated,
)
from ocl_cli.workflows.support.outputs import Result, check_tables
from ocl_cli.workflows.support.plan import plan
from ocl_cli.workflows.support.provenance import without_calibration

logger = logging.getLogger(__name__)

_CIRCULAR = (
    "The model saw this participant's labels, so decoding these embeddings is circular. "
    "`ocl classify` gives held-out predictions."
)
_CALIBRATED = "Calibration labels shaped these embeddings, so decoding the calibration samples is circular."
_ALIGNED_ON = (
    "These are the volumes that aligned the participant, so participants would agree on them even for pure "
    "noise. `ocl evaluate` measures agreement on a half of the film that is not used to align."
)


def align_group(
    bids_dir: Path,
    out_dir: Path,
    inputs: InputSettings,
    method: MethodSettings,
    running: RunSettings,
    participants: Sequence[str] | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Fit the encoder and the classifier on the selected participants, and write `OUT_DIR/model`."""
    job = Analysis(bids_dir, out_dir, inputs, method, running, participants, progress)
    training, folder = group_training(job, job.for_training(participants), "align group"), job.out.model
    job.out.check("model", without_calibration(job.settings), overwrite=True)
    earlier = kept_model(job, folder)
    names = sorted(entry["name"] for entry in trained_on(earlier)) if earlier else []
    if not set(names) <= set(training.names):
        was, now = {"participant_label": names}, {"participant_label": training.names}
        check_settings(folder, was, now, running.overwrite)
    if running.dry_run:
        return plan(job.study, job.study.names, method) | {"fits": 1}
    training.check()
    job.out.start()
    with locked(folder):
        model = kept_model(job, folder)
        if model is not None and training.made(model):
            logger.info("%s is already fitted on these data with these settings.", folder)
        else:
            model = training.fit_into(folder)
        job.out.record("model", without_calibration(job.settings))
    if earlier is not None and earlier.digest != model.digest:
        logger.warning(
            "The model has changed. Embeddings of the earlier one do not match new ones: redo them."
        )
    return describe_model(model, folder)


def align(
    bids_dir: Path,
    out_dir: Path,
    inputs: InputSettings,
    method: MethodSettings,
    running: RunSettings,
    participants: Sequence[str] | None = None,
    options: AlignSettings | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write the selected participants' embeddings, with `--model`, else `OUT_DIR/model`, else a new model."""
    options = options or AlignSettings()
    if options.save_transforms and method.preset == "paper":
        raise UsageError("--preset paper has no linear map from voxels. Drop it, or drop --save-transforms.")
    job = Analysis(bids_dir, out_dir, inputs, method, running, participants, progress)
    model = given_model(job, options.model) if options.model else kept_model(job, job.out.model)
    settings = result_settings(job, options.model, model)
    job.out.check("align", without_calibration(settings), running.overwrite)
    if running.dry_run:
        study = job.study if model else group_training(job, job.cohort, "align participant").study
        return plan(job.study, job.study.names, method, study, model) | {"fits": int(model is None)}
    for recording in job.recordings.values():
        check_tables(job.out, recording, "timeseries", settings, running.overwrite)
    model = model or _fit_once(job)
    for recording in job.recordings.values():
        check_fit(model, recording)
    job.out.start()
    job.out.record("align", without_calibration(settings))
    rows = []
    for done, (name, recording) in enumerate(job.recordings.items()):
        progress("Embedding", done, len(job.recordings))
        decoding = model.decode(recording.participant, recording.known)
        result = Result(job.out, settings, recording, model, decoding, is_in_sample(model, job.study, name))
        rows.append(_write(result, options.save_transforms, job.embeds_shared_task))
    progress("Embedding", len(rows), len(rows))
    seen = [name for name, row in zip(job.recordings, rows, strict=True) if row["labels_used"]]
    _warn_about(job, model, [f"sub-{name}" for name in seen])
    warn_if_outdated(job, model, seen if options.model else None)
    return {
        "participants": rows,
        **describe_model(model, options.model or job.out.model),
        "output": str(out_dir),
    }


def _fit_once(job: Analysis) -> Model:
    """Of jobs that start side by side, the first fits on the whole data set and the others wait for it."""
    training = group_training(job, job.cohort, "align participant")
    training.check(*job.recordings.values())
    job.out.start()
    with locked(job.out.model):
        return kept_model(job, job.out.model) or training.fit_into(job.out.model)


def _write(result: Result, save_transform: bool, is_shared_task: bool) -> dict[str, Any]:
    notes = [_CIRCULAR] * result.in_sample + [_CALIBRATED] * result.calibrated
    notes += [_ALIGNED_ON] * is_shared_task
    result.log_notes()
    paths = result.write_embeddings(*notes)
    if save_transform:
        result.write_transform(*notes)
    return {
        "participant_id": f"sub-{result.name}",
        "tables": len(paths),
        "samples": len(result.recording.participant),
        "evidence": list(result.decoding.evidence),
        "labels_used": result.in_sample,
    }


def _warn_about(job: Analysis, model: Model, seen: Sequence[str]) -> None:
    if seen:
        logger.warning(
            "The labels of %s shaped their embeddings, so decoding those is circular. "
            "`ocl classify` gives held-out predictions.",
            listed(seen),
        )
    if job.calibrates and model.uses_calibration:
        logger.warning(_CALIBRATED)
    if job.embeds_shared_task:
        logger.warning(_ALIGNED_ON)

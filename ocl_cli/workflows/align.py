"""`ocl align`: fit the model, and write embeddings."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ocl_cli.analysis import models
from ocl_cli.analysis.decoded import Result
from ocl_cli.analysis.job import Analysis
from ocl_cli.analysis.region_results import results_of
from ocl_cli.bids.derivatives import check_settings
from ocl_cli.errors import DataError, UsageError
from ocl_cli.findings import listed
from ocl_cli.imaging.atlases import ALL
from ocl_cli.locks import locked
from ocl_cli.method.planning import has_linear_map
from ocl_cli.outputs.folder import (
    check_tables,
    clear_orphans,
    region_entities,
    run_entities,
    shared_entities,
)
from ocl_cli.outputs.provenance import without_calibration
from ocl_cli.planning.checks import check_decoding, check_fits, labelled_names
from ocl_cli.planning.plan import plan
from ocl_cli.progress import Progress, silent, tracked
from ocl_cli.settings.commands import AlignSettings, ModelSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.running import RunSettings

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
    """Fit a model on the selected participants and write `out_dir/model`, as `ocl align ... group` does.

    A model that is already fitted on the same data with the same settings is kept.

    Parameters
    ----------
    bids_dir : Path
        A raw BIDS data set with its derivatives, or a folder of derivatives.
    out_dir : Path
        The output folder, which jobs that run side by side may share.
    inputs : InputSettings
        Which files are read, and how they become samples and labels.
    method : MethodSettings
        The method.
    running : RunSettings
        The device, the analysis's name, and whether to overwrite or only to plan.
    participants : sequence of str, optional
        Those to fit on, with or without `sub-`. By default everybody who has labels.
    progress : callable, optional
        Called with a step's description, the units done and the units in all.

    Returns
    -------
    summary : dict
        The model's `classes`, `dimensions`, `labels_seen`, folder (`model`) and `model_hash`.
        A dry run returns `plan` (a row per participant), `memory_gb` and `fits`.

    Raises
    ------
    DataError
        If no model can be fitted on these data.
    UsageError
        If the settings contradict each other or the data.
    OutputError
        If `out_dir` holds results of other settings and `overwrite` is off.
    OclError
        Its other subclasses, if input is missing, unreadable or not BIDS.
    """
    options = ModelSettings(model_settings=False)
    job = Analysis("align group", bids_dir, out_dir, inputs, method, running, participants, options, progress)
    training, folder = _checked_training(job, targets=()), job.out.model
    job.out.check("model", without_calibration(job.settings), overwrite=True)
    earlier = models.kept_model(job, folder)
    names = sorted(entry["name"] for entry in models.trained_on(earlier)) if earlier else []
    if not set(names) <= set(training):
        was, now = {"participant_label": names}, {"participant_label": training}
        check_settings(folder, was, now, running.overwrite)
    if running.dry_run:
        return plan(job.study, job.study.names, job.method, job.cohort) | {
            "fits": 1,
            "warnings": job.warnings,
        }
    models.read_training(job, training)
    job.out.start()
    with locked(folder):
        model = models.kept_model(job, folder)
        if model is not None and models.is_current(job, model, training):
            logger.info("%s is already fitted on these data with these settings.", folder)
        else:
            model = models.fit_into(job, training, folder)
        job.out.record("model", without_calibration(job.settings))
    if earlier is not None and earlier.digest != model.digest:
        logger.warning("The model has changed. Earlier embeddings do not match new ones: redo them.")
    return models.describe_model(model, folder) | {"warnings": job.warnings}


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
    """Write each selected participant's embeddings, as `ocl align ... participant` does.

    The model is `options.model`, else `out_dir/model`, else one that is first fitted on the whole data set.

    Parameters
    ----------
    bids_dir : Path
        A raw BIDS data set with its derivatives, or a folder of derivatives.
    out_dir : Path
        The output folder, which jobs that run side by side may share.
    inputs : InputSettings
        Which files are read, and how they become samples and labels.
    method : MethodSettings
        The method. As for `inputs`, a saved model supplies the settings that are not named.
    running : RunSettings
        The device, the analysis's name, and whether to overwrite or only to plan.
    participants : sequence of str, optional
        Those to embed, with or without `sub-`. By default everybody.
    options : AlignSettings, optional
        The model to apply, and whether to write each participant's map from voxels.
    progress : callable, optional
        Called with a step's description, the units done and the units in all.

    Returns
    -------
    summary : dict
        A row for each of `participants`, the `output` folder, and what `align_group` tells of the model.
        A dry run returns `plan` (a row per participant), `memory_gb` and `fits`.

    Raises
    ------
    DataError
        If no model can be fitted on these data, or the saved one does not suit them.
    UsageError
        If the settings contradict each other or the data.
    OutputError
        If `out_dir` holds results of other settings and `overwrite` is off.
    OclError
        Its other subclasses, if input is missing, unreadable or not BIDS.
    """
    options, step = options or AlignSettings(), "align participant"
    job = Analysis(step, bids_dir, out_dir, inputs, method, running, participants, options, progress)
    model, names = models.saved_model(job), job.study.names
    settings = models.result_settings(job, model)
    if options.save_transforms and not has_linear_map(model.settings if model else job.method):
        raise UsageError(
            f"--preset {settings['preset']} has no linear map from voxels. Drop it or --save-transforms."
        )
    job.out.check("align", without_calibration(settings), running.overwrite)
    training = () if model else _checked_training(job, targets=names)
    for name in names:
        check_tables(job.out, job.study, name, "timeseries", settings, running.overwrite)
        if options.save_transforms:
            common = shared_entities(run_entities(job.study, name))
            regions = [one for one in region_entities(job.study, name) if one.get("label") != ALL]
            job.out.check_free(job.out.participant_file(common | one, "transform") for one in regions)
        if model:
            check_decoding(model, job.study, name)
    if running.dry_run:
        cohort = None if model else job.cohort
        return plan(job.study, names, job.method, cohort, model) | {
            "fits": int(model is None),
            "warnings": job.warnings,
        }

    recordings = job.recordings
    if model is None:
        models.read_training(job, training)
        job.out.start()
        with locked(job.out.model):  # Of jobs that start side by side, the first fits and the others wait.
            model = models.kept_model(job, job.out.model) or models.fit_into(job, training, job.out.model)
    for recording in recordings.values():
        model.check(recording.participant)
    job.out.start()
    job.out.record("align", without_calibration(settings))
    is_shared_task = job.study.tasks == [(job.inputs.shared_task or "-").removeprefix("task-")]
    rows, written = [], []
    for name in tracked(names, "Embedding", progress):
        for result in results_of(job, name, model, models.saved_folder(job), settings):
            notes = [_CIRCULAR] * result.in_sample + [_CALIBRATED] * result.calibrated
            notes += [_ALIGNED_ON] * is_shared_task
            written += result.write_embeddings(*notes)
            if options.save_transforms and result.region != ALL:  # Its sum of regions is not linear.
                result.write_transform(*notes)
        rows.append(_row(result))
    clear_orphans(job.out, job.study, "timeseries", written, settings, running.overwrite)

    if seen := [name for name, row in zip(names, rows, strict=True) if row["labels_used"]]:
        logger.warning(
            "The labels of %s shaped their embeddings, so decoding those is circular. "
            "`ocl classify` gives held-out predictions.",
            listed(f"sub-{name}" for name in seen),
        )
    if job.calibrates and model.uses_calibration:
        logger.warning(_CALIBRATED)
    if is_shared_task:
        logger.warning(_ALIGNED_ON)
    models.warn_if_outdated(job, model, seen if options.model else None)
    described = models.describe_model(model, options.model or job.out.model)
    return {"participants": rows, **described, "output": str(out_dir), "warnings": job.warnings}


def _checked_training(job: Analysis, targets: Sequence[str]) -> tuple[str, ...]:
    """Everybody in the cohort who has labels; with a shared stimulus and no labels at all, everybody."""
    if len(job.cohort.names) < 2:
        raise DataError(
            f"Only sub-{job.cohort.names[0]} of {job.bids_dir} is selected, and fitting takes two or more "
            "participants.\nSelect more, or apply a fitted model with --model."
        )
    training = labelled_names(job.cohort) or job.cohort.names
    check_fits(job.method, job.cohort, job.study, {training: targets})
    return training


def _row(result: Result) -> dict[str, Any]:
    return {
        "participant_id": f"sub-{result.name}",
        "tables": len(result.recording.files),
        "samples": len(result.recording.participant),
        "evidence": list(result.decoding.evidence),
        "labels_used": result.in_sample,
    }

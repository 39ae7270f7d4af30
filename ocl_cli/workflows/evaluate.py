"""`ocl evaluate`: nested cross-validation with baselines, controls, statistics and a report."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ocl_cli.atomic import temporary_name
from ocl_cli.bids import Recording, Study, open_study
from ocl_cli.bids.derivatives import Derivatives
from ocl_cli.bids.derivatives.ownership import remove_kept
from ocl_cli.errors import UsageError
from ocl_cli.evaluation.cross_validation.folds import Fold, outer_folds, participant_splits
from ocl_cli.evaluation.cross_validation.grids import Grid, grid_for, points
from ocl_cli.evaluation.cross_validation.runner import Runner
from ocl_cli.evaluation.design.check import check_design, describe_design
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.regions.experiment import run_regions
from ocl_cli.evaluation.regions.results import RegionResults
from ocl_cli.evaluation.regions.runners import CombiningRunner
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.searchlight.experiment import run_searchlight
from ocl_cli.executors import LocalExecutor, make_executor
from ocl_cli.imaging.atlases import ALL
from ocl_cli.locks import locked
from ocl_cli.method import resolve_device
from ocl_cli.progress import Progress, silent
from ocl_cli.report.verdict import joined, verdict
from ocl_cli.report.where_text import Located
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings
from ocl_cli.settings.idle import idle_evaluation, idle_inputs
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.workflows.support.checks import check_freezing, labelled_names, outline_of
from ocl_cli.workflows.support.evaluate_inputs import check_onsets, read_cohort
from ocl_cli.workflows.support.evaluate_outputs import check_outputs, remove_outputs, write_outputs
from ocl_cli.workflows.support.identity import check_start, refuse_twins
from ocl_cli.workflows.support.outputs import open_outputs
from ocl_cli.workflows.support.plan import plan
from ocl_cli.workflows.support.provenance import recorded_settings
from ocl_cli.workflows.support.where import Where, plan_where
from ocl_cli.workflows.support.where_outputs import where_summary, write_where

logger = logging.getLogger(__name__)

_SHAPE_THE_SCORES = (
    *("hold_out", "folds", "train_sites", "test_sites"),
    *("search", "grid", "search_limit", "inner_folds", "srm_features", "searchlight"),
)
"""Changing any other evaluation setting adds or drops rows, and so needs no `--overwrite`."""

_MANY_FITS = 2000


def evaluate(
    bids_dir: Path,
    out_dir: Path,
    inputs: InputSettings,
    method: MethodSettings,
    evaluation: EvaluationSettings,
    running: RunSettings,
    participants: Sequence[str] | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Score ocl and its baselines on held-out participants, and write the tables, maps and report.

    Each fold chooses its settings on inner folds of its training participants, fits every method on them,
    and predicts the held-out ones. All of it is repeated on noise, on permuted labels and, for BOLD, on
    surrogates of the design. The measure is the balanced accuracy, the mean over classes of the share
    predicted rightly. It is tested against exchanged class names and against the surrogates.
    Finished fits are kept, so running it again resumes. With `inputs.regions` every region is evaluated
    so, and with `evaluation.searchlight` a sphere around every voxel, with tests corrected for their number.

    Parameters
    ----------
    bids_dir, out_dir : Path
        The data set, and the folder for the results.
    inputs : InputSettings
        Which files are read, and how they become samples.
    method : MethodSettings
        ocl's settings, from which the search starts.
    evaluation : EvaluationSettings
        Folds, search, baselines, controls, studies and executor.
    running : RunSettings
        Device, processes, the analysis's name, `overwrite` and `dry_run`.
    participants : sequence of str, optional
        Labels without `sub-`. By default everybody who has labels; it takes three.
    progress : callable, optional
        Called with a step's description, how much of it is done, and its total.

    Returns
    -------
    dict
        `scores` (a row per method and control), `unavailable`, the check of the `design`, `verdict`,
        `above_chance` and `p` for ocl, `alarms`, `warnings` and the path of the `report`. A dry run gives
        the plan, with its `folds`, `fits` and `design`. Regions add `regions`, and a searchlight `peaks`;
        `p` is then the smallest corrected one.
    """
    turn = out_dir.absolute() / f".evaluating{running.name or ''}"
    scratch = temporary_name(turn)
    device = resolve_device(running.device) if evaluation.executor == "local" else _remote(running.device)
    executor = make_executor(evaluation, running.threads, device, out_dir.absolute() / "logs" / "slurm")
    study = open_study(bids_dir, inputs, participants, running.work_dir or scratch)
    study.check()
    check_freezing(study, method)
    given = inputs.given() | method.given() | evaluation.given()
    if inputs.test_flags:
        evaluation = _without_search(evaluation, inputs.test_flags)
    out, names = open_outputs(study, out_dir, running), _cohort_names(study)
    has_labels = bool(names and study.describe(names[0]).classes)
    where = plan_where(study, names, method, evaluation) if names else Where()
    data = replace(study.traits(), has_labels=has_labels)
    idle = idle_inputs(inputs, data) | idle_evaluation(inputs, method, evaluation, data)
    unused, method = idle.warn(given), idle.reset(method)
    settings = idle.reset(TrialSettings(**vars(method), srm_features=evaluation.srm_features))
    recorded = recorded_settings(study, inputs, method, idle) | {
        name: value for name, value in idle.drop(evaluation.to_dict()).items() if name in _SHAPE_THE_SCORES
    }
    out.check("evaluate", recorded, running.overwrite)
    check_start(method, study, names)
    folds = outer_folds({name: study.describe(name).site for name in names}, evaluation, method.random_seed)
    has_design = (
        "design" in evaluation.controls and has_labels and study.describe(names[0]).kind != "estimates"
    )
    check_outputs(out, study, names, evaluation, where)
    if evaluation.searchlight:
        fits = len(folds) * (1 + len(evaluation.controls))
    else:
        grid = grid_for("ocl", settings, evaluation, [outline_of(study, name) for name in names])
        fits = _count_fits(folds, grid, evaluation, has_design, where.copies)
    design = check_design((name, study.inventory(name).runs) for name in names)
    for sentence in (notes := describe_design(design)):
        logger.info("Design: %s", sentence)
    if running.dry_run:
        for warning in where.warnings:
            logger.warning(warning)
        workers = executor.processes if isinstance(executor, LocalExecutor) else 1
        return (
            plan(study, names, method, workers=workers)
            | {
                "folds": len(folds),
                "fits": fits,
                "design": notes,
                "warnings": unused + where.warnings,
            }
            | where.outline
        )

    with _alone(turn, scratch):
        out = open_outputs(study, out_dir, running)  # Another job may have written while this one waited.
        out.check("evaluate", recorded, running.overwrite)
        recordings, cohort = read_cohort(study, names, progress, volumes=scratch if has_design else None)
        refuse_twins(recordings)
        experiment = Experiment(cohort, folds, settings, evaluation)
        warnings, seed = experiment.check(), method.random_seed
        noise = read_cohort(study, names, progress, seed)[1] if "noise" in evaluation.controls else {}
        kept = _start(out, recorded, running.overwrite)
        kind = CombiningRunner if inputs.regions else Runner
        with closing(kind(cohort, noise, seed, executor, device, kept, scratch, progress)) as runner:
            results = _run(experiment, where, study, recordings, runner, design, warnings + unused)
        for warning in results.warnings:
            logger.warning(warning)
        progress("Writing the report", 0, 1)
        if isinstance(results, Results):
            write_outputs(out, results, experiment, study, recordings, recorded)
        else:
            write_where(out, results, experiment, where, study, recordings, recorded)
        progress("Writing the report", 1, 1)
    return _summary(results, out) if isinstance(results, Results) else where_summary(results, out)


def _run(
    experiment: Experiment,
    where: Where,
    study: Study,
    recordings: Mapping[str, Recording],
    runner: Runner,
    design: pd.DataFrame,
    warnings: list[str],
) -> Results | Located:
    """Evaluate the spheres, the regions or the whole mask."""
    if radius := experiment.evaluation.searchlight:
        spheres = where.spheres([one.participant.voxels for one in recordings.values()], radius)
        return replace(
            run_searchlight(experiment, spheres, runner), design=design, warnings=warnings + where.warnings
        )

    def completed(results: Results) -> Results:
        if experiment.evaluation.onset_check:
            results = replace(results, onsets=check_onsets(study, experiment.cohort, runner))
        return replace(results, design=design, warnings=warnings + results.warnings)

    if not isinstance(runner, CombiningRunner):
        return completed(experiment.run(runner))
    regions, sizes, too_small = where.regions(recordings)
    each, failed = run_regions(experiment, regions, runner)
    each[ALL] = completed(each[ALL])
    return RegionResults(each, sizes, too_small | failed, experiment.settings.random_seed)


def _without_search(evaluation: EvaluationSettings, flags: str) -> EvaluationSettings:
    if evaluation.grid or evaluation.search == "paper":
        raise UsageError(
            f"A search would choose settings by the labels that {flags} keeps out of every fit.\n"
            "Drop --grid and --search. To tune, evaluate the fitted task alone, and give what it chose."
        )
    return replace(evaluation, search="off")


def _remote(device: str) -> str:
    """The login node's hardware says nothing about the compute nodes', so a GPU must be asked for."""
    return "cuda" if device == "cuda" else "cpu"


def _cohort_names(study: Study) -> tuple[str, ...]:
    """Those with labels or, for a film without any, everybody."""
    names = labelled_names(study)
    if not names and study.inputs.shared_task:
        return study.names
    if unlabelled := [f"sub-{name}" for name in study.names if name not in names]:
        logger.warning("Left out, as they have no labels: %s.", ", ".join(unlabelled))
    return names


def _count_fits(
    folds: Sequence[Fold],
    grid: Grid,
    evaluation: EvaluationSettings,
    has_design: bool,
    copies: int,
) -> int:
    """How often ocl is fitted for the search, the scores and the controls, without the two tests.

    Each region makes a copy of all that.
    """
    inner = {one.training for fold in folds for one in participant_splits(fold, evaluation.inner_folds)}
    versions = 1 + len(set(evaluation.controls) - {"design"}) + has_design
    fits = len(inner) * len(grid) * (len(points(grid)) > 1) + len(folds) * versions
    fits *= copies
    if fits > _MANY_FITS:
        unused = {
            "--search-limit": len(grid) > 1 and not evaluation.search_limit,
            "--folds": not (evaluation.folds or evaluation.by_site),
            "--executor slurm": evaluation.executor != "slurm",
        }
        advice = joined([name for name, applies in unused.items() if applies])
        logger.warning(f"This evaluation takes {fits:,} fits." + f" See {advice}." * bool(advice))
    return fits


@contextmanager
def _alone(turn: Path, scratch: Path) -> Iterator[None]:
    """Be the only evaluation of this name, and leave no scratch files, nor a folder that got no result."""
    is_new = not scratch.parent.exists()
    try:
        with locked(turn):
            try:
                remove_kept(turn)  # What a killed job of an earlier release left.
                yield
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    finally:
        if is_new:
            with suppress(OSError):
                scratch.parent.rmdir()


def _start(out: Derivatives, recorded: Mapping[str, Any], overwrite: bool) -> Path:
    """Open the output folder, and return the one that keeps finished tasks."""
    out.start()
    kept = out.group_file("trials", "").absolute()
    if overwrite:
        remove_outputs(out)  # If this job is interrupted, they must not stand under its settings.
        remove_kept(kept)
    out.record("evaluate", recorded)
    return kept


def _summary(results: Results, out: Derivatives) -> dict[str, Any]:
    flagged = {(row.method, row.control) for row in results.controls[results.controls.flagged].itertuples()}
    columns = ["method", "control", "accuracy", "balanced_accuracy", "low", "high", "chance"]
    columns += ["rank_accuracy", "participants"]
    rows = results.summary[columns].to_dict("records")
    reasons = results.unavailable.groupby("name", sort=False).reason.agg(" ".join)
    return {
        "scores": [row | {"flagged": (row["method"], row["control"]) in flagged} for row in rows],
        "unavailable": {name: str(reason).replace("\n", " ") for name, reason in reasons.items()},
        "design": describe_design(results.design),
        "verdict": verdict(results),
        "above_chance": results.above_chance,
        "p": results.p,
        "alarms": results.alarms,
        "warnings": results.alarms + results.warnings,
        "report": str(out.report),
    }

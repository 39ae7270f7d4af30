"""The optional studies, as variations on the tasks of the main comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ocl_cli.errors import DataError
from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.evaluation.cross_validation.outcomes import Outcome
from ocl_cli.evaluation.cross_validation.runner import Decode
from ocl_cli.evaluation.cross_validation.tasks import METHODS, FoldTask
from ocl_cli.evaluation.cross_validation.variations import Variation
from ocl_cli.method.planning import has_linear_map
from ocl_cli.method.voxels import common_space, common_voxels
from ocl_cli.settings.evaluation import EvaluationSettings

_FULL: dict[str, Any] = {"encoder": "ocl", "variant": "full"}
ABLATIONS: dict[str, dict[str, Any]] = {
    "anchor only": {"encoder": "none"},
    "pretrained only": _FULL | {"iterations": 0},
    "fine-tuned": _FULL,
    "random start": _FULL | {"init": "random"},
    # Pretrained weights fit only the full network, so these are to be compared with the random start.
    "no QR, no hash": _FULL | {"init": "random", "variant": "no-qr"},
    "no hash": _FULL | {"init": "random", "variant": "no-hash"},
    "no positions": _FULL | {"init": "random", "variant": "no-positions"},
    "LSTM": _FULL | {"init": "random", "variant": "lstm"},
}
DECIBELS = (10, 5, 0)
TIME_SHARES = (0.25, 0.5, 0.75)
VOXEL_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
MOST_CALIBRATION_RUNS = 3


def run_studies(
    given: Sequence[FoldTask], cohort: Cohort, evaluation: EvaluationSettings, decode: Decode
) -> tuple[list[tuple[str, str, FoldTask, Outcome]], list[tuple[str, str]]]:
    """Each study's levels with their tasks and outcomes, and the studies that could not run with the reason.

    A cohort without labels gets the `films` study alone.
    """
    planned: list[tuple[str, str, FoldTask]] = []
    reasons, has_labels = [], any(one.scored.any() for one in cohort.values())
    for study in evaluation.studies if has_labels else ("films",):
        try:
            planned += [
                (study, *one) for one in study_tasks(study, given, cohort, "noise" in evaluation.controls)
            ]
        except DataError as error:
            reasons.append((f"{study} study", str(error)))
    outcomes = decode([task for *_, task in planned], "Running the studies")
    finished = [(*one, outcome) for one, outcome in zip(planned, outcomes, strict=True)]
    reasons += [
        (f"{study} study", f"{task.method} at {level}: {outcome.failure}")
        for study, level, task, outcome in finished
        if outcome.failure
    ]
    if not has_labels and not any(outcome.predictions for outcome in outcomes):
        raise DataError(f"The film cannot be evaluated. {reasons[0][1]}")
    return finished, reasons


def study_tasks(
    study: str, given: Sequence[FoldTask], cohort: Cohort, with_noise: bool
) -> list[tuple[str, FoldTask]]:
    """A study's levels and tasks, from a task per method and fold. A `DataError` says why there are none."""
    levels = {
        "ablations": _ablations,
        "added-noise": _added_noise,
        "voxels": _voxels,
        "time-points": _time_points,
        "calibration": _calibration,
        "films": _films,
    }[study]([task for task in given if study in METHODS[task.method].studies], cohort)
    # Some ablations can read the design, so these scores mean little without the noise control beside them.
    controls = ("none", "noise") if with_noise and study in ("ablations", "films") else ("none",)
    found = [(level, task.testable(cohort)) for level, task in levels]
    return [
        (level, replace(task, control=name)) for level, task in found for name in controls if task.fold.test
    ]


def _ablations(given: Sequence[FoldTask], cohort: Cohort) -> Iterator[tuple[str, FoldTask]]:
    for level, changes in ABLATIONS.items():
        for task in given:
            if level != "anchor only" or has_linear_map(task.settings):
                yield level, task.with_settings(changes)


def _added_noise(given: Sequence[FoldTask], cohort: Cohort) -> Iterator[tuple[str, FoldTask]]:
    for task in given:
        yield "none added", task
        for decibels in DECIBELS:
            yield f"{decibels} dB", replace(task, variation=Variation("added-noise", decibels))


def _voxels(given: Sequence[FoldTask], cohort: Cohort) -> Iterator[tuple[str, FoldTask]]:
    participants = [one.participant for one in cohort.values()]
    if common_space(participants) is None:
        raise DataError("Voxels can be ranked on training data only if the participants share a space.")
    total = len(common_voxels(participants))
    for count in sorted({max(2, round(share * total)) for share in VOXEL_SHARES} | {total}):
        for task in given:
            kept = None if count == total else count
            yield str(count), task.with_settings({"keep_voxels": kept})


def _time_points(given: Sequence[FoldTask], cohort: Cohort) -> Iterator[tuple[str, FoldTask]]:
    if all(len(one.fitted.scored_runs) < 2 and one.participant.shared is None for one in cohort.values()):
        raise DataError("It shortens the data by whole runs, and there is only one.")
    for task in given:
        for share in TIME_SHARES:
            yield f"{share:.0%}", replace(task, variation=Variation("time-points", share))
        yield "100%", task


def _calibration(given: Sequence[FoldTask], cohort: Cohort) -> Iterator[tuple[str, FoldTask]]:
    reserved = min(MOST_CALIBRATION_RUNS, *(len(one.fitted.scored_runs) // 2 for one in cohort.values()))
    if not reserved:
        raise DataError("It needs two or more runs from every participant.")
    for count in range(reserved + 1):
        for task in given:
            yield str(count), replace(task, variation=Variation("calibration", count, reserved))


def _films(given: Sequence[FoldTask], cohort: Cohort) -> Iterator[tuple[str, FoldTask]]:
    if any(one.participant.shared is None for one in cohort.values()):
        raise DataError("It needs a film that everybody watched; name it with --shared-task.")
    for task in given:
        yield "second half", replace(task, variation=Variation("film"))

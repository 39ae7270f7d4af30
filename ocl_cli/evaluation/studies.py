"""The optional studies, as variations on the trials of the main comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ocl_cli.errors import DataError
from ocl_cli.evaluation.methods import obstacle
from ocl_cli.evaluation.runner import Cohort
from ocl_cli.evaluation.trials import Trial
from ocl_cli.evaluation.variations import Variation
from ocl_cli.method.preprocessing.voxels import common_space, common_voxels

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

_ACROSS = ("ocl", "voxels", "srm", "procrustes")


@dataclass(frozen=True)
class StudyTrial:
    """A trial, and its place in a study."""

    study: str
    level: str
    trial: Trial


def study_trials(study: str, given: Sequence[Trial], cohort: Cohort, with_noise: bool) -> list[StudyTrial]:
    """One study's trials, from one trial for each method and fold. A `DataError` says why there are none."""
    levels = {
        "ablations": _ablations,
        "added-noise": _added_noise,
        "voxels": _voxels,
        "time-points": _time_points,
        "calibration": _calibration,
        "films": _films,
    }[study](given, cohort)
    # Some ablations can read the design, so these scores mean little without the noise control beside them.
    controls = ("none", "noise") if with_noise and study in ("ablations", "films") else ("none",)
    found = [(level, _testable(trial, cohort)) for level, trial in levels]
    return [
        StudyTrial(study, level, replace(trial, control=control))
        for level, trial in found
        for control in controls
        if trial.fold.test
    ]


def _ablations(given: Sequence[Trial], cohort: Cohort) -> Iterator[tuple[str, Trial]]:
    for level, changes in ABLATIONS.items():
        for trial in _of(given, ["ocl"]):
            if level != "anchor only" or trial.settings.preset == "anchored":
                yield level, replace(trial, settings=replace(trial.settings, **changes))


def _added_noise(given: Sequence[Trial], cohort: Cohort) -> Iterator[tuple[str, Trial]]:
    for trial in _of(given, _ACROSS):
        yield "none added", trial
        for decibels in DECIBELS:
            yield f"{decibels} dB", replace(trial, variation=Variation("added-noise", decibels))


def _voxels(given: Sequence[Trial], cohort: Cohort) -> Iterator[tuple[str, Trial]]:
    participants = [member.participant for member in cohort.values()]
    if common_space(participants) is None:
        raise DataError("Voxels can be ranked on training data only if the participants share a space.")
    total = len(common_voxels(participants))
    for count in sorted({max(2, round(share * total)) for share in VOXEL_SHARES} | {total}):
        for trial in _of(given, _ACROSS):
            kept = None if count == total else count
            yield str(count), replace(trial, settings=replace(trial.settings, keep_voxels=kept))


def _time_points(given: Sequence[Trial], cohort: Cohort) -> Iterator[tuple[str, Trial]]:
    if all(len(one.scored_runs) < 2 and one.participant.shared is None for one in cohort.values()):
        raise DataError("It shortens the data by whole runs, and there is only one.")
    for trial in _of(given, _ACROSS):
        for share in TIME_SHARES:
            yield f"{share:.0%}", replace(trial, variation=Variation("time-points", share))
        yield "100%", trial


def _calibration(given: Sequence[Trial], cohort: Cohort) -> Iterator[tuple[str, Trial]]:
    reserved = min(MOST_CALIBRATION_RUNS, *(len(member.scored_runs) // 2 for member in cohort.values()))
    if not reserved:
        raise DataError("It needs two or more runs from every participant.")
    for count in range(reserved + 1):
        for trial in _of(given, (*_ACROSS, "self-training")):
            yield str(count), replace(trial, variation=Variation("calibration", count, reserved))


def _films(given: Sequence[Trial], cohort: Cohort) -> Iterator[tuple[str, Trial]]:
    if any(member.participant.shared is None for member in cohort.values()):
        raise DataError("It needs a film that everybody watched; name it with --shared-task.")
    for trial in _of(given, _ACROSS):
        yield "second half", replace(trial, variation=Variation("film"))


def _of(trials: Sequence[Trial], methods: Sequence[str]) -> list[Trial]:
    return [trial for trial in trials if trial.method in methods]


def _testable(trial: Trial, cohort: Cohort) -> Trial:
    """The trial with only the test members that its method can predict, given the study's calibration."""
    test = [cohort[name] for name in trial.fold.test]
    if trial.variation is not None and trial.variation.kind == "calibration":
        test = trial.members(cohort)[1]
    training = [cohort[name] for name in trial.fold.training]
    able = tuple(member.name for member in test if not obstacle(trial.method, member, training))
    return replace(trial, fold=replace(trial.fold, test=able))

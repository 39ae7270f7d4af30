"""The real and simulated studies of the accuracy benchmarks, and leaving one participant out of them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import confusion_matrix

from ocl_cli.bids import open_study
from ocl_cli.errors import DataError
from ocl_cli.evaluation.baselines.linear import Linear
from ocl_cli.method import Model, fit
from ocl_cli.method.constants import Constants
from ocl_cli.participant import UNKNOWN, Array, Labelled, Labels
from ocl_cli.settings.evaluation import TrialSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.simulation import SimulationSettings
from ocl_cli.synthetic.study import simulate_participants

DATA = Path(os.environ.get("OCL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
_SCENES = {"task": "part2", "samples": "events", "hrf": "none"}
_HAXBY = {"onset_shift": -5, "confounds": "none"}
REAL: dict[str, dict[str, Any]] = {
    "cerebellum": {},
    "episodes": {},
    "recall": {"task": "film"},
    "sherlock": _SCENES,
    "sherlock, shared task": _SCENES | {"shared_task": "part1"},
    "haxby": _HAXBY,
    "haxby, events": _HAXBY | {"samples": "events"},
    "haxby, native": _HAXBY | {"common_space": "no"},
    "pain": {"confounds": "none"},
    "matching": {},
    "sitcom": {"task": "sitcom", "samples": "events", "hrf": "none"},
    "fingers": {},
    "hands": {},
    "memory": {"task": "one", "mask": DATA / "memory/masks/sub-{subject}_dseg.nii.gz", "mask_label": "V3AB"},
}
SIMULATED: dict[str, dict[str, Any]] = {
    "blocks": {},
    "weak blocks": {"classes": 6, "signal": 0.5},
    "fast events": {"design": "fast", "trials": 8},
    "estimates": {"data": "betaseries", "classes": 8, "trials": 1, "runs": 8, "participants": 10},
    "symmetric": {"data": "betaseries", "geometry": "symmetric", "participants": 10},
    "common space": {"anatomy": "common"},
    "four people, weak common space": {"data": "betaseries", "anatomy": "common", "participants": 4}
    | {"runs": 2, "trials": 6, "signal": 0.25},
    "one run, common space": {"anatomy": "common", "runs": 1, "trials": 6},
    "noise": {"signal": 0, "order": "shared"},
    "noise, common space": {"signal": 0, "order": "shared", "anatomy": "common"},
    "100 classes": {"data": "betaseries", "classes": 100, "runs": 2, "trials": 1, "voxels": 20_000}
    | {"anatomy": "common", "shared_anatomy": 0.8, "signal": 3},
}


@dataclass(frozen=True)
class Outcome:
    """One held-out participant's scored samples."""

    truth: Array
    predicted: Array
    confidence: Array
    surprise: float
    """The mean of -log(the chance given to the true class)."""

    @property
    def accuracy(self) -> float:
        return float((self.truth == self.predicted).mean())

    @property
    def relabelled(self) -> float:
        """The accuracy under the best naming of the predicted classes. It uses the truth: a diagnosis."""
        table = confusion_matrix(self.truth, self.predicted)
        return float(table[linear_sum_assignment(table, maximize=True)].sum() / table.sum())


@cache
def study(name: str) -> list[Labelled]:
    """A real or simulated study, or NAME + ", as noise" or ", second factor"."""
    if name.endswith(", as noise"):
        return as_noise(study(name.removesuffix(", as noise")))
    if name.endswith(", second factor"):
        return with_second_factor(study(name.removesuffix(", second factor")))
    if name in SIMULATED:
        return simulate_participants(SimulationSettings(**SIMULATED[name]))
    opened = open_study(DATA / name.split(",")[0], InputSettings(**REAL[name]))
    return [opened.load(participant).labelled for participant in opened.names]


@cache
def folds(name: str, constants: Constants | None = None, **settings: Any) -> list[tuple[Model, Labelled]]:
    """Each participant, with a model fitted on the others."""
    people, chosen = study(name), MethodSettings(**settings)
    return [
        (fit([other for other in people if other is not one], chosen, constants=constants), one)
        for one in people
    ]


def first_runs(one: Labelled, count: int = 1) -> Array:
    """(T,) True in the participant's first runs."""
    return np.isin(one.participant.runs, np.unique(one.participant.runs)[:count])


def known_labels(one: Labelled, given: Array | None) -> Labels | None:
    """The labels where they are `given`, and no others."""
    return None if given is None or not given.any() else np.where(given, one.labels, UNKNOWN)


def held_out(model: Model, one: Labelled, given: Array | None = None) -> Outcome:
    """Decode a participant whose labels are known only where `given`; those samples are not scored."""
    decoding = model.decode(one.participant, known_labels(one, given))
    scored = one.has_class if given is None else one.has_class & ~given
    chances = decoding.probabilities[scored, model.states.indices(one.labels[scored])]
    surprise = float(-np.log(chances + 1e-6).mean())
    return Outcome(one.labels[scored], decoding.predicted[scored], decoding.confidence[scored], surprise)


def with_rows_dropped(one: Labelled, random: np.random.Generator) -> Labelled:
    """Without 30% of the rows."""
    return one.take(np.sort(random.permutation(len(one.labels))[: round(0.7 * len(one.labels))]))


def with_classes_absent(one: Labelled, random: np.random.Generator) -> Labelled:
    """Without 40% of the classes."""
    classes = np.unique(one.labels[one.has_class])
    return one.take(~np.isin(one.labels, random.permutation(classes)[: round(0.4 * len(classes))]))


def as_noise(people: Sequence[Labelled]) -> list[Labelled]:
    """White noise in the place of everybody's samples, with their own timing and labels."""
    random = np.random.default_rng(0)
    noise = (random.standard_normal(one.participant.samples.shape, np.float32) for one in people)
    return [
        replace(one, participant=replace(one.participant, samples=samples))
        for one, samples in zip(people, noise, strict=True)
    ]


def with_second_factor(people: Sequence[Labelled]) -> list[Labelled]:
    """Each sample also shows one of two levels, such as speeds, by a pattern that outweighs the classes'."""
    random, changed = np.random.default_rng(0), []
    for one in people:
        samples = np.asarray(one.participant.samples)
        levels, pattern = random.choice([-0.5, 0.5], len(samples)), random.standard_normal(samples.shape[1])
        samples = samples + np.outer(levels, pattern * samples.std(0)).astype(np.float32)
        changed.append(replace(one, participant=replace(one.participant, samples=samples)))
    return changed


def linear(people: Sequence[Labelled], one: Labelled, given: Array | None = None) -> float:
    """The `linear` baseline's accuracy on somebody, trained on the other people; NaN where it cannot run."""
    others = [other for other in people if other.participant.name != one.participant.name]
    scored = one.has_class if given is None else one.has_class & ~given
    try:
        predicted = Linear(others, TrialSettings()).predict(one.participant, known_labels(one, given))
    except DataError:
        return np.nan
    return float((predicted == one.labels)[scored].mean())


def mean(outcomes: Iterable[Outcome], measure: str = "accuracy") -> float:
    return float(np.mean([getattr(outcome, measure) for outcome in outcomes]))

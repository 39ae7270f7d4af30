"""The permuted control, and the test of whether a control lies above chance.

Samples are not independent, so a binomial test would raise false alarms. The test here keeps each
participant's predictions and permutes the true labels, in the units in which they are exchangeable.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from ocl_cli.bids.metadata.labels import stretches
from ocl_cli.evaluation.cohort import Scorable, seed_for
from ocl_cli.evaluation.statistics.inference import DEPENDENCE
from ocl_cli.evaluation.statistics.scores import balanced_accuracy
from ocl_cli.participant import Array, is_class

ALARM_LEVEL = 0.01
"""The rate of false alarms over all methods and controls together."""

_PERMUTATIONS = 1000


def permuted(one: Scorable, seed: int) -> Scorable:
    """The participant with their labels exchanged within runs, by whole events.

    Training, calibration and scored labels are all exchanged. Were the true ones scored, a method that
    finds the true clusters would be right for a whole participant at a time, by chance. Calibration samples
    are exchanged among themselves, so that none tells a scored sample's label.
    """
    generator = np.random.default_rng(seed_for(seed, "permuted", one.name))
    labels, events, calibration = one.labels.copy(), _events(one), one.calibration
    known = None if one.known is None else one.known.copy()
    for run in np.unique(one.participant.runs):
        inside = one.participant.runs == run
        rows = inside & is_class(labels) & ~calibration
        labels[rows] = _exchanged(labels[rows], events[rows], generator)
        if known is not None:
            rows = inside & is_class(known)
            labels[rows] = known[rows] = _exchanged(known[rows], events[rows], generator)
    plain = one.without_calibration and permuted(one.without_calibration, seed)
    return replace(one, labels=labels, known=known, without_calibration=plain)


def above_chance(pairs: Sequence[tuple[Scorable, Array]], control: str, seed: int) -> tuple[float, float]:
    """These predictions' mean balanced accuracy under permuted labels, and the p-value of the actual one.

    `pairs` hold the predictions of the scored samples. The p-value comes from the first three moments of
    the null distribution, since the corrected level lies beyond what counting permutations could resolve.
    """
    generator = np.random.default_rng(seed)
    null = np.array([_null_scores(one, predicted, control, generator) for one, predicted in pairs])
    observed = sum(balanced_accuracy(one.truth, predicted) for one, predicted in pairs)
    expected, variance = null.mean(axis=1).sum(), null.var(axis=1).sum()
    if variance < 1e-12:
        return expected / len(pairs), 1.0
    skew = ((null - null.mean(axis=1, keepdims=True)) ** 3).mean(axis=1).sum() / variance**1.5
    z = (observed - expected) / np.sqrt(DEPENDENCE * variance)
    return expected / len(pairs), float(stats.pearson3.sf(z, max(skew, 0)))


def _null_scores(one: Scorable, predicted: Array, control: str, generator: np.random.Generator) -> Array:
    """Balanced accuracies of the predictions under permuted labels."""
    classes, truth = np.unique(one.truth, return_inverse=True)
    # On noise nothing may be decodable, not even the run. Permuted labels are random only within runs.
    units = _events(one) if control == "permuted" else _blocks(one)
    _, first, unit = np.unique(units[one.scored], return_index=True, return_inverse=True)
    strata = one.participant.runs[one.scored][first] * (control == "permuted")
    shuffled = np.tile(truth[first], (_PERMUTATIONS, 1))
    for stratum in np.unique(strata):
        shuffled[:, strata == stratum] = generator.permuted(shuffled[:, strata == stratum], axis=1)
    recalls = []
    for index, name in enumerate(classes):
        shows = shuffled == index
        recalls.append(shows @ np.bincount(unit, predicted == name) / (shows @ np.bincount(unit)))
    return np.mean(recalls, axis=0)


def _exchanged(labels: Array, events: Array, generator: np.random.Generator) -> Array:
    _, first, event = np.unique(events, return_index=True, return_inverse=True)
    return generator.permutation(labels[first])[event]


def _events(one: Scorable) -> Array:
    """(T,) a number for each event of each run. A sample that belongs to none is its own."""
    events = np.where(one.events >= 0, one.events, -1 - np.arange(len(one.events)))
    return np.unique(np.stack([one.participant.runs, events]), axis=1, return_inverse=True)[1].ravel()


def _blocks(one: Scorable) -> Array:
    """(T,) a number for each stretch of one class, since predictions that are close in time agree."""
    blocks = np.arange(len(one.labels))
    if one.participant.kind != "estimates":
        blocks[one.scored] = stretches(one.truth, one.participant.runs[one.scored])
    return blocks

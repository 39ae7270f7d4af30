"""The permuted control, and the test of whether a control lies above chance.

Samples are not independent, so a binomial test would raise false alarms. The test here keeps each
participant's predictions and deals the true labels anew, in the units in which they are exchangeable.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from ocl_cli.bids.metadata.labels import stretches
from ocl_cli.evaluation.members import Member, seed_for
from ocl_cli.evaluation.statistics import balanced_accuracy
from ocl_cli.participant import Array, is_class

ALARM_LEVEL = 0.01
"""The rate of false alarms over all methods and controls together."""

_DEALS = 1000
# In cross-validation a chance likeness of two participants (or runs) counts once with each as the test,
# which up to doubles the variance of the mean score.
_DEPENDENCE = 2.0


def permuted(member: Member, seed: int) -> Member:
    """The member with its labels exchanged within runs, by whole events.

    Training, calibration and scored labels are all exchanged. Were the true ones scored, a method that
    finds the true clusters would be right for a whole participant at a time, by luck. Calibration samples
    are exchanged among themselves, so that none tells a scored sample's label.
    """
    generator = np.random.default_rng(seed_for(seed, "permuted", member.name))
    labels, events, calibration = member.labels.copy(), _events(member), member.calibration
    known = None if member.known is None else member.known.copy()
    for run in np.unique(member.participant.runs):
        inside = member.participant.runs == run
        rows = inside & is_class(labels) & ~calibration
        labels[rows] = _exchanged(labels[rows], events[rows], generator)
        if known is not None:
            rows = inside & is_class(known)
            labels[rows] = known[rows] = _exchanged(known[rows], events[rows], generator)
    plain = member.without_calibration and permuted(member.without_calibration, seed)
    return replace(member, labels=labels, known=known, without_calibration=plain)


def above_chance(
    members: Sequence[Member], predictions: Sequence[Array], control: str, seed: int
) -> tuple[float, float]:
    """The mean balanced accuracy that luck gives these predictions, and the p-value of the actual one.

    `predictions` are those of the scored samples. The p-value comes from the first three moments of the
    dealt scores, since the corrected level lies beyond what counting deals could resolve.
    """
    generator = np.random.default_rng(seed)
    pairs = list(zip(members, predictions, strict=True))
    luck = np.array([_dealt_scores(member, predicted, control, generator) for member, predicted in pairs])
    observed = sum(balanced_accuracy(member.truth, predicted) for member, predicted in pairs)
    expected, variance = luck.mean(axis=1).sum(), luck.var(axis=1).sum()
    if variance < 1e-12:
        return expected / len(pairs), 1.0
    skew = ((luck - luck.mean(axis=1, keepdims=True)) ** 3).mean(axis=1).sum() / variance**1.5
    z = (observed - expected) / np.sqrt(_DEPENDENCE * variance)
    return expected / len(pairs), float(stats.pearson3.sf(z, max(skew, 0)))


def _dealt_scores(member: Member, predicted: Array, control: str, generator: np.random.Generator) -> Array:
    """Balanced accuracies of the predictions under labels dealt at random."""
    classes, truth = np.unique(member.truth, return_inverse=True)
    # On noise nothing may be decodable, not even the run. Permuted labels are random only within runs.
    units = _events(member) if control == "permuted" else _blocks(member)
    _, first, unit = np.unique(units[member.scored], return_index=True, return_inverse=True)
    strata = member.participant.runs[member.scored][first] * (control == "permuted")
    dealt = np.tile(truth[first], (_DEALS, 1))
    for stratum in np.unique(strata):
        dealt[:, strata == stratum] = generator.permuted(dealt[:, strata == stratum], axis=1)
    recalls = []
    for index, name in enumerate(classes):
        shows = dealt == index
        recalls.append(shows @ np.bincount(unit, predicted == name) / (shows @ np.bincount(unit)))
    return np.mean(recalls, axis=0)


def _exchanged(labels: Array, events: Array, generator: np.random.Generator) -> Array:
    _, first, event = np.unique(events, return_index=True, return_inverse=True)
    return generator.permutation(labels[first])[event]


def _events(member: Member) -> Array:
    """(T,) a number for each event of each run. A sample that belongs to none is its own."""
    events = np.where(member.events >= 0, member.events, -1 - np.arange(len(member.events)))
    return np.unique(np.stack([member.participant.runs, events]), axis=1, return_inverse=True)[1].ravel()


def _blocks(member: Member) -> Array:
    """(T,) a number for each stretch of one class, since predictions that are close in time agree."""
    blocks = np.arange(len(member.labels))
    if member.participant.kind != "estimates":
        blocks[member.scored] = stretches(member.truth, member.participant.runs[member.scored])
    return blocks

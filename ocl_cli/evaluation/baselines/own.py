"""The `own` baseline: within-participant decoding, with labels that ocl does not have."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from ocl_cli.evaluation.baselines import features
from ocl_cli.evaluation.baselines.proportions import numbered
from ocl_cli.evaluation.baselines.solvers import Svm, centred_one_hot, fit_ridge, is_wide, votes
from ocl_cli.evaluation.cohort import Scorable
from ocl_cli.evaluation.methods import Answer, Method
from ocl_cli.evaluation.statistics import balanced_accuracy
from ocl_cli.participant import Array, Labelled, Labels, Participant, unknown_labels
from ocl_cli.settings.evaluation import TrialSettings

_INNER_FOLDS = 3

Decoder = Callable[[Array, Array], Array]
"""From the rows to train on and the rows to test, to the latter's scores (n, k)."""
Classifier = Callable[[Array, int, Array, Array], Array]
"""From a design (see `solvers`), its width, its class numbers and new samples, to the latter's scores."""


class Own(Method):
    """Predicts each run from the participant's labels in all other runs that are not tested."""

    description = "the better of a linear SVM and a ridge on the participant's own labels from all other runs"
    studies = ()
    sees_labels = True

    @staticmethod
    def obstacle(held_out: Scorable, training: Sequence[Scorable]) -> str | None:
        for run in held_out.scored_runs:
            inside = held_out.participant.runs == run
            elsewhere = set(held_out.labels[held_out.has_class & held_out.participant.fitted_rows & ~inside])
            if len(elsewhere) < 2 or elsewhere.isdisjoint(held_out.labels[held_out.scored & inside]):
                return "It needs classes that recur in two or more of the participant's runs."
        return None

    @staticmethod
    def expects_proportions(settings: TrialSettings) -> bool:
        return False

    def answer(self, participant: Participant, known: Labels | None = None) -> Answer:
        assert known is not None
        rows = np.flatnonzero(Labelled(participant, known).has_class)
        kept = np.sort(np.random.default_rng(0).permutation(rows)[: features.MOST_SAMPLES])
        labels, runs = np.zeros(len(known), int), participant.runs
        classes, labels[rows] = numbered(known[rows])
        ridge = _decoder(_ridge, features.whitened, participant, labels, kept)
        svm = _decoder(partial(_svm, nu=self.settings.nu), features.amplitudes, participant, labels, kept)
        if participant.tested is None:
            folds = [(kept[runs[kept] != run], rows[runs[rows] == run]) for run in np.unique(runs[rows])]
        else:
            folds = [(kept, np.flatnonzero(participant.tested))]
        scores, predicted = np.zeros((len(known), len(classes))), unknown_labels(len(known))
        for taught, tested in folds:
            if _has_two_classes(labels[taught]):
                best = max(ridge, svm, key=lambda one: _inner_score(one, taught, labels, runs))
                scores[tested] = best(taught, tested)
                predicted[tested] = classes[scores[tested].argmax(axis=1)]
        return Answer(predicted, classes, scores)


def _decoder(
    fit: Classifier, kind: features.Features, participant: Participant, labels: Array, kept: Array
) -> Decoder:
    """A decoder that trains on any of the `kept` rows. Its fits share one Gram matrix, if they need one."""
    samples = cache(lambda: kind(participant))
    products = cache(lambda: samples() @ samples()[kept].T)
    width, count = len(participant.voxels), labels.max() + 1

    def decode(taught: Array, tested: Array) -> Array:
        rows, is_shown = np.concatenate([taught, tested]), np.bincount(labels[taught], minlength=count) > 0
        if is_wide(len(taught), width):
            design = products()[rows].take(np.searchsorted(kept, taught), axis=1)
        else:
            design = samples()[rows]
        numbers = (is_shown.cumsum() - 1)[labels[taught]]
        scores = np.full((len(tested), count), -np.inf)
        scores[:, is_shown] = fit(design[: len(taught)], width, numbers, design[len(taught) :])
        return scores

    return decode


def _ridge(design: Array, width: int, labels: Array, tested: Array) -> Array:
    return tested @ fit_ridge(design, width, centred_one_hot(labels, np.arange(labels.max() + 1)))


def _svm(design: Array, width: int, labels: Array, tested: Array, nu: float) -> Array:
    return votes(Svm(design, width, labels, nu).margins(tested))


def _inner_score(decoder: Decoder, rows: Array, labels: Array, runs: Array) -> float:
    """The summed balanced accuracy over folds of these rows' runs. A single run gives no fold, and zero."""
    folds, total = np.unique(runs[rows], return_inverse=True)[1] % _INNER_FOLDS, 0.0
    for fold in range(folds.max() + 1):
        taught, tested = rows[folds != fold], rows[folds == fold]
        if _has_two_classes(labels[taught]):
            total += balanced_accuracy(labels[tested], decoder(taught, tested).argmax(axis=1))
    return total


def _has_two_classes(labels: Array) -> bool:
    return bool((labels != labels[:1]).any())

"""The `own` baseline: within-participant decoding, with labels that ocl does not have."""

from collections.abc import Callable, Sequence

import numpy as np

from ocl_cli.errors import DataError
from ocl_cli.evaluation.baselines import features
from ocl_cli.evaluation.baselines.ridge import centred_one_hot, fit_ridge
from ocl_cli.evaluation.baselines.svm import fit_svm, svm_scores
from ocl_cli.evaluation.cohort import Scorable
from ocl_cli.evaluation.methods import Answer, Method
from ocl_cli.evaluation.statistics import balanced_accuracy
from ocl_cli.participant import Array, Labelled, Labels, Participant, unknown_labels
from ocl_cli.settings.evaluation import TrialSettings

_INNER_FOLDS = 3

Decoder = Callable[[Array, Array], Array]
"""From the rows to train on and the rows to test, to the latter's scores (n, k)."""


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
        labels, runs = known.astype(str), participant.runs
        classes = np.unique(labels[rows])
        standard, white = features.amplitudes(participant), features.whitened(participant)
        products = (standard @ standard[kept].T).astype(np.float64)

        def svm(taught: Array, tested: Array) -> Array:
            columns = np.searchsorted(kept, taught)
            fitted = fit_svm(products[np.ix_(taught, columns)], labels[taught], self.settings.nu)
            return placed(svm_scores(fitted, products[np.ix_(tested, columns)]), fitted.classes_)

        def ridge(taught: Array, tested: Array) -> Array:
            shown = np.unique(labels[taught])
            weights = fit_ridge(white[taught], centred_one_hot(labels[taught], shown))
            return placed(white[tested] @ weights, shown)

        def placed(values: Array, shown: Array) -> Array:
            scores = np.full((len(values), len(classes)), -np.inf)
            scores[:, np.searchsorted(classes, shown)] = values
            return scores

        if participant.tested is None:
            folds = [(kept[runs[kept] != run], rows[runs[rows] == run]) for run in np.unique(runs[rows])]
        else:
            folds = [(kept, np.flatnonzero(participant.tested))]
        scores, predicted = np.zeros((len(known), len(classes))), unknown_labels(len(known))
        for taught, tested in folds:
            if len(set(labels[taught])) > 1:
                best = max(ridge, svm, key=lambda one: _inner_score(one, taught, labels, runs, classes))
                scores[tested] = best(taught, tested)
                predicted[tested] = classes[scores[tested].argmax(axis=1)]
        return Answer(predicted, classes, scores)


def _inner_score(decoder: Decoder, rows: Array, labels: Array, runs: Array, classes: Array) -> float:
    """The summed balanced accuracy over folds of these rows' runs. A single run gives no fold, and zero."""
    folds, total = np.unique(runs[rows], return_inverse=True)[1] % _INNER_FOLDS, 0.0
    for fold in np.unique(folds):
        taught, tested = rows[folds != fold], rows[folds == fold]
        if len(set(labels[taught])) > 1:
            try:
                total += balanced_accuracy(labels[tested], classes[decoder(taught, tested).argmax(axis=1)])
            except DataError:
                return -1.0
    return total

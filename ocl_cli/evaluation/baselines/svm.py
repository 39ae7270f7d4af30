"""The linear nu-SVM, and the baselines that pool the training participants' samples in one."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import NuSVC

from ocl_cli.errors import DataError
from ocl_cli.evaluation.baselines import features
from ocl_cli.evaluation.baselines.proportions import (
    balanced_logits,
    open_rows,
    state_shares,
    unit_spread,
)
from ocl_cli.evaluation.methods import NUS, Answer, Changes, Method
from ocl_cli.method.numerics.svm import feasible_nu, solver_steps
from ocl_cli.method.voxels import columns_of
from ocl_cli.participant import BACKGROUND, Array, Labelled, Labels, Participant

_FEWEST_STEPS = 5000
_NO_MARGIN = 1000
"""A dual coefficient, for rows of unit length, beyond which the margin has all but vanished."""


def fit_svm(gram: Array, labels: Array, nu: float) -> NuSVC:
    """Fit a linear nu-SVM for each pair of classes (Schölkopf et al., 2000).

    Each minimises ||w||^2 / 2 - nu rho + mean(max(0, rho - y (w'x + b))) over w, b and the margin rho.

    Parameters
    ----------
    gram : array of shape (N, N)
        The training samples' inner products. The SVM predicts from those of new samples with them.
    labels : array of shape (N,)
    nu : float
        The most that may lie inside a margin, as a share. It is lowered where the class sizes rule it out.
        Where classes overlap by more, there is no margin: the boundary is arbitrary, and the solver can
        run for minutes. It then tries again with nu halfway to 1.
    """
    labels = labels.astype(str)
    counts = np.unique(labels, return_counts=True)[1]
    if len(counts) < 2:
        raise DataError("Its training samples show fewer than two classes.")
    steps = max(solver_steps(counts), _FEWEST_STEPS)
    svm = NuSVC(nu=feasible_nu(counts, nu), kernel="precomputed", max_iter=steps, break_ties=True)
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.filterwarnings("ignore", "The number of unique classes")  # A film's scenes occur once.
            while _lacks_margin(svm.fit(gram, labels), gram) and svm.nu < feasible_nu(counts, 1):
                svm.set_params(nu=feasible_nu(counts, (svm.nu + 1) / 2))
    except ValueError as error:
        raise DataError(f"Its samples collapsed, and the SVM found no solution ({error}).") from error
    return svm


def _lacks_margin(svm: NuSVC, gram: Array) -> bool:
    return bool(svm.fit_status_ or np.abs(svm.dual_coef_).max() * gram.diagonal().mean() > _NO_MARGIN)


def svm_scores(svm: NuSVC, products: Array) -> Array:
    """(T, k) each class's votes, with ties broken by the margins."""
    scores = svm.decision_function(products)
    return np.c_[-scores, scores] if scores.ndim == 1 else scores


class PooledSvm(Method):
    """A linear map for each participant, then one SVM. Calibration samples join its training set."""

    studies = (*Method.studies, "films")
    classifier_grid = NUS

    @abstractmethod
    def embed(self, participant: Participant, known: Labels | None = None) -> Array:
        """(T, d) the participant's samples in the shared space."""

    def answer(self, participant: Participant, known: Labels | None = None) -> Answer:
        return self.answer_each(participant, known, [{}])[0]

    def answer_each(
        self, participant: Participant, known: Labels | None, classifiers: Sequence[Changes]
    ) -> list[Answer]:
        (samples, labels, gram), embedding = self._training_set, self.embed(participant, known)
        nus = [changes.get("nu", self.settings.nu) for changes in classifiers]
        products, svms = embedding @ samples.T, self._svms
        if known is not None:
            own, svms = Labelled(participant, known).has_class, {}
            products = np.hstack([products, embedding @ embedding[own].T])
            gram = np.vstack([np.hstack([gram, products[own, : len(labels)].T]), products[own]])
            labels = np.r_[labels, known[own]]
        svms |= {nu: fit_svm(gram, labels, nu) for nu in nus if nu not in svms}
        unknown = open_rows(participant, known)
        return [self._classify(svms[nu], products, unknown) for nu in nus]

    def _classify(self, svm: NuSVC, products: Array, unknown: Array) -> Answer:
        """Under the proportions prior, a state's score is the sum of its soft votes against the others."""
        if not self.expects_proportions(self.settings):
            return Answer.best_of(svm_scores(svm, products), svm.classes_)
        count = len(svm.classes_)
        margins = svm.set_params(decision_function_shape="ovo").decision_function(products)
        first, second = (np.eye(count)[side] for side in np.triu_indices(count, 1))
        margins = -margins[:, None] if count == 2 else margins  # scikit-learn turns the sign for two classes.
        scores = np.tanh(unit_spread(margins, unknown)) @ (first - second)
        shares = np.array([self._shares.get(state, 1e-6) for state in svm.classes_])
        return Answer.best_of(balanced_logits(unit_spread(scores, unknown), unknown, shares), svm.classes_)

    def _on_fold_voxels(self, participant: Participant, values: Array) -> Array:
        """The columns of the voxels that ocl uses too. In native space, all of them."""
        if self._voxels is None or participant.space != self.training[0].participant.space:
            return values
        return features.on_voxels(participant, values, self._voxels)

    def _on_own_voxels(self, participant: Participant, values: Array) -> Array:
        """The reverse, with zeros for the voxels that the fold does not use."""
        if self._voxels is None or participant.space != self.training[0].participant.space:
            return values
        columns, places = columns_of(participant, self._voxels)
        own = np.zeros((len(values), len(participant.voxels)), values.dtype)
        own[:, columns] = values[:, places]
        return own

    @cached_property
    def _voxels(self) -> Array | None:
        return features.fold_voxels(self.training, self.settings.keep_voxels)

    @cached_property
    def _shares(self) -> dict[str, float]:
        return dict(zip(*state_shares(self.training), strict=True))

    @cached_property
    def _svms(self) -> dict[float, NuSVC]:
        """By nu, those without calibration samples."""
        return {}

    @cached_property
    def _training_set(self) -> tuple[Array, Array, Array]:
        """Samples, labels and Gram matrix. The prior needs the background too, but no more than a class."""
        generator, samples, labels = np.random.default_rng(self.settings.random_seed), [], []
        for one in self.training:
            embedding = self.embed(one.participant, one.labels if self.calibrated else None)
            rows = np.flatnonzero(one.has_class)
            if self.expects_proportions(self.settings) and len(rows):
                rest = np.flatnonzero((one.labels == BACKGROUND) & one.participant.usable)
                rows = np.r_[rows, generator.permutation(rest)[: len(rows) // len(set(one.labels[rows]))]]
            most = min(features.MOST_SAMPLES, features.MOST_VALUES // embedding.shape[1]) // len(
                self.training
            )
            rows = np.sort(generator.permutation(rows)[: max(most, 1)])
            samples.append(embedding[rows])
            labels.append(one.labels[rows])
        pooled = np.vstack(samples)
        return pooled, np.concatenate(labels), (pooled @ pooled.T).astype(np.float64)

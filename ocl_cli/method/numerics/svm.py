"""The nu-SVM. scikit-learn fits it; it predicts from plain arrays, so that a model needs no pickle."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import NuSVC
from torch import Tensor

from ocl_cli.method.constants import Constants
from ocl_cli.participant import Array
from ocl_cli.settings.method import MethodSettings

logger = logging.getLogger(__name__)

ROWS_AT_A_TIME = 1000
"""Bounds the memory of the kernel while predicting."""


@dataclass(frozen=True)
class Classifier:
    """One SVM for each pair of k classes, in libsvm's layout."""

    support_vectors: Array
    """(S, d) by class."""
    support_counts: Array
    """(k,)"""
    coefficients: Array
    """(k - 1, S)"""
    intercepts: Array
    """(k (k - 1) / 2,)"""
    gamma: float | None
    """None for the linear kernel."""

    def scores(self, embedding: Array) -> Array:
        """(T, k) the pairs that each class wins, plus less than one vote for its margins."""
        # In torch, because NumPy's threads would go on spinning while torch's want the cores.
        parts = torch.tensor(embedding, dtype=torch.float64).split(ROWS_AT_A_TIME)
        return torch.cat([self._scores(part) for part in parts]).numpy()

    def _scores(self, embedding: Tensor) -> Tensor:
        vectors, coefficients, intercepts = map(
            torch.tensor, (self.support_vectors, self.coefficients, self.intercepts)
        )
        kernel = _kernel(embedding, vectors, self.gamma)
        counts = self.support_counts.tolist()
        blocks = zip(kernel.split(counts, 1), coefficients.split(counts, 1), strict=True)
        partial = torch.stack([values @ weights.T for values, weights in blocks], 1)
        first, second = torch.triu_indices(len(counts), len(counts), 1)
        margins = embedding.new_zeros(len(embedding), len(counts), len(counts))
        margins[:, first, second] = partial[:, first, second - 1] + partial[:, second, first] + intercepts
        margins = margins - margins.mT
        total = margins.sum(2)
        return (margins > 0).sum(2) + total / (3 * (total.abs() + 1))


def _kernel(first: Tensor, second: Tensor, gamma: float | None) -> Tensor:
    return first @ second.T if gamma is None else torch.exp(-gamma * torch.cdist(first, second).square())


def feasible_nu(class_counts: Sequence[int] | Array, nu: float) -> float:
    """`nu`, or a little under the largest value that the rarest and the commonest class allow."""
    counts = [count for count in class_counts if count]
    return float(min(nu, 0.9 * 2 * min(counts) / (min(counts) + max(counts))))


def solver_steps(class_counts: Array) -> int:
    """Twenty for each row of the largest pair. The solver would never end on rows that look alike."""
    return 20 * 2 * int(class_counts.max())


def fit_classifier(
    rows: Array, classes: Array, settings: MethodSettings, constants: Constants
) -> Classifier | None:
    """Fit a nu-SVM (Schoelkopf and others 2000) on an even selection of each class's rows.

    Parameters
    ----------
    rows : (N, d)
    classes : (N,) class numbers.
    settings : give nu and the kernel. nu is lowered where the class sizes make it infeasible. After an
        aligner it is raised as in `fit_on_evidence`, by the errors of the nearest class mean.

    Returns
    -------
    The SVM, or None if the rows have collapsed.
    """
    if _collapsed(rows):
        return None
    quota = max(constants.svm_rows // (classes.max() + 1), constants.least_per_class)
    parts = [_evenly(rows[classes == label], quota) for label in range(classes.max() + 1)]
    nu = settings.nu
    if not settings.reads_voxels:
        means = np.stack([part.mean(0) for part in parts])
        nu = max(nu, _least_nu([part @ means.T - (means**2).sum(1) / 2 for part in parts], constants))
    return _solve(*_stacked(parts), nu, settings)


def fit_on_evidence(
    rows: Array, classes: Array, settings: MethodSettings, constants: Constants
) -> Classifier | None:
    """As `fit_classifier`, for rows (N, k) whose column c is a score for class c.

    Such a row stays valid when its columns and its label are renamed together. Renamed copies fill at least
    half of each class's quota, which keeps a few rows from bending the boundaries. nu bounds the share of
    rows inside the margin, so it is raised until the most confusable classes have one.
    """
    if _collapsed(rows):
        return None
    random, parts = np.random.default_rng(settings.random_seed), []
    count = classes.max() + 1
    quota = int(
        np.clip(constants.evidence_rows // count, constants.least_per_class // 2, constants.most_per_class)
    )
    for label in range(count):
        own = _evenly(rows[classes == label], quota // 2)
        sources = random.integers(len(classes), size=quota - len(own))
        ranks = random.random((len(sources), count))
        ranks[np.arange(len(sources)), classes[sources]] = -1
        columns = np.roll(ranks.argsort(1), label, axis=1)
        parts.append(np.concatenate([own, np.take_along_axis(rows[sources], columns, 1)]))
    return _solve(*_stacked(parts), max(settings.nu, _least_nu(parts, constants)), settings)


def _least_nu(scores: Sequence[Array], constants: Constants) -> float:
    """In proportion to the errors between the two most confusable classes. Item c scores class c's rows."""
    errors = np.stack([(part > part[:, label, None]).mean(0) for label, part in enumerate(scores)])
    return constants.nu_per_error * float((errors + errors.T).max()) / 2


def _collapsed(rows: Array) -> bool:
    return not rows.std(0, dtype=float).sum() > 1e-6 * np.abs(rows).mean()


def _evenly(rows: Array, most: int) -> Array:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int)]


def _stacked(parts: Sequence[Array]) -> tuple[Array, Array]:
    return np.concatenate(parts).astype(float), np.repeat(
        np.arange(len(parts)), [len(rows) for rows in parts]
    )


def _solve(embedding: Array, classes: Array, nu: float, settings: MethodSettings) -> Classifier | None:
    nu = feasible_nu(np.bincount(classes), nu)
    if nu < settings.nu:
        logger.info("The class sizes do not allow nu = %g; using %.3g.", settings.nu, nu)
    # The solver's tolerance is absolute, so it is given rows of unit spread.
    spread = embedding.var(0).sum() ** 0.5
    linear, rows = settings.kernel == "linear", torch.tensor(embedding / spread)
    # The solver would compute the kernel anew for each pair of classes, one entry at a time.
    kernel = _kernel(rows, rows, None if linear else settings.kernel_scale).numpy()
    svm = NuSVC(nu=nu, kernel="precomputed", max_iter=solver_steps(np.bincount(classes)))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            svm.fit(kernel, classes)
    except ValueError as error:
        logger.debug("The SVM found no margin: %s", error)
        return None
    sign = -1 if len(svm.classes_) == 2 else 1  # scikit-learn turns libsvm's signs for two classes
    return Classifier(
        support_vectors=embedding[svm.support_],
        support_counts=svm.n_support_.astype(np.int64),
        coefficients=sign * svm.dual_coef_ / (spread**2 if linear else 1),
        intercepts=sign * svm.intercept_,
        gamma=None if linear else float(settings.kernel_scale / spread**2),
    )

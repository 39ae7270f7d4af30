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

from ocl_cli.participant import Array
from ocl_cli.settings.method import MethodSettings

logger = logging.getLogger(__name__)

MOST_SAMPLES = 2400
"""A kernel SVM's time grows faster than its samples, so it gets an even selection of about so many."""
LEAST_PER_CLASS, MOST_PER_CLASS = 40, 160
NU_PER_ERROR = 3.5
ROWS_AT_A_TIME = 1000
SOLVER_STEPS_PER_ROW = 20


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
        if self.gamma is None:
            kernel = embedding @ vectors.T
        else:
            kernel = torch.exp(-self.gamma * torch.cdist(embedding, vectors).square())
        counts = self.support_counts.tolist()
        blocks = zip(kernel.split(counts, 1), coefficients.split(counts, 1), strict=True)
        partial = torch.stack([values @ weights.T for values, weights in blocks], 1)
        first, second = torch.triu_indices(len(counts), len(counts), 1)
        margins = embedding.new_zeros(len(embedding), len(counts), len(counts))
        margins[:, first, second] = partial[:, first, second - 1] + partial[:, second, first] + intercepts
        margins = margins - margins.mT
        total = margins.sum(2)
        return (margins > 0).sum(2) + total / (3 * (total.abs() + 1))


def feasible_nu(class_counts: Sequence[int] | Array, nu: float) -> float:
    """`nu`, or a little under the largest value that the rarest and the commonest class allow."""
    counts = [count for count in class_counts if count]
    return float(min(nu, 0.9 * 2 * min(counts) / (min(counts) + max(counts))))


def fit_classifier(embedding: Array, classes: Array, settings: MethodSettings) -> Classifier | None:
    """Fit on rows (N, d) with class numbers (N,). None means that the embeddings have collapsed."""
    embedding = embedding.astype(float)
    if not embedding.std(0).sum() > 1e-6 * np.abs(embedding).mean():
        return None
    random = np.random.default_rng(settings.random_seed)
    by_class = settings.preset == "anchored"
    embedding, classes = _training_set(embedding, classes, by_class, random)
    nu = max(settings.nu, _least_nu(embedding, classes)) if by_class else settings.nu
    nu = feasible_nu(np.bincount(classes), nu)
    if nu < settings.nu:
        logger.info("The class sizes do not allow nu = %g; using %.3g.", settings.nu, nu)
    # The solver's tolerance is absolute, so it is given rows of unit spread.
    spread = embedding.var(0).sum() ** 0.5
    steps = SOLVER_STEPS_PER_ROW * 2 * int(np.bincount(classes).max())
    svm = NuSVC(nu=nu, kernel=settings.kernel, gamma=settings.kernel_scale, max_iter=steps)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            svm.fit(embedding / spread, classes)
    except ValueError as error:
        logger.debug("The SVM found no margin: %s", error)
        return None
    sign = -1 if len(svm.classes_) == 2 else 1  # scikit-learn turns libsvm's signs for two classes
    linear = settings.kernel == "linear"
    return Classifier(
        support_vectors=svm.support_vectors_ * spread,
        support_counts=svm.n_support_.astype(np.int64),
        coefficients=sign * svm.dual_coef_ / (spread**2 if linear else 1),
        intercepts=sign * svm.intercept_,
        gamma=None if linear else float(settings.kernel_scale / spread**2),
    )


def _least_nu(scores: Array, classes: Array) -> float:
    """A nu that leaves a margin between the most confusable classes, given a score for each class.

    nu bounds the share of rows inside the margin. Below twice the share of errors the margin vanishes, and
    the SVM's boundary becomes arbitrary.
    """
    beaten = scores > scores[np.arange(len(scores)), classes, None]
    errors = np.stack([beaten[classes == label].mean(0) for label in range(scores.shape[1])])
    return float(NU_PER_ERROR * (errors + errors.T).max() / 2)


def _training_set(
    embedding: Array, classes: Array, by_class: bool, random: np.random.Generator
) -> tuple[Array, Array]:
    """At most a quota of rows per class, evenly spaced.

    If `by_class`, column c is a score for class c, and a row stays valid when its columns and its label are
    renamed together. Such copies fill the quota, and keep a few rows from bending the boundaries.
    """
    count = classes.max() + 1
    quota = max(MOST_SAMPLES // count, LEAST_PER_CLASS)
    if by_class:
        quota = min(quota, MOST_PER_CLASS)
    parts = []
    for label in range(count):
        rows = embedding[classes == label]
        most = quota // 2 if by_class else quota
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int)]
        if by_class:
            sources = random.integers(len(classes), size=quota - len(rows))
            ranks = random.random((len(sources), count))
            ranks[np.arange(len(sources)), classes[sources]] = -1
            columns = np.roll(ranks.argsort(1), label, axis=1)
            rows = np.concatenate([rows, np.take_along_axis(embedding[sources], columns, 1)])
        parts.append(rows)
    return np.concatenate(parts), np.repeat(np.arange(count), [len(rows) for rows in parts])

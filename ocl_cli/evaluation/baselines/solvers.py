"""The baselines' two linear classifiers: a ridge and an SVM.

Both take a `design` of N samples with `width` V features, in the smaller of two forms: the samples (N, V)
where N > V, and else their Gram matrix (N, N). New samples come in the same form, (T, V) or (T, N).
"""

import numpy as np
from scipy.linalg import get_lapack_funcs

from ocl_cli.errors import DataError
from ocl_cli.participant import Array

_WIDE_PENALTY = 10
_LEAST_NU, _MOST_NU = 0.01, 0.99
_MOST_STEPS, _TOLERANCE = 100, 0.2
_CONSTANT, _LEAST_MARGIN = 0.5, 1e-3


def is_wide(count: int, width: int) -> bool:
    """Whether the design of this many samples is their Gram matrix."""
    return count <= width


def design_of(samples: Array) -> Array:
    """The samples (N, V) in the form that the solvers take."""
    return samples @ samples.T if is_wide(*samples.shape) else samples


def on_features(samples: Array, coefficients: Array) -> Array:
    """(V, k) the weights of the features, from the coefficients of these samples' design."""
    return (coefficients.T @ samples).T if is_wide(*samples.shape) else coefficients


def fit_ridge(design: Array, width: int, targets: Array) -> Array:
    """Solve W = argmin ||X W - targets||^2 + penalty ||W||^2, with a penalty that needs no search.

    The penalty is the mean eigenvalue of the smaller Gram matrix, times 10 where features outnumber samples.

    Parameters
    ----------
    design : array of shape (N, V) or (N, N)
    width : V
    targets : array of shape (N, k)
        Centred one-hot labels.

    Returns
    -------
    array of shape (V, k) or (N, k)
    """
    wide, targets = is_wide(len(design), width), targets.astype(design.dtype)
    gram = design.copy() if wide else design.T @ design
    penalty = float(gram.trace()) / len(gram) * (_WIDE_PENALTY if width > len(design) else 1)
    gram.flat[:: len(gram) + 1] += penalty or 1.0
    solve = get_lapack_funcs("posv", (gram,))  # The checks in SciPy's own solvers outlast a small fit.
    return solve(gram.T, targets if wide else design.T @ targets, lower=True, overwrite_a=True)[1]


def centred_one_hot(labels: Array, states: Array) -> Array:
    """(N, k) the labels' indicators, less each state's share."""
    indicators = labels[:, None] == states
    return indicators - indicators.mean(axis=0)


class Svm:
    """A linear SVM with a squared hinge for each pair of classes.

    With y_i = 1 for the n samples of one class and -1 for those of the other, each minimises

        sum_i c_i max(0, 1 - y_i (w'x_i + b))^2 + penalty (||w||^2 + 4 b^2 / s).

    The costs c sum to n / 2 in each class, s is the mean square length of all samples, and
    penalty = s sqrt(n / V + 1 / 4) nu / (1 - nu). There is one solution however much the classes overlap.
    It is then scaled to put the two class means 2 apart, so that easy and hard pairs vote alike.

    All pairs are solved at once by conjugate gradients in the primal (Chapelle, 2007), with
    w = sum_i alpha_i y_i x_i. It ends after 100 steps, or once the gradient shows that the weights are
    within 20% of the solution. That bound is loose: their error is then mostly a few percent.

    Parameters
    ----------
    design : array of shape (N, V) or (N, N)
    width : V
    labels : array of shape (N,)
        Class numbers below k, each of which occurs.
    nu : float
        How soft the margin is, from 0.01 to 0.99. As in a nu-SVM, the margin is hard near 0, and near 1 it
        holds every sample, so that w is the difference of the class means.
    """

    def __init__(self, design: Array, width: int, labels: Array, nu: float) -> None:
        self._sizes = sizes = np.bincount(labels)
        if len(sizes) < 2:
            raise DataError("Its training samples show fewer than two classes.")
        self._wide, self._order = is_wide(len(labels), width), np.argsort(labels, kind="stable")
        self._labels, ends = labels[self._order], sizes.cumsum().tolist()
        self._classes = list(map(slice, [0, *ends], ends))
        self._power = float(design.trace() if self._wide else np.vdot(design, design)) / len(labels) or 1.0
        self._design = self._with_constant(design[self._order])
        nu, pairs = min(max(nu, _LEAST_NU), _MOST_NU), sizes[:, None] + sizes
        costs = pairs / (2 * sizes[:, None]) / (np.sqrt(pairs / width + 1 / 4) * nu / (1 - nu))
        np.fill_diagonal(costs, 0)
        alpha = self._solve(costs.astype(design.dtype)[self._labels])
        self._coefficients = alpha if self._wide else self._weights(alpha).reshape(costs.size, -1)

    def margins(self, design: Array) -> Array:
        """(T, k, k) for new samples, by how much the row's class beats the column's."""
        design, count = self._with_constant(design), len(self._classes)
        if not self._wide:
            return (design @ self._coefficients.T).reshape(-1, count, count)
        halves = np.stack([design[:, rows] @ self._coefficients[rows] for rows in self._classes], axis=1)
        return halves - halves.mT

    def _with_constant(self, design: Array) -> Array:
        """The design for s = 1, with a constant feature for b, and the training samples in class order."""
        if self._wide:
            design = design.take(self._order, axis=1)
            design /= self._power
            design += _CONSTANT**2
            return design
        return np.hstack([design * self._power**-0.5, np.full((len(design), 1), _CONSTANT, design.dtype)])

    def _solve(self, costs: Array) -> Array:
        """alpha (N, k), from the costs over the penalty. Column j is each sample's pair with class j."""
        labels = self._labels
        members = (labels == np.arange(costs.shape[1])[:, None]).astype(costs.dtype)

        def by_pair(values: Array) -> Array:
            sums = members @ values
            return sums + sums.T

        # A vector in feature space is held as its coefficients and, beside them, the margins that it gives.
        alpha, margins, direction, moves, last = np.zeros((5, *costs.shape), costs.dtype)
        last_norm = by_pair(last) + np.inf
        for _ in range(_MOST_STEPS):
            inside = costs * (margins < 1)
            descent = inside * (1 - margins) - alpha
            gains = self._own_margins(descent)
            norm, allowed = by_pair(descent * gains), _TOLERANCE**2 * by_pair(alpha * margins)
            if norm.sum() <= allowed.sum():
                break
            # Polak and Ribiere's share of the last direction, and then a Newton step along the new one.
            share = (np.maximum(norm - by_pair(last * gains), 0) / last_norm).take(labels, axis=0)
            direction, moves = descent + share * direction, gains + share * moves
            curvature = by_pair((inside * moves + direction) * moves)
            # A pair that is solved rests, since it would go on to follow its rounding errors.
            is_open = (norm > np.abs(allowed) / 100) & (curvature > 0)
            step = (by_pair(descent * moves) / np.where(is_open, curvature, np.inf)).take(labels, axis=0)
            alpha += step * direction
            margins += step * moves
            last, last_norm = descent, np.where(is_open, norm, np.inf)
        mean_margin = by_pair(costs * margins) / np.maximum(by_pair(costs), _LEAST_MARGIN)
        return alpha / np.maximum(mean_margin, _LEAST_MARGIN).take(labels, axis=0)

    def _weights(self, alpha: Array) -> Array:
        """(k, k, V + 1) each pair's w and b."""
        halves = np.array([alpha[rows].T @ self._design[rows] for rows in self._classes])
        return halves - halves.swapaxes(0, 1)

    def _own_margins(self, alpha: Array) -> Array:
        """(N, k) each training sample's margin against each other class."""
        if not self._wide:
            pairs = zip(self._classes, self._weights(alpha), strict=True)
            return np.concatenate([self._design[rows] @ weights.T for rows, weights in pairs])
        margins = np.concatenate([self._design[rows, rows] @ alpha[rows] for rows in self._classes])
        for label, rows in enumerate(self._classes):
            margins[:, label] -= np.einsum("ij,ij->j", self._design[rows], alpha[rows].repeat(self._sizes, 1))
        return margins


def votes(margins: Array) -> Array:
    """(T, k) the pairs that each class wins, with ties broken by its `Svm.margins`."""
    total = margins.sum(axis=2)
    return (margins > 0).sum(axis=2) + total / (3 * (np.abs(total) + 1))

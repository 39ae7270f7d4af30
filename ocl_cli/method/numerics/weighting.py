"""Weights that turn scores into honest log-odds."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from ocl_cli.participant import Array

_MOST_STEPS = 100


def fit_weights(
    scores: Sequence[Tensor], truth: Tensor, prior: float, offsets: Tensor | None = None
) -> list[float]:
    """Multinomial logistic regression with one non-negative weight for each score.

    It maximises  sum(log softmax(offsets + sum_s w_s score_s)[truth]) - |w|^2 / (2 prior^2)  by Newton's
    method, with each score at unit spread.

    Parameters
    ----------
    scores : each (N, k).
    truth : (N,) column numbers, or (N, k) soft labels.
    prior : the weights' prior SD.
    offsets : (k,) fixed log-odds.
    """
    if not scores or not len(truth):
        return [0.0] * len(scores)
    stacked = torch.stack([score.T for score in scores]).double().cpu().numpy()
    stacked -= stacked.mean(1, keepdims=True)
    flat = stacked.reshape(len(scores), -1)
    spreads = np.maximum(np.sqrt(np.einsum("si,si->s", flat, flat) / flat.shape[1]), 1e-12)
    flat /= spreads[:, None]
    base, given = 0.0 if offsets is None else offsets.cpu().numpy()[:, None], truth.cpu().numpy()
    wanted = given.T if given.ndim == 2 else given == np.arange(stacked.shape[1])[:, None]
    observed = flat @ wanted.ravel()

    def cost(weights: Array) -> tuple[float, Array]:
        """Up to a constant, and the probabilities (k, N)."""
        logits = (weights @ flat).reshape(wanted.shape) + base
        odds = np.exp(logits - (peaks := logits.max(0)))
        totals = odds.sum(0)
        value = weights @ weights / (2 * prior**2) + (peaks + np.log(totals)).sum() - weights @ observed
        return value, odds / totals

    weights = np.zeros(len(scores))
    value, chances = cost(weights)
    for _ in range(_MOST_STEPS):
        weighted = stacked * chances
        means = weighted.sum(1)
        slope = weights / prior**2 + means.sum(1) - observed
        curvature = weighted.reshape(flat.shape) @ flat.T - means @ means.T + np.eye(len(flat)) / prior**2
        # The least of the quadratic model among non-negative weights.
        root = np.linalg.cholesky(curvature)
        step = nnls(root.T, root.T @ weights - np.linalg.solve(root, slope))[0] - weights
        if -slope @ step < 1e-3:  # The model is now as good as exact.
            weights += step
            break
        while (found := cost(weights + step))[0] > value:
            step /= 2
        weights, (value, chances) = weights + step, found
    return [float(weight) for weight in weights / spreads]

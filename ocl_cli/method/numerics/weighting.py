"""Weights that turn scores into honest log-odds."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from ocl_cli.participant import Array


def fit_weights(
    scores: Sequence[Tensor], truth: Tensor, prior: float, offsets: Tensor | None = None
) -> list[float]:
    """Multinomial logistic regression with one non-negative weight for each score.

    It maximises  sum(log softmax(offsets + sum_s w_s score_s)[truth]) - |w|^2 / (2 prior^2)  by L-BFGS, with
    each score at unit spread.

    Parameters
    ----------
    scores : each (N, k).
    truth : (N,) column numbers, or (N, k) soft labels.
    prior : the weights' prior SD.
    offsets : (k,) fixed log-odds.
    """
    if not scores or not len(truth):
        return [0.0] * len(scores)
    stacked = torch.stack(list(scores)).double().cpu().numpy()
    stacked -= stacked.mean(2, keepdims=True)
    spreads = np.maximum(stacked.std((1, 2)), 1e-12)
    stacked /= spreads[:, None, None]
    base = 0.0 if offsets is None else offsets.cpu().numpy()
    wanted = truth.cpu().numpy() if truth.ndim == 2 else np.eye(stacked.shape[2])[truth.cpu().numpy()]

    def cost(weights: Array) -> tuple[float, Array]:
        logarithms = log_softmax(np.einsum("s,snk->nk", weights, stacked) + base, axis=1)
        value = weights @ weights / (2 * prior**2) - (wanted * logarithms).sum()
        return value, weights / prior**2 + np.einsum("snk,nk->s", stacked, np.exp(logarithms) - wanted)

    best = minimize(cost, np.zeros(len(scores)), jac=True, bounds=[(0, None)] * len(scores), tol=1e-10).x
    return [float(weight) for weight in best / spreads]

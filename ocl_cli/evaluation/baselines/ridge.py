"""Ridge regression from samples to their labels."""

import numpy as np
from sklearn.linear_model import ridge_regression

from ocl_cli.participant import Array

_WIDE_PENALTY = 10


def fit_ridge(samples: Array, targets: Array) -> Array:
    """Solve W = argmin ||samples @ W - targets||^2 + penalty ||W||^2, with a penalty that needs no search.

    The penalty is the mean eigenvalue of the smaller Gram matrix, times 10 where voxels outnumber samples.

    Parameters
    ----------
    samples : array of shape (N, V)
    targets : array of shape (N, k)
        Centred one-hot labels, with k of 2 or more.

    Returns
    -------
    array of shape (V, k)
    """
    count, width = samples.shape
    mean_eigenvalue = float(np.einsum("nv,nv->n", samples, samples).sum()) / min(count, width)
    penalty = mean_eigenvalue * (_WIDE_PENALTY if width > count else 1) or 1.0
    return ridge_regression(samples, targets.astype(samples.dtype), penalty, solver="cholesky").T


def centred_one_hot(labels: Array, states: Array) -> Array:
    """(N, k) the labels' indicators, less each state's share."""
    indicators = labels[:, None] == states
    return indicators - indicators.mean(axis=0)

"""What the baselines share: their input, and the linear nu-SVM that follows their alignment."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import NuSVC

from ocl_cli.errors import DataError
from ocl_cli.method.decoding.svm import feasible_nu
from ocl_cli.method.preprocessing.standardise import standardised
from ocl_cli.participant import Array, Participant

MOST_SAMPLES = 6000
"""Beyond this an SVM trains on a random part of the samples, as its cost grows with their square."""

_MOST_STEPS = 1_000_000


def responses(participant: Participant) -> Array:
    """(T, V) the samples standardised as for ocl, but with each event's own amplitude.

    ocl evens out the noise of long and short events. That would cost a linear SVM accuracy, and it has no
    need of it: it cannot read a duration from a norm.
    """
    samples = standardised(participant)
    return (
        samples
        if participant.noise_scale is None
        else samples * participant.noise_scale[:, None].astype(np.float32)
    )


def fit_svm(gram: Array, labels: Array, nu: float) -> NuSVC:
    """An SVM on the inner products of the training samples; it predicts from those with new ones."""
    counts = np.unique(labels, return_counts=True)[1]
    if len(counts) < 2:
        raise DataError("Its training samples show fewer than two classes.")
    svm = NuSVC(nu=feasible_nu(counts, nu), kernel="precomputed", max_iter=_MOST_STEPS, break_ties=True)
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.filterwarnings("ignore", "The number of unique classes")  # A film's scenes occur once.
            return svm.fit(gram, labels.astype(str))
    except ValueError as error:
        raise DataError(f"Its samples collapsed, and the SVM found no solution ({error}).") from error

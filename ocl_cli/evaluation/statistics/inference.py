"""Intervals and tests over participants."""

from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import stdtrit

from ocl_cli.participant import Array

LEVEL = 0.05
DEPENDENCE = 2.0
"""In cross-validation a chance likeness of two participants (or runs) counts once with each as the test,
which up to doubles the variance of the mean score."""

_SIGN_FLIPS = 2**14  # Enough to enumerate them all for up to 14 participants.


def interval(values: Array, level: float = LEVEL) -> tuple[float, float]:
    """Student's two-sided interval of the mean; unbounded for a single value."""
    if len(values) < 2:
        return -np.inf, np.inf
    half = stdtrit(len(values) - 1, 1 - level / 2) * np.std(values, ddof=1) / np.sqrt(len(values))
    return float(np.mean(values) - half), float(np.mean(values) + half)


def score_interval(scores: Array, chance: float) -> tuple[Any, Any]:
    """The 95% interval of a cross-validated mean score: Student's, but wider in three ways.

    The variance allows for folds that share training data. The standard error is at least what one
    participant at chance would give, since a small study can miss those whose classes come out exchanged.
    And the interval never lies wholly below chance, where only bad luck in naming puts a score.
    `scores` has a row for each participant, and may have a column for each place.
    """
    count, mean = len(scores), np.mean(scores, axis=0)
    if count < 2:
        return np.zeros_like(mean)[()], np.ones_like(mean)[()]
    error = np.maximum(
        np.sqrt(DEPENDENCE * np.var(scores, axis=0, ddof=1) / count), abs(mean - chance) / count
    )
    half = stdtrit(count - 1, 1 - LEVEL / 2) * error
    return np.maximum(mean - half, 0.0), np.clip(mean + half, chance, 1.0)


def paired_tests(differences: Array, seed: int) -> dict[str, float]:
    """Two-sided t-test and sign-flip permutation test of the participants' differences."""
    low, high = interval(differences)
    result = {"difference": float(np.mean(differences)), "low": low, "high": high}
    if len(differences) < 2:
        return result | {"t": np.nan, "p_t": 1.0, "p_permutation": 1.0}
    signs = sign_flips(len(differences), seed)
    flips = np.mean(np.abs(signs @ differences) >= abs(differences.sum()) - 1e-12)
    if np.ptp(differences) < 1e-12:  # Without spread t is undefined, and only the signs are evidence.
        return result | {"t": np.nan, "p_t": float(flips), "p_permutation": float(flips)}
    t, p = stats.ttest_1samp(differences, 0)
    return result | {"t": float(t), "p_t": float(p), "p_permutation": float(flips)}


@lru_cache(maxsize=4)
def sign_flips(count: int, seed: int) -> Array:
    """(draws, count) all patterns of signs or, if those are too many, the real one and random others."""
    if 2**count <= _SIGN_FLIPS:
        return np.array(list(product([1, -1], repeat=count)), np.int8)
    signs = np.random.default_rng(seed).choice(np.array([1, -1], np.int8), (_SIGN_FLIPS, count))
    signs[0] = 1
    return signs


def holm(p_values: Array) -> Array:
    """P-values corrected for their number by Holm's step-down rule."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)

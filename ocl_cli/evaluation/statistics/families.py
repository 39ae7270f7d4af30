"""Tests that hold their level over a whole family of regions or spheres."""

import numpy as np

from ocl_cli.participant import Array

_SIGN_FLIPS = 4095
_VALUES_AT_ONCE = 2**22


def step_down(real: Array, null: Array) -> Array:
    """Family-wise p-values by the step-down maximum statistic (Westfall and Young, 1993).

    Each member is ranked among the largest null values of itself and the weaker members, so a strong
    region's wide null distribution does not hide the others.

    Parameters
    ----------
    real : (R,) each member's statistic.
    null : (R, D) the same under D draws, each of which treats all members alike.
    """
    order = np.argsort(real, kind="stable")
    largest = np.maximum.accumulate(null[order], axis=0)
    rising = (1 + (largest >= real[order, None] - 1e-9).sum(axis=1)) / (1 + null.shape[1])
    p = np.empty(len(real))
    p[order] = np.maximum.accumulate(rising[::-1])[::-1]
    return p


def beyond_surrogates(real: Array, surrogates: Array) -> Array:
    """`step_down` for scores (R,) and their surrogates' (R, D), about each member's own mean.

    The design lifts some members more than others, and the most lifted would otherwise set everybody's bar.
    """
    centres = (real + surrogates.sum(axis=1)) / (1 + surrogates.shape[1])
    return step_down(real - centres, surrogates - centres[:, None])


def among_largest(real: Array, largest: Array) -> Array:
    """Family-wise p-values (R,) from the family's largest statistic under each draw (D,)."""
    return (1 + len(largest) - np.sort(largest).searchsorted(real - 1e-6)) / (1 + len(largest))


def pairwise_flips(scores: Array, seed: int) -> Array:
    """Two-sided p-values (R, R) of all paired differences, corrected by the largest |t| under sign flips.

    `scores` (R, n) hold each member's score in each participant.
    """
    count, people = scores.shape
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (people, _SIGN_FLIPS))
    first, second = np.triu_indices(count, 1)
    real, largest = np.zeros(len(first)), np.zeros(_SIGN_FLIPS)
    for start in range(0, len(first), size := _VALUES_AT_ONCE // _SIGN_FLIPS):
        pairs = slice(start, start + size)
        differences = scores[first[pairs]] - scores[second[pairs]]
        # The sum of a unit vector rises with t, and flipping signs keeps its length.
        differences /= np.maximum(np.linalg.norm(differences, axis=1, keepdims=True), 1e-12)
        real[pairs] = np.abs(differences.sum(axis=1))
        largest = np.maximum(largest, np.abs(differences @ signs).max(axis=0))
    p = np.ones((count, count))
    p[first, second] = p[second, first] = np.maximum(among_largest(real, largest), 2.0 ** (1 - people))
    return p

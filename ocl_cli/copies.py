"""Finding samples that are there twice. Their common noise would be decoded as if it were signal."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ocl_cli.participant import Array

COMPARED_VOXELS = 32
FEWEST_VOXELS = 8
"""With fewer, samples of whole numbers can be equal by chance."""
TOLERANCE = 0.03
"""The distance up to which two samples are one, as a share of that between similar samples of a run."""
_FEWEST_PAIRED, _MOST_PAIRED = 5, 256


def compared_voxels(measured: Array) -> Array:
    """The few columns that are enough to find copies, spread over those where `measured` is True."""
    voxels = np.flatnonzero(measured)
    return voxels[:: len(voxels) // COMPARED_VOXELS or 1]


def copied_runs(values: Array, runs: Array) -> Iterator[tuple[Any, Any, Array]]:
    """Each run that copies an earlier one, that earlier run, and the copied rows of `values` (T, V).

    Two runs are copies if most of the shorter one's samples are in the other: in any order, and with another
    scale and offset for each sample or, if the whole run is copied, for each voxel.
    """
    names, runs, sizes = np.unique(runs, return_inverse=True, return_counts=True)
    if len(names) < 2 or values.shape[1] < FEWEST_VOXELS:
        return
    values = values.astype(float)
    first = np.minimum(_first_like(z_scores(values.T).T, runs), _first_like(_by_run(values, runs), runs))
    owners = runs[first]
    for run, owner in np.unique([runs, owners], axis=1).T:
        rows = np.flatnonzero((runs == run) & (owners == owner))
        if run != owner and 2 * len(rows) > min(sizes[run], sizes[owner]):
            yield names[run], names[owner], rows


def shares_samples(other: Array, values: Array, runs: Array) -> bool:
    """Whether much of `other` (S, V) or of `values` (T, V) is in both, with any scale for each voxel.

    Samples are paired by their correlation, and are the same if each voxel's values then lie on a line.
    """
    step = len(other) // _MOST_PAIRED + 1
    count = max(min(len(other), len(values)) // step // 4, _FEWEST_PAIRED)
    if min(len(other), len(values)) < count or values.shape[1] < FEWEST_VOXELS:
        return False
    other = other[::step].astype(float)
    for own in (values.astype(float), _by_run(values, runs)):
        correlation = z_scores(z_scores(other).T).T @ z_scores(z_scores(own).T)
        best = np.argsort(-correlation.max(1))[:count]
        lines = (z_scores(other[best]) * z_scores(own[correlation.argmax(1)[best]])).mean(0)
        if np.median(lines) > 1 - TOLERANCE**2:
            return True
    return False


def z_scores(values: Array) -> Array:
    """Each column with mean 0 and variance 1, or 0 where it is constant."""
    centred = values - values[:1]
    centred -= centred.mean(0)
    deviation = np.sqrt(np.einsum("tv,tv->v", centred, centred) / len(values))
    centred /= np.where(deviation > 0, deviation, 1)
    return centred


def _by_run(values: Array, runs: Array) -> Array:
    """Z-scored within each run, except in one of two samples, of which only signs would be left."""
    scores, (names, sizes) = values.astype(float), np.unique(runs, return_counts=True)
    for run in names[sizes > 2]:
        scores[runs == run] = z_scores(scores[runs == run])
    return scores


def _first_like(values: Array, runs: Array) -> Array:
    """For each row, the first row that equals it up to rounding. Blank rows equal no other."""
    steps = np.linalg.norm(np.diff(values, axis=0), axis=1)[runs[1:] == runs[:-1]]
    radius = TOLERANCE * np.quantile(steps[steps > 0], 0.1) if steps.any() else 1e-9
    own = np.arange(len(values))
    neighbours = KDTree(values).query(values, k=8, distance_upper_bound=radius)[1]
    return np.where(values.any(1), np.minimum(neighbours.min(1), own), own)

"""How far apart the anatomy lies in the mean images of two runs."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ocl_cli.imaging.grids import VolumeGrid
from ocl_cli.imaging.images import ImageSeries
from ocl_cli.imaging.sampling import Sampler, nearest
from ocl_cli.participant import Array

_FEWEST_VOXELS, _MOST_VOXELS = 200, 150_000
_SHORTEST_AXIS = 6


def run_displacements(runs: Sequence[ImageSeries], grid: VolumeGrid) -> Array:
    """(R,) each run's displacement from the most typical one, in voxels. 0 where images show no anatomy."""
    stride = math.ceil((grid.size / _MOST_VOXELS) ** (1 / 3))
    picked = np.arange(grid.size).reshape(grid.shape, order="F")[::stride, ::stride, ::stride]
    found = np.zeros(len(runs))
    if len(runs) < 2 or sorted(picked.shape)[1] < _SHORTEST_AXIS:
        return found
    means = [_mean_image(run, grid, picked.ravel()) for run in runs]
    images = {number: mean.reshape(picked.shape) for number, mean in enumerate(means) if mean is not None}
    if len(images) > 1:
        flat = np.nan_to_num([image.ravel() for image in images.values()])
        typical = list(images.values())[np.corrcoef(flat).sum(axis=0).round(9).argmax()]
        found[list(images)] = [stride * displacement(typical, one, grid.spacing) for one in images.values()]
    return found


def _mean_image(run: ImageSeries, grid: VolumeGrid, voxels: Array) -> Array | None:
    """(V,) the mean of a few early volumes; None where voxels differ hardly more than volumes do."""
    assert isinstance(run.grid, VolumeGrid)
    volumes = run.read(Sampler(run.grid, grid, voxels), 8)[-4:].astype(float)
    seen = np.isfinite(volumes).all(axis=0) & (nearest(run.grid, grid.affine, grid.indices(voxels)) >= 0)
    volumes = np.where(seen, volumes, np.nan)
    mean = volumes.mean(axis=0)
    return mean if seen.any() and np.nanstd(mean) > 2 * np.nanmean(volumes.std(axis=0)) else None


def displacement(first: Array, second: Array, spacing: Array) -> float:
    """The rigid displacement between two images, by one least-squares step of the optical-flow equation.

    Both are smoothed and standardised. Then `second - first = -gradient . (t + w x position)` is solved
    for a translation t and a small rotation w, along with an offset, a gain and a linear bias field.

    Args:
        first: (X, Y, Z) an image, with NaN where it was not measured.
        second: (X, Y, Z) another on the same grid.
        spacing: (3,) the voxel size in mm.

    Returns:
        The root mean square displacement in voxels. It is 0 where motion does not explain the difference,
        and infinite where two smooth images are too unlike for one step.
    """
    from scipy.ndimage import gaussian_filter

    axes = [axis for axis, size in enumerate(first.shape) if size >= _SHORTEST_AXIS]
    smooth = [gaussian_filter(image, 1, truncate=2) for image in (first, second)]
    seen = np.isfinite(np.sum(np.gradient(smooth[0] + smooth[1], axis=axes), axis=0) + smooth[0] + smooth[1])
    if np.count_nonzero(seen) < _FEWEST_VOXELS:
        return 0
    before, after = ((one - one[seen].mean()) / (one[seen].std() or 1) for one in smooth)
    likeness, mean = (before * after)[seen].mean(), (before + after) / 2
    if likeness < 0.7 and smooth[0][seen].var() > 0.5 * first[seen].var():
        return math.inf
    gradient = np.column_stack([np.gradient(mean, spacing[axis], axis=axis)[seen] for axis in axes])
    position = (np.argwhere(seen) - np.argwhere(seen).mean(axis=0))[:, axes] * spacing[axes]
    unit = np.eye(len(axes))
    turns = [np.outer(a, b) - np.outer(b, a) for a, b in itertools.combinations(unit, 2)]
    fields = np.array([*(np.broadcast_to(a, position.shape) for a in unit), *(position @ t for t in turns)])
    intensity = np.column_stack([np.ones(len(position)), mean[seen], position, position * mean[seen, None]])
    both = np.column_stack([(after - before)[seen], (fields * gradient).sum(axis=2).T])
    both -= intensity @ np.linalg.lstsq(intensity, both)[0]
    motion = np.linalg.lstsq(both[:, 1:], both[:, 0])[0]
    if likeness < 0.5 or (both[:, 1:] @ motion).var() <= 0.3 * both[:, 0].var():
        return 0
    return math.sqrt(((np.tensordot(motion, fields, 1) / spacing[axes]) ** 2).sum(axis=1).mean())

"""From a few whole volumes to the columns of a region: picking, smoothing and resampling."""

import itertools
import math
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from ocl_cli.imaging.grids import Grid, VolumeGrid
from ocl_cli.participant import Array

_MNI_BOX = np.array([[-104.0, -140.0, -88.0], [104.0, 104.0, 122.0]])
"""Holds the field of view of every adult MNI template."""
_FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
_KERNEL_SIGMAS = 4
_MOST_SUBDIVISIONS = 6


def lattice(grid: VolumeGrid, spacing: float, space: str) -> VolumeGrid:
    """A grid of cubes that covers `grid`. In an MNI space it is the same whatever grid the data had."""
    corners = apply_affine(grid.affine, list(itertools.product(*[(0, size - 1) for size in grid.shape])))
    box = np.array([corners.min(axis=0), corners.max(axis=0)])
    if space.startswith("MNI") and (box[0] >= _MNI_BOX[0]).all() and (box[1] <= _MNI_BOX[1]).all():
        box = _MNI_BOX
    first, last = np.rint(box / spacing)
    affine = np.diag([spacing, spacing, spacing, 1.0])
    affine[:3, 3] = first * spacing
    return VolumeGrid(tuple(int(size) for size in last - first + 1), affine)


def nearest(source: VolumeGrid, affine: Array, indices: Array) -> Array:
    """The flat index in `source` that is nearest to each (i, j, k) of another grid; -1 outside of it."""
    position = apply_affine(np.linalg.inv(source.affine) @ affine, indices)
    found = np.floor(position + 0.5 + 1e-6).clip(-1, source.shape).astype(np.int64)
    inside = ((found >= 0) & (found < source.shape)).all(axis=1)
    return np.where(inside, np.ravel_multi_index(tuple(found.T), source.shape, mode="clip", order="F"), -1)


def box_around(source: VolumeGrid, voxels: Array, target: VolumeGrid) -> Array:
    """The flat indices of a box in `target` that holds these voxels of `source`."""
    if not len(voxels):
        return voxels
    indices = source.indices(voxels)
    edges = zip(indices.min(axis=0) - 1, indices.max(axis=0) + 1, strict=True)
    corners = apply_affine(np.linalg.inv(target.affine) @ source.affine, list(itertools.product(*edges)))
    low, high = (
        np.clip(edge, 0, target.shape).astype(int) for edge in (corners.min(axis=0), corners.max(axis=0) + 1)
    )
    return np.ravel_multi_index(np.ix_(*map(np.arange, low, high)), target.shape, order="F").ravel()


class Sampler:
    """Takes the `voxels` of `target` from volumes on `source`, after smoothing by `fwhm` mm."""

    def __init__(self, source: Grid, target: Grid, voxels: Array, fwhm: float | None = None) -> None:
        self.voxels = self._needed = voxels
        self._source, self._fwhm = source, fwhm
        self._weights: Any = None
        if isinstance(source, VolumeGrid) and isinstance(target, VolumeGrid) and not source.matches(target):
            for grid in (source, target):
                grid.require_places("Resampling")
            weights = _interpolation(source, target, voxels)
            self._needed = np.unique(weights.indices)
            self._weights = weights[:, self._needed]

    def __call__(self, volumes: Array, slope: float = 1.0, intercept: float = 0.0) -> Array:
        """(n, V) from (n, source.size) stored values."""
        if self._fwhm and isinstance(self._source, VolumeGrid) and len(self._needed):
            values = _smoothed(volumes, self._source, self._needed, self._fwhm)
        else:
            values = volumes.take(self._needed, axis=1)
        if (slope, intercept) != (1, 0):
            values = values * np.float64(slope) + intercept
        return values if self._weights is None else (self._weights @ values.T.astype(np.float64)).T


def _smoothed(volumes: Array, grid: VolumeGrid, needed: Array, fwhm: float) -> Array:
    """Gaussian smoothing of only the box that reaches the needed voxels. Missing values stay missing."""
    from scipy.ndimage import gaussian_filter

    sigma = (fwhm / _FWHM_PER_SIGMA / grid.spacing)[::-1]
    positions = np.array(np.unravel_index(needed, grid.shape[::-1]))
    reach = np.ceil(_KERNEL_SIGMAS * sigma).astype(int) + 1
    low, high = np.maximum(positions.min(axis=1) - reach, 0), positions.max(axis=1) + reach + 1
    box = volumes.reshape(-1, *grid.shape[::-1])[:, *map(slice, low, high)].astype(np.float32)
    missing = ~np.isfinite(box)
    box[missing] = 0
    box = gaussian_filter(box, (0, *sigma), truncate=_KERNEL_SIGMAS)
    box[missing] = np.nan
    return box[:, *(positions - low[:, None])]


def _interpolation(source: VolumeGrid, target: VolumeGrid, voxels: Array) -> Any:
    """A sparse (V, source.size) matrix. A large voxel is the mean of the small ones in it, not a pick."""
    from scipy.sparse import csr_array

    to_source = np.linalg.inv(source.affine) @ target.affine
    counts = np.rint(np.linalg.norm(to_source[:3, :3], axis=0)).clip(1, _MOST_SUBDIVISIONS).astype(int)
    indices = target.indices(voxels)
    total = csr_array((len(voxels), source.size))
    for offset in itertools.product(*[(np.arange(count) + 0.5) / count - 0.5 for count in counts]):
        rows, columns, weights = _trilinear(apply_affine(to_source, indices + offset), source.shape)
        total += csr_array((weights, (rows, columns)), shape=total.shape)
    total.data /= np.repeat(total.sum(axis=1), np.diff(total.indptr))
    return total


def _trilinear(points: Array, shape: tuple[int, ...]) -> tuple[Array, Array, Array]:
    corners = np.floor(points).astype(np.int64)[:, None] + list(itertools.product((0, 1), repeat=3))
    weights = (1 - np.abs(points[:, None] - corners)).prod(axis=2)
    used = (weights > 1e-4) & ((corners >= 0) & (corners < shape)).all(axis=2)
    return np.nonzero(used)[0], np.ravel_multi_index(tuple(corners[used].T), shape, order="F"), weights[used]

"""One joint regression per run, and the voxels and volumes that hold no measurement."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ocl_cli.participant import Array

_FEWEST_DEGREES_OF_FREEDOM = 2


@dataclass(frozen=True, eq=False)
class Cleaner:
    """Removes a run's nuisance regressors, fitted on its usable volumes: Y - basis (basis' U Y)."""

    basis: Array
    """(T, p), orthonormal over the usable volumes."""
    usable: Array

    @property
    def leaves_signal(self) -> bool:
        """Whether there are more usable volumes than the regressors take."""
        return np.count_nonzero(self.usable) - self.basis.shape[1] >= _FEWEST_DEGREES_OF_FREEDOM

    def clean(self, values: Array) -> Array:
        """Replace (T, n) values by their residuals."""
        values -= values[self.usable.argmax()].copy()  # a baseline of thousands would cost float32 its digits
        basis = self.basis.astype(values.dtype)
        values -= basis @ ((basis.T * self.usable) @ values)
        return values

    def through(self, weights: Array) -> Array:
        """The (E, T) weights on raw volumes that equal these weights on cleaned ones."""
        return weights - (weights @ self.basis) @ (self.basis.T * self.usable)


def make_cleaner(
    regressors: Array, usable: Array, repetition_time: float, high_pass: float | None
) -> Cleaner:
    """A cleaner of the mean, the trend, cosines below `high_pass` Hz and the regressors, all at once."""
    count = len(usable)
    if not usable.any():
        return Cleaner(np.empty((count, 0)), usable)
    phase = (np.arange(count) + 0.5) / count
    orders = np.arange(1, min(count - 1, int(2 * count * repetition_time * (high_pass or 0))) + 1)
    design = np.column_stack([phase, np.cos(np.pi * np.outer(phase, orders)), regressors])
    design = design[:, np.ptp(design[usable], axis=0) > 0]
    design = (design - design[usable].mean(axis=0)) / design[usable].std(axis=0)
    design = np.column_stack([np.ones(count), design])
    _, strengths, directions = np.linalg.svd(design[usable], full_matrices=False)
    kept = strengths > 1e-6 * strengths[0]
    return Cleaner(design @ (directions[kept].T / strengths[kept]), usable)


def acquired_volumes(values: Array, in_time: bool) -> Array:
    """(T,) False for volumes that are filler: blank, or one volume repeated at an end of the run."""
    high, low = np.fmax.reduce(values, axis=1), np.fmin.reduce(values, axis=1)
    acquired = high > low if values.shape[1] > 1 else np.isfinite(high)
    if in_time:
        for rows, flags in ((values, acquired), (values[::-1], acquired[::-1])):
            length = 1
            while length < len(rows) and np.array_equal(rows[length], rows[0], equal_nan=True):
                length += 1
            flags[:length] &= length == 1
    return acquired


def measured_voxels(values: Array, acquired: Array, groups: Sequence[Array]) -> Array:
    """(V,) True for voxels that are finite in all acquired volumes, and vary within each group of volumes."""
    high, low = _range(values, acquired)
    measured = (
        np.isfinite(high) & np.isfinite(low) if acquired.any() else np.ones(values.shape[1], dtype=bool)
    )
    for rows in groups:
        if np.count_nonzero(rows) > 1:
            high, low = _range(values, rows)
            measured &= high > low
    return measured


def _range(values: Array, rows: Array) -> tuple[Array, Array]:
    where = True if rows.all() else rows[:, None]
    return values.max(axis=0, where=where, initial=-np.inf), values.min(axis=0, where=where, initial=np.inf)


def scale_together(runs: Sequence[Array], usable: Sequence[Array]) -> None:
    """Give each voxel of cleaned runs unit variance over all their usable volumes, in place."""
    squares = sum(
        np.einsum("t,tv,tv->v", rows.astype(values.dtype), values, values, dtype=np.float64)
        for values, rows in zip(runs, usable, strict=True)
    )
    deviation = np.sqrt(squares / max(1, sum(map(np.count_nonzero, usable))))
    factor = (1 / np.where(deviation > 0, deviation, np.inf)).astype(np.float32)
    for values in runs:
        values *= factor

"""Surrogate BOLD data with a study's design and noise, but no class patterns.

Each run is split into what its design explains and a residual. The first part stays, and the residual's
volumes are exchanged once their autocorrelation is out of them (after Freedman and Lane, 1983). The
regression is done run by run: coefficients that runs shared would put one draw of noise into all of them,
and with many voxels a decoder finds that.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import linalg

from ocl_cli.bids.loading.runs import Run
from ocl_cli.participant import BACKGROUND, Array, Matrix
from ocl_cli.signal.cleaning import Cleaner, make_cleaner
from ocl_cli.signal.design import design_matrix
from ocl_cli.signal.noise import noise_spectrum

TRANSIENT_SECONDS = (4.0, 12.0, 36.0)
"""Time constants of the decays that span a start-of-run transient."""

_WHITE_FLOOR = 1e-3  # Keeps the covariance of filtered data invertible.
_FINE_STEP, _RESPONSE_SECONDS = 0.1, 32.0
_MOST_KEPT_BYTES = 2**28


class _Split(NamedTuple):
    """What all draws of a run's E samples share. Its n columns are the voxels or, if fewer, the volumes."""

    explained: Array
    """(E, n) the samples that the design explains."""
    residual: Array
    """(U, n) the whitened residual of the U usable volumes."""
    colouring: Array
    """(E, U) turns an exchanged residual into samples."""


_splits: WeakKeyDictionary["RunModel", _Split] = WeakKeyDictionary()
"""Kept apart from the models, which are sent to other processes."""


@dataclass(frozen=True, eq=False)
class RunModel:
    """One run of T volumes and V voxels, with its design and its noise."""

    volumes: Matrix
    """(T, V) after `cleaner`."""
    cleaner: Cleaner
    design: Cleaner
    """Spans the cleaner's regressors and the design's."""
    autocovariance: Array
    """(T,) of the noise, pooled over voxels."""
    stored: Array
    """(T,) True for the volumes that are samples, unless there are `weights`."""
    weights: Array | None
    """(E, T) turn volumes into one sample for each event."""

    def in_columns(self, columns: Array) -> "RunModel":
        """The model of only these voxels, with their own noise."""
        volumes = np.asarray(self.volumes).take(columns, axis=1)
        return replace(self, volumes=volumes, autocovariance=_autocovariance(volumes, self.design))

    def draw(self, generator: np.random.Generator) -> Array:
        """The samples of one surrogate, from the volumes L (P + c (I - P) S (I - P)) L^-1 Y, cleaned again.

        L L' is the noise's covariance in time, P projects on the whitened design, S permutes volumes and
        flips their signs, and c restores the variance that the second projection takes. All voxels are
        treated alike, which keeps their covariance.
        """
        if (split := _splits.get(self)) is None:
            split = self._split()
            if sum(part.nbytes for one in (split, *_splits.values()) for part in one) <= _MOST_KEPT_BYTES:
                _splits[self] = split
        noise = generator.permutation(split.residual)
        noise *= generator.choice(np.array([-1, 1], np.float32), (len(noise), 1))
        drawn = split.explained + split.colouring @ noise
        return drawn @ np.asarray(self.volumes) if self._is_wide else drawn

    @property
    def _is_wide(self) -> bool:
        return self.volumes.shape[1] > self.volumes.shape[0]

    def _split(self) -> _Split:
        usable, length = np.flatnonzero(self.design.usable), len(self.stored)
        columns = np.eye(length) if self._is_wide else np.asarray(self.volumes)
        sampling = np.eye(length)[self.stored] if self.weights is None else self.weights
        sampling = self.cleaner.through(sampling * self.cleaner.usable)
        explained = sampling[:, ~self.design.usable] @ columns[~self.design.usable]
        residual, colouring = columns[usable], sampling[:, usable]
        if count := len(usable):
            colour = linalg.cholesky(self.autocovariance[np.abs(usable[:, None] - usable)], lower=True)
            basis = np.linalg.qr(linalg.solve_triangular(colour, self.design.basis[usable], lower=True))[0]
            white, colouring = linalg.solve_triangular(colour, residual, lower=True), colouring @ colour
            fitted, along = basis.T @ white, colouring @ basis
            explained, residual = explained + along @ fitted, white - basis @ fitted
            colouring = (colouring - along @ basis.T) * np.sqrt(count / (count - basis.shape[1]))
        return _Split(*(np.ascontiguousarray(part, np.float32) for part in (explained, residual, colouring)))


def model_run(run: Run, cleaner: Cleaner, volumes: Matrix, weights: Array | None, hrf: str) -> RunModel:
    """The model of a run that has been cleaned."""
    assert run.timing is not None
    seconds = run.timing.times - run.timing.start
    transients = [np.exp(-seconds / constant) for constant in TRANSIENT_SECONDS]
    regressors = np.column_stack([cleaner.nuisance, *_responses(run, hrf), *transients, *_motion(run)])
    design = make_cleaner(regressors, cleaner.usable, run.timing.step, None)
    return RunModel(volumes, cleaner, design, _autocovariance(volumes, design), run.stored, weights)


def _autocovariance(volumes: Matrix, design: Cleaner) -> Array:
    if not design.usable.any():
        return np.ones(volumes.shape[0])
    autocovariance = np.fft.irfft(noise_spectrum(design.clean(np.array(volumes)), design))[: volumes.shape[0]]
    autocovariance[0] += _WHITE_FLOOR
    return autocovariance


def _responses(run: Run, hrf: str) -> list[Array]:
    """One response to all classes: growing with the duration, saturated, and earlier or later.

    The events of no class get one of their own.
    """
    if (events := run.schedule) is None or run.timing is None:
        return []
    design = design_matrix(run.timing.times, run.timing.step, events.onsets, events.durations, hrf)
    lengths, which = np.unique(np.nan_to_num(events.durations), return_inverse=True)
    clock = np.arange(0, lengths.max() + _RESPONSE_SECONDS, _FINE_STEP)
    areas = design_matrix(clock, _FINE_STEP, np.zeros(len(lengths)), lengths, hrf).sum(axis=0)
    peaks = (np.where(lengths > 0, lengths, 1) / areas)[which]
    is_trial = (events.labels != BACKGROUND) & events.wins
    linear = design @ (peaks * is_trial)
    return [linear, design @ is_trial, np.gradient(linear), design @ (peaks * (events.labels == BACKGROUND))]


def _motion(run: Run) -> list[Array]:
    """The head's position and the size of its steps, of which framewise displacement is a sum."""
    if run.motion is None:
        return []
    return [*run.motion.T, *np.abs(np.diff(run.motion, axis=0, prepend=run.motion[:1])).T]

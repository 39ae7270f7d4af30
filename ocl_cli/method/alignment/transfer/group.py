"""Participants as sources: their ridge coefficients, and the means of a group."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array

from ocl_cli.method.numerics.ridge import solve_ridge
from ocl_cli.participant import NO_MOMENT, Array, Matrix, Stimulus


@dataclass(frozen=True, eq=False)
class Responses:
    """One participant's responses to the shared stimulus, and T samples to carry."""

    shared: Stimulus
    samples: Matrix
    """(T, V) in the units of `shared`."""
    moments: Array
    """(T,) equal where samples correspond between participants, or `NO_MOMENT`."""
    voxels: Array
    """(V,) flat indices in the grid."""

    @cached_property
    def scale(self) -> float:
        """The root mean square of the shared responses, by which participants come to count alike."""
        values = np.asarray(self.shared.samples)
        return float(np.sqrt(np.einsum("sv,sv->s", values, values).mean() / values.shape[1])) or 1.0


class Frame(NamedTuple):
    """The rows and columns that a group's arrays have."""

    shared: Array
    """(S,) every moment of the stimulus that somebody has."""
    moments: Array
    """(M,) likewise for the samples."""
    voxels: Array | None
    """Every voxel that somebody has; None without a common space."""

    @classmethod
    def of(cls, people: Sequence[Responses], common_space: bool) -> "Frame":
        return cls(
            _union(one.shared.moments for one in people),
            _union(one.moments[one.moments != NO_MOMENT] for one in people),
            _union(one.voxels for one in people) if common_space else None,
        )

    def stimulus(self, one: Responses) -> Array:
        """(S, V) the participant's scaled responses, with zeros for the moments that they lack."""
        values = np.zeros((len(self.shared), len(one.voxels)), np.float32)
        values[np.searchsorted(self.shared, one.shared.moments)] = np.asarray(one.shared.samples)
        values /= one.scale
        return values

    def template(self, people: Sequence[Responses]) -> Array:
        """(S, V) the mean scaled response to the stimulus, over those who have each moment and voxel."""
        assert self.voxels is not None
        sums, counts = np.zeros((2, len(self.shared), len(self.voxels)), np.float32)
        for one in people:
            sums[:, self.columns(one)] += self.stimulus(one)
            counts[:, self.columns(one)] += np.isin(self.shared, one.shared.moments)[:, None]
        return sums / np.maximum(counts, 1)

    def columns(self, one: Responses) -> Array | slice:
        """Where the participant's voxels lie among the frame's."""
        if self.voxels is None or np.array_equal(self.voxels, one.voxels):
            return slice(None)
        return np.searchsorted(self.voxels, one.voxels)


class MapInput(NamedTuple):
    """What a map reads of one participant, or of the mean of several."""

    samples: Array
    """(T, V) scaled."""
    coefficients: Array
    """(penalties, T, S)"""

    @classmethod
    def of(cls, one: Responses, stimulus: Array, penalties: Sequence[float]) -> "MapInput":
        """Given `Frame.stimulus`. Penalties are relative to a response's squared length, which is V."""
        samples = np.asarray(one.samples, np.float32) / np.float32(one.scale)
        count, width = stimulus.shape
        is_wide = count <= width
        gram = stimulus @ stimulus.T if is_wide else stimulus.T @ stimulus
        right = stimulus @ samples.T if is_wide else samples.T
        shifts = width * torch.tensor(penalties)[:, None, None]
        solved = solve_ridge(torch.tensor(gram), torch.tensor(right), shifts).mT.numpy()
        return cls(samples, solved if is_wide else solved @ stimulus.T)


class Sources:
    """The sums over a group, from which the mean of all but one follows. It holds nobody's own arrays."""

    def __init__(self, people: Sequence[Responses], frame: Frame, penalties: Sequence[float]) -> None:
        self.frame, self.penalties, self.size = frame, penalties, len(people)
        rows, width = len(frame.moments), 0 if frame.voxels is None else len(frame.voxels)
        # In double precision the sums are exact, so that taking somebody out leaves no trace of them.
        self._sums = MapInput(np.zeros((rows, width)), np.zeros((len(penalties), rows, len(frame.shared))))
        self._rows, self._voxels = np.zeros((rows, 1), np.float32), np.zeros(width, np.float32)
        for one in people:
            own, has_row = self._by_moment(one, MapInput.of(one, frame.stimulus(one), penalties))
            self._sums.coefficients[:] += own.coefficients
            self._rows += has_row
            if width:
                self._sums.samples[:, frame.columns(one)] += own.samples
                self._voxels[frame.columns(one)] += 1

    def without(self, one: Responses, source: MapInput) -> MapInput:
        """The others' mean at each of the frame's moments, on this participant's voxels; zero where none."""
        own, has_row = self._by_moment(one, source)
        rows = _reciprocal(self._rows - has_row)
        coefficients = (self._sums.coefficients - own.coefficients).astype(np.float32) * rows
        if self.frame.voxels is None:
            return MapInput(np.zeros_like(own.samples), coefficients)
        columns = self.frame.columns(one)
        samples = (self._sums.samples[:, columns] - own.samples).astype(np.float32) * rows
        return MapInput(samples * (_reciprocal(self._voxels[columns] - 1) * (self.size - 1)), coefficients)

    def _by_moment(self, one: Responses, own: MapInput) -> tuple[MapInput, Array | int]:
        """The mean of the samples of each of the frame's moments, and (M, 1) whether there is any."""
        if np.array_equal(one.moments, self.frame.moments):
            return own, 1
        rows = np.flatnonzero(one.moments != NO_MOMENT)
        places = np.searchsorted(self.frame.moments, one.moments[rows])
        shares = (1 / np.bincount(places)[places]).astype(np.float32)
        mean = csr_array((shares, (places, rows)), (len(self.frame.moments), len(one.moments)))
        coefficients = np.stack([mean @ part for part in own.coefficients])
        return MapInput(mean @ own.samples, coefficients), np.isin(self.frame.moments, one.moments)[:, None]


def _union(parts: Iterable[Array]) -> Array:
    return np.unique(np.concatenate(list(parts)))


def _reciprocal(counts: Array) -> Array:
    return np.divide(1, counts, out=np.zeros_like(counts), where=counts > 0)

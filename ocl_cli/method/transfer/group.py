"""Participants as sources: their ridge coefficients, and the means of a group."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array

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

    def columns(self, one: Responses) -> Array | slice:
        """Where the participant's voxels lie among the frame's."""
        if self.voxels is None or np.array_equal(self.voxels, one.voxels):
            return slice(None)
        return np.searchsorted(self.voxels, one.voxels)


class Source(NamedTuple):
    """What a map reads of one participant, or of the mean of several."""

    samples: Array
    """(T, V) scaled."""
    coefficients: Array
    """(penalties, T, S)"""
    stimulus: Array
    """(S, V) scaled."""

    @classmethod
    def of(cls, one: Responses, frame: Frame, penalties: Sequence[float]) -> "Source":
        """Penalties are relative to the squared length of a response, which is V after scaling."""
        stimulus, samples = frame.stimulus(one), np.asarray(one.samples, np.float32) / np.float32(one.scale)
        count, width = stimulus.shape
        is_wide = count <= width
        gram = stimulus @ stimulus.T if is_wide else stimulus.T @ stimulus
        right, identity = stimulus @ samples.T if is_wide else samples.T, np.eye(len(gram), dtype=np.float32)
        solved = [
            linalg.cho_solve(linalg.cho_factor(gram + penalty * width * identity), right).T
            for penalty in penalties
        ]
        return cls(samples, np.stack(solved) if is_wide else np.stack(solved) @ stimulus.T, stimulus)


class Sources:
    """The sums over a group, from which the mean of all but one follows. It holds nobody's own arrays."""

    def __init__(self, people: Sequence[Responses], frame: Frame, penalties: Sequence[float]) -> None:
        self.frame, self.penalties, self.size = frame, penalties, len(people)
        rows, shared, width = (
            len(frame.moments),
            len(frame.shared),
            len(() if frame.voxels is None else frame.voxels),
        )
        # In double precision the sums are exact, so that taking somebody out leaves no trace of them.
        sums = np.zeros((rows, width)), np.zeros((len(penalties), rows, shared))
        self._sums = Source(*sums, np.zeros((shared, width), np.float32))
        self._rows, self._shared, self._voxels = (
            np.zeros(size, np.float32) for size in (rows, shared, width)
        )
        for one in people:
            own, columns = self._by_moment(one, Source.of(one, frame, penalties)), frame.columns(one)
            self._sums.coefficients[:] += own.coefficients
            self._rows += np.isin(frame.moments, one.moments)
            self._shared += np.isin(frame.shared, one.shared.moments)
            if width:
                self._sums.samples[:, columns] += own.samples
                self._sums.stimulus[:, columns] += own.stimulus
                self._voxels[columns] += 1

    @property
    def template(self) -> Array:
        """(S, V) everybody's mean response to the stimulus, on the frame's voxels."""
        return self._sums.stimulus / np.outer(self._shared, self._voxels / self.size)

    def counts(self, one: Responses) -> Array:
        """(M,) how many participants other than this one have each of the frame's moments."""
        return self._rows - np.isin(self.frame.moments, one.moments)

    def without(self, one: Responses, own: Source) -> Source:
        """The others' mean at each of the frame's moments, on this participant's voxels; zero where none."""
        own, frame = self._by_moment(one, own), self.frame
        rows = _reciprocal(self.counts(one))[:, None]
        coefficients = (self._sums.coefficients - own.coefficients).astype(np.float32) * rows
        if frame.voxels is None:
            return Source(np.zeros_like(own.samples), coefficients, np.zeros_like(own.stimulus))
        columns = frame.columns(one)
        voxels = _reciprocal(self._voxels[columns] - 1) * (self.size - 1)
        shared = _reciprocal(self._shared - np.isin(frame.shared, one.shared.moments))[:, None]
        return Source(
            (self._sums.samples[:, columns] - own.samples).astype(np.float32) * rows * voxels,
            coefficients,
            (self._sums.stimulus[:, columns] - own.stimulus) * shared * voxels,
        )

    def _by_moment(self, one: Responses, own: Source) -> Source:
        """With the mean of the samples of each of the frame's moments."""
        if np.array_equal(one.moments, self.frame.moments):
            return own
        rows = np.flatnonzero(one.moments != NO_MOMENT)
        places = np.searchsorted(self.frame.moments, one.moments[rows])
        shares = (1 / np.bincount(places)[places]).astype(np.float32)
        mean = csr_array((shares, (places, rows)), (len(self.frame.moments), len(one.moments)))
        return Source(mean @ own.samples, np.stack([mean @ part for part in own.coefficients]), own.stimulus)


def _union(parts: Iterable[Array]) -> Array:
    return np.unique(np.concatenate(list(parts)))


def _reciprocal(counts: Array) -> Array:
    return np.divide(1, counts, out=np.zeros_like(counts), where=counts > 0)

"""Time-segment matching and inter-participant correlation, on the half of a film not used to align."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ocl_cli.errors import DataError
from ocl_cli.method.voxels import common_space, common_voxels
from ocl_cli.participant import Array, Participant, Stimulus

SEGMENT = 9
"""Volumes in a segment."""

_GAP = 10  # Volumes left out between the halves, so that autocorrelation does not join them.
_FEWEST_VOLUMES = 2 * (4 * SEGMENT + _GAP)


def split_film(participants: Sequence[Participant]) -> list[Participant]:
    """Each participant with the film's first half as its shared stimulus, and the second as its samples."""
    films = [participant.shared for participant in participants if participant.shared is not None]
    if len(films) < len(participants) or not films[0].in_time:
        raise DataError("It needs a film that everybody watched; name it with --shared-task.")
    moments = reduce(np.intersect1d, [film.moments for film in films])
    if len(moments) < _FEWEST_VOLUMES:
        raise DataError(f"It needs {_FEWEST_VOLUMES} shared volumes, and there are {len(moments)}.")
    return [_split(participant, film, moments) for participant, film in zip(participants, films, strict=True)]


def match_segments(own: Array, others: Array) -> Array:
    """For each segment of `own`, the most similar one of `others`. Those that overlap it do not compete."""
    own, others = own - own.mean(axis=0), others - others.mean(axis=0)
    count = len(own) - SEGMENT + 1
    products = own @ others.T
    similarity = sum(products[step : step + count, step : step + count] for step in range(SEGMENT))
    similarity /= np.sqrt(np.convolve(np.sum(others**2, axis=1), np.ones(SEGMENT), "valid")) + 1e-12
    distance = np.abs(np.subtract.outer(np.arange(count), np.arange(count)))
    return np.where((distance > 0) & (distance < SEGMENT), -np.inf, similarity).argmax(axis=1)


def matching_chance(segments: int) -> float:
    """The share of segments that guessing would match."""
    distance = np.abs(np.subtract.outer(np.arange(segments), np.arange(segments)))
    return float(np.mean(1 / (1 + np.sum(distance >= SEGMENT, axis=1))))


def correlation(own: Array, others: Array) -> float:
    """Correlation over time, pooled over dimensions, so that no rotation of the shared space changes it."""
    own, others = own - own.mean(axis=0), others - others.mean(axis=0)
    return float(np.sum(own * others) / (np.linalg.norm(own) * np.linalg.norm(others) + 1e-12))


def voxel_correlation(participant: Participant, predicted: Array, everybody: Sequence[Participant]) -> float:
    """The mean over voxels of the correlation in time; in a common space, over those that everybody has."""
    kept = np.isin(participant.voxels, common_voxels(everybody)) if common_space(everybody) else slice(None)
    real, predicted = (
        one[:, kept] - one[:, kept].mean(axis=0) for one in (np.asarray(participant.samples), predicted)
    )
    lengths = np.linalg.norm(real, axis=0) * np.linalg.norm(predicted, axis=0)
    return float(np.mean(np.sum(real * predicted, axis=0) / (lengths + 1e-12)))


def _split(participant: Participant, film: Stimulus, moments: Array) -> Participant:
    volumes, middle = np.asarray(film.samples)[np.isin(film.moments, moments)], len(moments) // 2
    tested = volumes[middle + _GAP :]
    # As estimates the volumes have no order, so a match cannot come from their position.
    return replace(
        participant,
        samples=tested,
        runs=np.zeros(len(tested), int),
        usable=np.ones(len(tested), bool),
        kind="estimates",
        times=None,
        noise_scale=None,
        tested=None,
        shared=Stimulus(volumes[:middle], moments[:middle]),
    )

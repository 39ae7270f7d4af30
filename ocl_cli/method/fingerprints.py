"""A few bits for each run by which the same data are known again, and from which no sample can be read.

Each bit belongs to a pair of voxels, z-scored within the run. It is the sign of the sum over samples of
sin(frequency m), where m is a z-scored mixture of the two. The sum forgets the order of the samples, and
follows their noise more than their signal. A high frequency tells a copy from anything else ("fine" bits); a
low one also survives other cleaning ("coarse" bits).
"""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ocl_cli.copies import FEWEST_VOXELS, z_scores
from ocl_cli.errors import DataError
from ocl_cli.participant import Array, Participant

Fingerprint = dict[str, Any]
"""A participant's `name` and their `bits` in base64. `start` marks one whom only the encoder's start saw."""

FEWEST_SAMPLES = 4
LEAST_FINE, LEAST_COARSE = 0.5, 0.3
"""The correlations of bits that make a match. That of unrelated bits has a standard deviation of 0.044."""

# Stored fingerprints depend on the constants below. Changing one needs another key than `bits`.
PARTS, BITS = 4, 512
"""A signature has two fine parts, then two coarse ones. In each two, the voxels are found in another way."""
_FINE, _COARSE = 60.0, 2.5
_FEWEST_COARSE_VOXELS = 64
_MOST_SKEWED_VALUES = 500_000
_DRAWS = np.random.RandomState(0).random_sample((3, BITS))
"""Where on a ring the two voxels of each bit are looked for, and how they are mixed."""
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def signatures(participant: Participant) -> Array:
    """(n, PARTS, BITS) booleans: of all usable samples together, then of each run if there are several."""
    if "signatures" not in participant.derived:
        participant.derived["signatures"] = np.array(list(_signatures(participant)), bool).reshape(
            -1, PARTS, BITS
        )
    return participant.derived["signatures"]


def fingerprint(participant: Participant) -> Fingerprint:
    """The participant's signatures in the form that a model stores."""
    return {"name": participant.name, "bits": base64.b64encode(np.packbits(signatures(participant))).decode()}


def unpacked(stored: Fingerprint) -> Array:
    """The signatures in a fingerprint."""
    try:
        bits = np.unpackbits(np.frombuffer(base64.b64decode(stored["bits"], validate=True), np.uint8))
        return bits.reshape(-1, PARTS, BITS).astype(bool)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            "The fingerprints in the model's model.json are damaged. Copy the whole folder again."
        ) from error


def matches(own: Array, others: Sequence[Array]) -> list[int]:
    """Which of these people's signatures come from some of the same data as `own`."""
    if not len(own) or not len(others):
        return []
    alike = np.array([likeness(own, other).max(1, initial=0) for other in others])
    fine, coarse = alike[..., :2].max(2), alike[..., 2:].max(2)
    found = fine > LEAST_FINE
    has_coarse = (own[:, 0] != own[:, 2]).any()  # With few voxels, the fine bits stand in their place.
    if has_coarse and sum(len(other) > 0 for other in others) > 1:
        # A strong shared signal makes coarse bits agree too, but then also with other people and other runs.
        usual = np.maximum(np.sort(coarse, 0)[-2], likeness_of_runs(own))
        found |= coarse > usual + LEAST_COARSE
    return np.flatnonzero(found.any(1)).tolist()


def likeness(first: Array, second: Array) -> Array:
    """(m, n, PARTS) the correlation of the bits in each part of two sets of signatures."""
    left, right = (np.packbits(one, axis=-1).view(np.uint64) for one in (first, second))
    return 1 - 2 * np.bitwise_count(left[:, None] ^ right).sum(-1) / BITS


def likeness_of_runs(own: Array) -> float:
    """How far the coarse bits of two different runs of this participant usually agree."""
    between = likeness(own[1:], own[1:])[..., 2:].max(2)[np.triu_indices(max(len(own) - 1, 0), 1)]
    return max(float(np.median(between)), 0) if between.size else 0


def _signatures(participant: Participant) -> Iterator[Array]:
    samples, width = np.asarray(participant.samples), len(participant.voxels)
    usable, runs = np.flatnonzero(participant.usable), participant.runs[participant.usable]
    # A grid index survives another mask. A column number is all that a plain array has.
    pairs = [_pairs(keys * _GOLDEN_RATIO) for keys in (participant.voxels, np.arange(width))]
    columns, where = np.unique(pairs, return_inverse=True)
    chosen, (by_index, by_column) = samples.take(columns, 1), where.reshape(2, 2, BITS)
    for rows in [usable, *(usable[runs == run] for run in np.unique(runs) if (runs != run).any())]:
        if len(rows) < FEWEST_SAMPLES or width < FEWEST_VOXELS:
            continue
        scores = z_scores(chosen[rows])
        second = scores, by_column
        if participant.kind != "volumes" and len(rows) * width <= _MOST_SKEWED_VALUES:
            # Voxels that are found by their skewness are found in any order of the columns.
            everything = z_scores(samples[rows])
            second = everything, _pairs(3 * np.einsum("tv,tv,tv->v", *[everything] * 3) / len(rows))
        sums = [_sums(scores, by_index, fine=True), _sums(*second, fine=True)]
        sums += [_sums(scores, pairs, fine=width < _FEWEST_COARSE_VOXELS) for pairs in (by_index, by_column)]
        if (np.abs(sums) > 0.01).mean() > 0.75:  # Blank or symmetric samples have no signature.
            yield np.greater(sums, 0)


def _pairs(keys: Array) -> Array:
    """(2, BITS) the columns whose keys come next on the ring. Most stay when some voxels come or go."""
    order = np.argsort(keys % 1, kind="stable")
    return order[np.searchsorted(keys[order] % 1, _DRAWS[:2]) % len(keys)]


def _sums(scores: Array, pairs: Array, fine: bool) -> Array:
    """Coarse bits take the difference of two voxels, in which a signal common to all voxels cancels."""
    weights = (4 * _DRAWS[2] - 2).astype(np.float32) if fine else -1
    mixed = z_scores(scores.take(pairs[0], 1) + weights * scores.take(pairs[1], 1))
    return np.sin((_FINE if fine else _COARSE) * mixed).sum(0)

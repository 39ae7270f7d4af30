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
from ocl_cli.method.cache import kept
from ocl_cli.participant import Array, Participant

Fingerprint = dict[str, Any]
"""A participant's `name` and their `bits` in base64. `start` marks one whom only the encoder's start saw."""

FEWEST_SAMPLES = 4
LEAST_FINE, LEAST_COARSE = 0.5, 0.3
"""The correlations of bits that make a match. That of unrelated bits has a standard deviation of 0.044."""
_LEAST_DEVIATIONS = 4

# Stored fingerprints depend on the constants below. Changing one needs another key than `bits`.
PARTS, BITS = 4, 512
"""A signature has two fine parts, then two coarse ones. In each two, the voxels are found in another way."""
_FINE, _COARSE = 60.0, 2.5
_FEWEST_COARSE_VOXELS = 64
_MOST_SKEWED_VALUES = 500_000
_DRAWS = np.random.RandomState(0).random_sample((3, BITS))
"""Where on a ring the two voxels of each bit are looked for, and how they are mixed."""
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@kept
def signatures(participant: Participant) -> Array:
    """(n, PARTS, BITS / 64) packed bits: of all usable samples together, then of each of several runs."""
    return _words(b"".join(_signatures(participant)))


def fingerprint(participant: Participant) -> Fingerprint:
    """The participant's signatures in the form that a model stores."""
    return {"name": participant.name, "bits": base64.b64encode(signatures(participant).tobytes()).decode()}


def stored_signatures(stored: Fingerprint) -> Array:
    """The signatures in a fingerprint."""
    try:
        return _words(base64.b64decode(stored["bits"], validate=True))
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            "The fingerprints in the model's model.json are damaged. Copy the whole folder again."
        ) from error


def matches(own: Array, others: Sequence[Array], exact: bool = False) -> list[int]:
    """Which of these people's signatures come from some of `own`'s data; if `exact`, cleaned alike."""
    sizes = np.array([len(other) for other in others])
    if not len(own) or not sizes.any():
        return []
    everybody, starts = np.concatenate(others), (np.cumsum(sizes) - sizes)[sizes > 0]
    each = np.array([_likeness(one, everybody) for one in own], np.float32)
    alike = np.maximum.reduceat(each, starts, axis=1)
    fine, coarse = alike[..., :2].max(2), alike[..., 2:].max(2)
    found = fine > LEAST_FINE
    has_coarse = (own[:, 0] != own[:, 2]).any()  # With few voxels, the fine bits stand in their place.
    if has_coarse and not exact and len(starts) > 1:
        # A strong shared signal makes coarse bits agree too, but then also with other people and other runs.
        between_runs = _likeness(own[1:-1], own[2:])[:, 2:]
        usual = np.sort(coarse)[:, -2:-1].clip(max(np.median(between_runs), 0) if between_runs.size else 0)
        # Where a few components make up all voxels, the bits are far from independent, and agree by chance.
        is_unrelated = np.repeat(np.arange(len(starts)), sizes[sizes > 0]) != coarse.max(0).argmax()
        spread = np.concatenate([between_runs.ravel(), each[:, is_unrelated, 2:].ravel()]).std()
        found |= coarse > usual + max(LEAST_COARSE, _LEAST_DEVIATIONS * spread)
    return np.flatnonzero(sizes)[found.any(0)].tolist()


def _likeness(first: Array, second: Array) -> Array:
    """(n, PARTS) the correlation of the bits in each part."""
    return 1 - 2 * np.bitwise_count(first ^ second).sum(-1) / BITS


def _words(bits: bytes) -> Array:
    return np.frombuffer(bits, np.uint64).reshape(-1, PARTS, BITS // 64)


def _signatures(participant: Participant) -> Iterator[bytes]:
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
            yield np.packbits(np.greater(sums, 0)).tobytes()


def _pairs(keys: Array) -> Array:
    """(2, BITS) the columns whose keys come next on the ring. Most stay when some voxels come or go."""
    order = np.argsort(keys % 1, kind="stable")
    return order[np.searchsorted(keys[order] % 1, _DRAWS[:2]) % len(keys)]


def _sums(scores: Array, pairs: Array, fine: bool) -> Array:
    """Coarse bits take the difference of two voxels, in which a signal common to all voxels cancels."""
    weights = (4 * _DRAWS[2] - 2).astype(np.float32) if fine else -1
    mixed = z_scores(scores.take(pairs[0], 1) + weights * scores.take(pairs[1], 1))
    return np.sin((_FINE if fine else _COARSE) * mixed).sum(0)

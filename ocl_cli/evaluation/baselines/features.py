"""The baselines' inputs: standardised or whitened samples, on the voxels that a fold uses."""

from collections.abc import Callable, Sequence
from weakref import WeakValueDictionary

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ocl_cli.method.numerics.standardise import standardise, standardise_like
from ocl_cli.method.voxels import columns_of, common_space, common_voxels, rank_voxels
from ocl_cli.participant import Array, Labelled, Participant

MOST_SAMPLES, MOST_VALUES = 6000, 2**28
"""The most rows of a Gram matrix, and the most values (1 GB) in a pooled training set."""

_VARIANCE_FLOOR, _EIGENVALUE_FLOOR = 0.1, 0.5
_EXACT_RANK, _SKETCH_RANK = 2000, 512
_MOST_CACHED_BYTES = 2**29
_cached: WeakValueDictionary[int, Array] = WeakValueDictionary()


def fold_voxels(training: Sequence[Labelled], keep: int | None) -> Array | None:
    """The grid indices that ocl uses too, or None in native space."""
    participants = [one.participant for one in training]
    if common_space(participants) is None:
        return None
    return np.sort(rank_voxels(training)[:keep]) if keep else common_voxels(participants)


def on_voxels(participant: Participant, values: Array, voxels: Array) -> Array:
    """The columns of `values` at these grid indices, zero where the participant lacks one."""
    columns, places = columns_of(participant, voxels)
    source = np.full(len(voxels), -1)
    source[places] = columns
    placed = values.take(source, axis=1)
    placed[:, source < 0] = 0
    return placed


def amplitudes(participant: Participant) -> Array:
    """(T, V) the samples standardised as for ocl, but with each event's own amplitude.

    ocl evens out the noise of long and short events. That would cost a linear SVM accuracy, so the baselines
    keep the advantage, though in spatially correlated noise an amplitude gives a duration partly away.
    """
    scale = 1 if participant.noise_scale is None else participant.noise_scale[:, None].astype(np.float32)
    return _once(participant, "amplitudes", lambda: _standardised(participant) * scale)


def whitened(participant: Participant) -> Array:
    """(T, V) `whiten` on all the participant's voxels."""
    return _once(participant, "whitened", lambda: whiten(participant, np.asarray(participant.samples)))


def whiten(participant: Participant, samples: Array, alpha: float = 0.0) -> Array:
    """Partly whiten one participant's samples, without any label.

    Each run is centred, and each voxel is divided by sqrt(its variance + a tenth of the mean variance).
    With the result X = U diag(lambda)^(1/2) W', this returns

        Z = c U diag(lambda (lambda + mean(lambda) / 2)^(alpha - 1))^(1/2) W',

    where c gives the usable rows a mean square length of 1. Events are first divided by their
    `noise_scale`, so that a duration cannot name a class. Beyond 2,000 samples and voxels only 512
    components are found, and the others share one gain. `tested` samples are centred per run too, and
    then go through the map that whitens the others.

    Parameters
    ----------
    participant : Participant
        Gives the runs, the usable rows and the noise scale.
    samples : array of shape (T, V)
        The participant's samples, on any of their voxels.
    alpha : float
        From 0, which whitens most, to 1, which leaves the components as they are.

    Returns
    -------
    array of shape (T, V)
        Z. Unusable rows are zero.
    """
    weights = participant.usable.astype(np.float32)
    if participant.noise_scale is not None:
        weights /= np.maximum(participant.noise_scale, 1e-12)
    rows = samples.astype(np.float32)
    for run in np.unique(participant.runs[participant.usable]):
        inside = participant.runs == run
        rows[inside] -= weights[inside] ** 2 @ rows[inside] / np.sum(weights[inside] ** 2)
    rows *= weights[:, None]
    if participant.tested is None:
        _whiten_centred(participant, rows, rows[:0], alpha)
    else:
        fitted, tested = rows[participant.fitted_rows], rows[participant.tested]
        _whiten_centred(participant.fitted, fitted, tested, alpha)
        rows[participant.fitted_rows], rows[participant.tested] = fitted, tested
    return rows


def _whiten_centred(participant: Participant, rows: Array, further: Array, alpha: float) -> None:
    """Whiten `rows` in place, and take the `further` ones through the same map."""
    runs = np.unique(participant.runs[participant.usable])
    power = np.einsum("tv,tv->v", rows, rows, dtype=np.float64)
    if not power.any():
        return
    spread = np.sqrt(power + _VARIANCE_FLOOR * power.mean())
    rows /= spread
    further /= spread

    wide = rows if len(rows) <= rows.shape[1] else rows.T  # Either side's components give the same Z.
    if len(wide) <= _EXACT_RANK:
        eigenvalues, components = np.linalg.eigh((wide @ wide.T).astype(np.float64))
    else:
        components, singular, _ = randomized_svd(wide, _SKETCH_RANK, n_iter=2, random_state=0)
        eigenvalues = singular**2
    count, total = int(participant.usable.sum()), float(np.square(rows).sum())
    rank = max(min(count - len(runs), int(np.count_nonzero(power))), 1)
    floor = _EIGENVALUE_FLOOR * total / rank
    remainder = max(total - eigenvalues.sum(), 0) / max(rank - len(eigenvalues), 1)
    exponent = (alpha - 1) / 2
    other_gain = float(remainder + floor) ** exponent
    gains, components = (eigenvalues + floor) ** exponent - other_gain, components.astype(np.float32)
    if len(further):
        lengths = np.sqrt(np.maximum(eigenvalues, 1e-6 * floor))
        axes = rows.T @ components / lengths if wide is rows else components
        further[:] = other_gain * further + (further @ axes * gains) @ axes.T
    wide[:] = other_gain * wide + (components * gains.astype(np.float32)) @ (components.T @ wide)
    length = np.sqrt(count / np.square(rows).sum())
    rows *= length
    further *= length


def across_runs(samples: Array, runs: Array, values: Array) -> Array:
    """K @ values, where K is the samples' Gram matrix with zeros within runs. K is never formed.

    Centring and autocorrelation print the design on pairs from one run, so those would decode pure noise.
    """
    values = values.astype(samples.dtype)
    total, result = samples.T @ values, np.empty(values.shape)
    for run in np.unique(runs):
        inside = samples[runs == run]
        result[runs == run] = inside @ (total - inside.T @ values[runs == run])
    return result


def _standardised(participant: Participant) -> Array:
    scale = standardise(participant.fitted, None, "cpu").voxel_scale
    return standardise_like(participant, scale).dense().numpy()


def _once(participant: Participant, key: str, compute: Callable[[], Array]) -> Array:
    """Keep the result with the participant for all folds, while this process's cache has room."""
    if (result := participant.derived.get(key)) is None:
        result = compute()
        if result.nbytes + sum(array.nbytes for array in _cached.values()) <= _MOST_CACHED_BYTES:
            participant.derived[key] = _cached[id(result)] = result
    return result

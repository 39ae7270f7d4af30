"""From events to volumes, and from volumes to one estimate per event. Only timing is used, never a label."""

import math
from functools import cache

import numpy as np

from ocl_cli.participant import Array
from ocl_cli.signal.cleaning import Cleaner
from ocl_cli.signal.noise import noise_scale

HALF_PEAK = 0.5
_STEP, _LENGTH = 0.01, 32.0
_EIGENVALUE_FLOOR = 0.2
_ROUNDING = 1e-6


@cache
def _cumulative_hrf() -> tuple[Array, Array]:
    """The integral of SPM's response: gamma densities of shape 6 and 16, in the ratio 6 to 1."""
    times = np.arange(0, _LENGTH, _STEP)
    peak, undershoot = (times ** (shape - 1) * np.exp(-times) / math.gamma(shape) for shape in (6, 16))
    return times, np.cumsum(peak - undershoot / 6)


def event_responses(times: Array, step: float, onsets: Array, durations: Array, hrf: str) -> Array:
    """(T, E) each event's response at each volume, as a share of its own peak. NaN onsets have none."""
    responses = np.zeros((len(times), len(onsets)))
    timed = ~np.isnan(onsets)
    lags, durations = times[:, None] - onsets[timed], durations[timed]
    responses[:, timed] = _convolved(lags, durations) if hrf == "spm" else _boxcars(lags, durations, step)
    return responses


def _convolved(lags: Array, durations: Array) -> Array:
    grid, integral = _cumulative_hrf()
    durations = np.maximum(durations, _STEP)
    lengths, which = np.unique(durations, return_inverse=True)
    peaks = np.array([(integral - np.interp(grid - length, grid, integral)).max() for length in lengths])
    return (np.interp(lags, grid, integral) - np.interp(lags - durations, grid, integral)) / peaks[which]


def _boxcars(lags: Array, durations: Array, step: float) -> Array:
    """An event too brief to span a volume takes the nearest one."""
    inside = (lags > -_ROUNDING) & (lags < durations - _ROUNDING)
    distance = np.abs(lags - durations / 2)
    brief = np.flatnonzero(~inside.any(axis=0) & (distance.min(axis=0) <= step / 2 + _ROUNDING))
    inside[distance[:, brief].argmin(axis=0), brief] = True
    return inside


def assign_volumes(responses: Array, times: Array, onsets: Array, durations: Array) -> Array:
    """(T,) the event whose response is largest, if over half its peak; else -1.

    Of equal responses the nearest event wins, and then the briefest, so the file's order does not matter.
    """
    if not responses.size:
        return np.full(len(times), -1)
    largest = responses.max(axis=1, keepdims=True)
    outside = np.maximum(np.abs(times[:, None] - onsets - durations / 2) - durations / 2, 0)
    cost = np.where(responses >= largest - 1e-12, outside + _ROUNDING * durations, np.inf)
    return np.where(largest[:, 0] > HALF_PEAK, np.nan_to_num(cost, nan=np.inf).argmin(axis=1), -1)


def observed_events(responses: Array, usable: Array) -> Array:
    """(E,) True for events whose response is over half its peak in a usable volume."""
    return responses[usable].max(axis=0, initial=0) > HALF_PEAK


def mean_weights(responses: Array, usable: Array) -> Array:
    """(E, T) weights that average the usable volumes in which each response is over half its peak."""
    inside = (responses > HALF_PEAK).T & usable
    return inside / np.maximum(inside.sum(axis=1, keepdims=True), 1)


def least_squares_weights(responses: Array, usable: Array, cleaner: Cleaner | None) -> Array:
    """(E, T) weights that fit all responses at once: with a cleaner, jointly with the nuisance regressors.

    Eigenvalues of the regressors' correlation matrix are floored. That leaves a well-posed design exact,
    and bounds the noise of an estimate at about twice that of an isolated event.
    """
    observed = observed_events(responses, usable)
    design = responses[:, observed] * usable[:, None]
    norms = np.linalg.norm(design, axis=0)
    design /= norms
    if cleaner is not None:
        design = cleaner.clean(design) * usable[:, None]
    eigenvalues, vectors = np.linalg.eigh(design.T @ design)
    weights = np.zeros(responses.shape[::-1])
    weights[observed] = (
        (vectors / np.maximum(eigenvalues, _EIGENVALUE_FLOOR)) @ (design @ vectors).T / norms[:, None]
    )
    return weights


def estimate_events(
    cleaned: Array, responses: Array, cleaner: Cleaner, method: str, hrf: str
) -> tuple[Array, Array, Array]:
    """(E, V) estimates from a cleaned run, (E,) whether each was observed, and (E,) their noise scale.

    Boxcars are fitted to the cleaned data as they are, so that events which do not overlap give their means.
    """
    usable = cleaner.usable
    if method == "mean":
        weights = mean_weights(responses, usable)
    else:
        weights = least_squares_weights(responses, usable, cleaner if hrf == "spm" else None)
    estimates = weights.astype(np.float32) @ cleaned
    return estimates, observed_events(responses, usable), noise_scale(weights, cleaned, cleaner)

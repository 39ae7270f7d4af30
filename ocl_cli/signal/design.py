"""The design matrix of a run's events, and the event that each volume belongs to."""

import math
from functools import cache

import numpy as np

from ocl_cli.participant import UNKNOWN, Array, Labels, is_class

HALF_PEAK = 0.5
_STEP, _LENGTH = 0.01, 32.0
_ROUNDING = 1e-6


@cache
def _cumulative_hrf() -> tuple[Array, Array]:
    """The integral of SPM's response: gamma densities of shape 6 and 16, in the ratio 6 to 1.

    nilearn's `spm_hrf` rounds that ratio and lags by a step, so saved models would meet other samples.
    """
    times = np.arange(0, _LENGTH, _STEP)
    peak, undershoot = (times ** (shape - 1) * np.exp(-times) / math.gamma(shape) for shape in (6, 16))
    return times, np.cumsum(peak - undershoot / 6)


def design_matrix(times: Array, step: float, onsets: Array, durations: Array, hrf: str) -> Array:
    """One regressor for each event, as a share of its own peak.

    With `spm`, column e is `H(t - onset) - H(t - onset - duration)`, where H is the integral of the
    canonical haemodynamic response of SPM. With `none` it is a boxcar.

    Args:
        times: (T,) the volumes' times in seconds.
        step: the repetition time. A boxcar too brief to span a volume takes the nearest one within it.
        onsets: (E,) in seconds. NaN gives a column of zeros.
        durations: (E,) in seconds; 0 is an impulse.
        hrf: `spm` or `none`.

    Returns:
        (T, E) the design matrix.
    """
    design = np.zeros((len(times), len(onsets)))
    timed = ~np.isnan(onsets)
    lags, durations = times[:, None] - onsets[timed], durations[timed]
    design[:, timed] = _convolved(lags, durations) if hrf == "spm" else _boxcars(lags, durations, step)
    return design


def _convolved(lags: Array, durations: Array) -> Array:
    grid, integral = _cumulative_hrf()
    durations = np.maximum(durations, _STEP)
    lengths, which = np.unique(durations, return_inverse=True)
    peaks = np.array([(integral - np.interp(grid - length, grid, integral)).max() for length in lengths])
    return (np.interp(lags, grid, integral) - np.interp(lags - durations, grid, integral)) / peaks[which]


def _boxcars(lags: Array, durations: Array, step: float) -> Array:
    inside = (lags > -_ROUNDING) & (lags < durations - _ROUNDING)
    distance = np.abs(lags - durations / 2)
    brief = np.flatnonzero(~inside.any(axis=0) & (distance.min(axis=0) <= step / 2 + _ROUNDING))
    inside[distance[:, brief].argmin(axis=0), brief] = True
    return inside


def strongest_events(design: Array, times: Array, onsets: Array, durations: Array) -> Array:
    """(T, E) True for the events whose response is largest in a volume, if that is over half its peak.

    Of equal responses the nearest event is taken, and then the briefest. Several remain only in a tie.
    """
    outside = np.maximum(np.abs(times[:, None] - onsets - durations / 2) - durations / 2, 0)
    largest = (design >= design.max(axis=1, keepdims=True) - 1e-12) & (design > HALF_PEAK)
    cost = np.where(largest, outside + _ROUNDING * durations, np.inf)
    return largest & (cost <= cost.min(axis=1, keepdims=True) + 1e-12)


def simultaneous_events(onsets: Array, durations: Array) -> Array:
    """(E, E) True for events whose onsets and durations are the same to a millisecond."""
    same = np.isclose(onsets[:, None], onsets, 0, 1e-3) & np.isclose(durations[:, None], durations, 0, 1e-3)
    return same | np.eye(len(onsets), dtype=bool)


def settle_ties(tied: Array, labels: Labels) -> tuple[Array, Array]:
    """(n,) the winner among each row's (n, E) events or -1, and (n,) whether different classes tie.

    A class comes before an unknown label, and that before background, so the events' order changes no label.
    """
    rank = (1 + (labels == UNKNOWN) + 2 * is_class(labels)).astype(np.int8)
    winners, codes = (tied * rank).argmax(axis=1), np.unique(labels, return_inverse=True)[1]
    contested = (tied & is_class(labels) & (codes != codes[winners, None])).any(axis=1)
    return np.where(tied.any(axis=1), winners, -1), contested


def observed_events(design: Array, usable: Array) -> Array:
    """(E,) True for events whose response is over half its peak in a usable volume."""
    return design[usable].max(axis=0, initial=0) > HALF_PEAK

"""Single-trial estimates from a cleaned run. Only timing is used, never a label."""

import numpy as np

from ocl_cli.participant import Array
from ocl_cli.signal.cleaning import Cleaner
from ocl_cli.signal.design import HALF_PEAK, observed_events
from ocl_cli.signal.noise import noise_scale

_EIGENVALUE_FLOOR = 0.2


def least_squares_weights(design: Array, usable: Array, cleaner: Cleaner | None) -> Array:
    """The weights on volumes that fit all events at once ("least squares, all" in the field's terms).

    `W = N^-1 Q max(L, 0.2)^-1 Q' X'`, where N holds the norms of the design's columns, X is the design
    divided by them and cleaned, and `X'X = Q L Q'`. The floor leaves a well-posed design exact, and bounds
    the noise of an estimate at about twice that of an isolated event.

    Args:
        design: (T, E) the design matrix.
        usable: (T,) the volumes that are fitted.
        cleaner: the nuisance regression to fit jointly with, or None to take the data as they are.

    Returns:
        (E, T) the weights; zero for an event that no usable volume shows.
    """
    observed, weights = observed_events(design, usable), np.zeros(design.shape[::-1])
    design = design[:, observed] * usable[:, None]
    norms = np.linalg.norm(design, axis=0)
    design /= norms
    if cleaner is not None:
        design = cleaner.clean(design) * usable[:, None]
    eigenvalues, vectors = np.linalg.eigh(design.T @ design)
    inverse = vectors / np.maximum(eigenvalues, _EIGENVALUE_FLOOR)
    weights[observed] = inverse @ (design @ vectors).T / norms[:, None]
    return weights


def with_whole_responses(cleaned: Array, design: Array, cleaner: Cleaner) -> Array:
    """The cleaned run (T, V) as if its confounds had been fitted together with the events.

    Slow confounds explain a part of any response, and regressing them out spreads that part to the times
    before the event. This puts back what they took from the fitted responses.
    """
    taken = design - cleaner.clean(design.copy())
    estimates = least_squares_weights(design, cleaner.usable, cleaner).astype(np.float32) @ cleaned
    return cleaned + (taken * cleaner.usable[:, None]).astype(np.float32) @ estimates


def estimate_events(
    cleaned: Array, design: Array, cleaner: Cleaner, method: str, hrf: str
) -> tuple[Array, Array, Array]:
    """One estimate for each event, `W Y`.

    Args:
        cleaned: (T, V) the run Y, after `cleaner`.
        design: (T, E) the design matrix.
        cleaner: the run's nuisance regression.
        method: `least-squares`, or `mean` for the mean of the usable volumes over half the event's peak.
        hrf: `spm` or `none`. Boxcars are fitted to Y as it is, so events that do not overlap give means.

    Returns:
        (E, V) the estimates, (E,) whether each event was observed, and (E,) their noise scale.
    """
    usable = cleaner.usable
    if method == "mean":
        inside = (design > HALF_PEAK).T & usable
        weights = inside / np.maximum(inside.sum(axis=1, keepdims=True), 1)
    else:
        weights = least_squares_weights(design, usable, cleaner if hrf == "spm" else None)
    estimates = weights.astype(np.float32) @ cleaned
    return estimates, observed_events(design, usable), noise_scale(weights, cleaned, cleaner)

"""The prior that a held-out participant shows the classes, and rest, as often as the training ones did."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ocl_cli.participant import UNKNOWN, Array, Labelled, Labels, Participant

_INVERSE_TEMPERATURE = 3.0
_SINKHORN_PASSES = 30


def numbered(labels: Labels) -> tuple[Array, Array]:
    """The sorted states (the classes, and the background if there is any), and each label's number."""
    numbers, states = pd.factorize(labels, sort=True)  # It hashes, where NumPy would sort all the strings.
    return np.asarray(states, object), numbers


def state_shares(training: Sequence[Labelled]) -> tuple[Array, Array]:
    """The sorted states and the share of each."""
    labels = [one.labels[labelled_rows(one.participant, one.labels)] for one in training]
    states, numbers = numbered(np.concatenate(labels))
    return states, np.bincount(numbers) / len(numbers)


def labelled_rows(participant: Participant, labels: Labels | None) -> Array:
    """(T,) True for usable samples whose state is in `labels`."""
    return participant.usable & (labels is not None and labels != UNKNOWN)


def open_rows(participant: Participant, known: Labels | None) -> Array:
    """(T,) True for the samples that set scales and offsets: the fitted ones without a label, else all."""
    fitted = participant.usable & participant.fitted_rows
    unknown = fitted & ~labelled_rows(participant, known)
    return unknown if unknown.any() else fitted


def unit_spread(scores: Array, rows: Array) -> Array:
    """The scores divided by their standard deviation over these rows."""
    return scores / (scores[rows].std() + 1e-12)


def balanced_logits(scores: Array, rows: Array, shares: Array | None) -> Array:
    """Turn scores into logits under which the states have the expected shares.

    The result is 3 scores + b. Sinkhorn's passes, b <- b + log(shares / mean softmax(3 scores + b)), move
    the offsets b until the mean probabilities over `rows` match the shares. These hold over a whole
    participant, never within a run.

    Parameters
    ----------
    scores : array of shape (T, k)
        Evidence for each state, of about unit spread.
    rows : boolean array of shape (T,)
        The samples to which the prior applies: all that are usable and unlabelled, scored or not.
    shares : array of shape (k,), or None
        With None there is no prior, and b is zero.

    Returns
    -------
    array of shape (T, k)
    """
    logits = _INVERSE_TEMPERATURE * scores.astype(np.float64)
    if shares is None:
        return logits
    odds = logits[rows].T.copy()
    odds = np.exp(np.maximum(odds - odds.max(axis=0), -30))
    relative, gains = odds / (shares[:, None] * odds.shape[1]), np.ones(len(shares))
    for _ in range(_SINKHORN_PASSES):
        # The last term bounds the step of a state that no sample favours.
        gains = np.reciprocal(relative.dot(np.reciprocal(gains.dot(odds))) + 1e-6 / gains)
    return logits + np.log(gains)

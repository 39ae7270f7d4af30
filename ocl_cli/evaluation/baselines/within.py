"""Baselines that use nobody but the participant: their own decoder, and self-training."""

import numpy as np

from ocl_cli.evaluation.baselines.svm import MOST_SAMPLES, fit_svm, responses
from ocl_cli.method.preprocessing.pca import Whitened, factorise
from ocl_cli.method.preprocessing.standardise import standardise
from ocl_cli.participant import UNKNOWN, Array, Labelled, Labels, Participant, is_class

_ROUNDS = 20
_SHARPNESS = 2.0


def own_decoder(person: Labelled, scored: Array, nu: float) -> Array:
    """Predict the scored samples of each run from the participant's labels in all other runs."""
    rows = person.has_class
    samples = responses(person.participant)[rows]
    labels, runs = person.labels[rows], person.participant.runs[rows]
    kept = np.sort(np.random.default_rng(0).permutation(len(labels))[:MOST_SAMPLES])
    products, predicted = (samples @ samples[kept].T).astype(np.float64), np.empty(len(labels), object)
    for run in np.unique(runs[scored[rows]]):
        tested, taught = runs == run, runs[kept] != run
        svm = fit_svm(products[np.ix_(kept[taught], taught)], labels[kept[taught]], nu)
        predicted[tested] = svm.predict(products[np.ix_(tested, taught)])
    return predicted[scored[rows]]


def self_training(participant: Participant, known: Labels, alpha: float) -> Array:
    """(T,) classes, spread from the calibration samples through the participant's whitened similarities.

    Each round compares a sample with the class means of the other runs, under the last round's soft labels.
    """
    samples = Whitened(factorise(standardise(participant, None, "cpu")), alpha).scores.numpy()
    samples = samples / (np.linalg.norm(samples, axis=1, keepdims=True) + 1e-12)
    given = (known != UNKNOWN) & participant.usable
    states = np.unique(known[given])  # With the background, where the calibration runs have rest.
    clamped = (known[:, None] == states) & given[:, None]
    shares, similarity = clamped.astype(float), np.zeros(clamped.shape)
    open_rows = ~given & participant.usable
    for _ in range(_ROUNDS):
        for run in np.unique(participant.runs):
            inside = participant.runs == run
            weights = shares * (~inside | given)[:, None]
            similarity[inside] = samples[inside] @ (samples.T @ (weights / weights.sum(axis=0)))
        likelihood = np.exp(_SHARPNESS * similarity[open_rows] / (similarity[open_rows].std() + 1e-12))
        shares[open_rows] = (shares[open_rows] + likelihood / likelihood.sum(axis=1, keepdims=True)) / 2
    return states[np.where(is_class(states), similarity, -np.inf).argmax(axis=1)]

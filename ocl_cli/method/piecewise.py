"""Piecewise alignment: the class evidence of several regions' models, weighted and summed.

The model of all regions' voxels at once takes part like a region. It alone sees how noise is shared between
regions, and where that matters little the training participants give it little weight.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from ocl_cli.method.constants import Constants
from ocl_cli.method.encoder import Series, encode
from ocl_cli.method.model import Model
from ocl_cli.method.weighting import fit_weights
from ocl_cli.participant import Array


class CrossFitted(NamedTuple):
    """One region's evidence for training samples, each from the other training participants' model."""

    log_odds: Array
    """(N, k) The rows are the same in every region."""
    classes: Array
    """(N,) class numbers; negative for a row that served as calibration."""


def log_odds(model: Model, embedding: Array) -> Array:
    """(T, k) the centred evidence that a region's embedding gives each class."""
    chances = model.decoder.probabilities(embedding, model.setup)
    logarithms = np.log(chances + model.constants.region_floor / chances.shape[1])
    return (logarithms - logarithms.mean(axis=1, keepdims=True)).astype(np.float32)


def cross_fitted(model: Model, calibrated: bool) -> CrossFitted:
    """A fresh model's evidence as a new participant would get it, with or without calibration labels.

    Without labels nothing puts switched classes right, so here they are left switched. Otherwise a region
    that clusters well and names badly would get the most weight.
    """
    people: dict[str, list[Series]] = {}
    for name, series in model.cross_fitted:
        people.setdefault(name, []).append(series)
    evidence, classes, shown, count = [], [], [], len(model.classes)
    for first, *others in list(people.values())[: model.constants.most_calibrated if calibrated else None]:
        series = others[0] if calibrated and others else first
        if not calibrated and series.uncorrected is not None:
            series = replace(series, values=series.uncorrected)
        evidence.append(log_odds(model, encode(model.encoder, series).cpu().numpy()))
        classes.append(series.classes.cpu().numpy())
        shown.append(((first.classes >= 0) & (first.classes < count)).cpu().numpy())
    rows = np.flatnonzero(np.concatenate(shown))
    rows = np.random.default_rng(0).permutation(rows)[: model.constants.most_weighed_values // count]
    return CrossFitted(np.vstack(evidence)[rows], np.concatenate(classes)[rows])


def weigh(regions: Sequence[CrossFitted]) -> Array:
    """(R,) non-negative weights under which the summed evidence best predicts the training classes."""
    rows, constants = np.all([region.classes >= 0 for region in regions], axis=0), Constants()
    scores = [torch.as_tensor(region.log_odds[rows]) for region in regions]
    weights = fit_weights(scores, torch.as_tensor(regions[0].classes[rows]), constants.weight_prior)
    return np.maximum(weights, constants.least_region_weight)


def combine(weights: Sequence[float] | Array, evidence: Sequence[Array]) -> tuple[Array, Array]:
    """The weighted sum of the regions' `log_odds` (T, k), and the probabilities that it gives."""
    total = np.zeros(evidence[0].shape)
    for weight, own in zip(weights, evidence, strict=True):
        total += float(weight) * own
    return total, softmax(total, axis=1)

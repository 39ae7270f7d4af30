"""Tuning the encoder's adaptation on cross-fitted participants, and scoring it against the search."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from ocl_cli.method.alignment.anchor.group import Route
from ocl_cli.method.alignment.anchor.posterior import Posterior
from ocl_cli.method.alignment.evidence import Calibration
from ocl_cli.method.encoder import Adaptation, Steps
from ocl_cli.method.weighting import fit_weights


def tune_route(posteriors: Sequence[Posterior], labels: Sequence[Tensor]) -> tuple[Route, float]:
    """Weigh the evidence, then choose the adaptation's steps, both by cross-entropy.

    Parameters
    ----------
    posteriors : participants, each under the statistics of the others.
    labels : their one-hot labels (T, k), without those that the posteriors know.

    Returns
    -------
    The route, and its mean accuracy on these participants.
    """
    setup, group = posteriors[0].features.setup, posteriors[0].group
    constants, classes = setup.constants, len(setup.states.classes)
    route = Route(_weights(posteriors, labels), Steps(constants.attention_floors[0], 0.0, 1.0))
    pairs = [(route.steps.floor, 0.0), *product(constants.attention_floors, constants.adapting_strengths)]
    floors, strengths = group.proportions.new_tensor(pairs).T
    gains = floors.new_tensor(constants.final_gains)[:, None, None, None]
    losses, accuracies = [], []
    for posterior, truth in zip(posteriors, labels, strict=True):
        layers, rows = Adaptation(posterior.for_adaptation(route)), truth.any(1)
        logits = layers.evidence + layers.blurred(layers.own_evidence(floors, strengths))
        chances = layers.balance(gains * logits + layers.own.prior, constants.tuning_passes)[0]
        right = (chances * truth).sum(-1)[..., rows]
        losses.append(-(right + constants.least_chance / truth.shape[1]).log().mean(-1))
        accuracies.append(accuracy(chances, truth, classes))
    best = int(torch.stack(losses).mean(0).argmin())
    steps = Steps(*pairs[best % len(pairs)], constants.final_gains[best // len(pairs)])
    return replace(route, steps=steps), float(torch.stack(accuracies).mean(0).flatten()[best])


def own_ceiling(posteriors: Sequence[Posterior], labels: Sequence[Tensor], route: Route) -> float:
    """The accuracy of people's own patterns, given the other runs' labels, which a search must guess."""
    found = []
    for posterior, truth in zip(posteriors, labels, strict=True):
        layers, classes = (
            Adaptation(posterior.for_adaptation(route)),
            len(posterior.features.setup.states.classes),
        )
        means = truth / truth.sum(0).clamp_min(1)
        own = layers.attend(means[None], truth.new_tensor([route.steps.floor]))
        found.append(float(accuracy(layers.blurred(own), truth, classes)))
    return sum(found) / len(found)


def accuracy(scores: Tensor, truth: Tensor, classes: int) -> Tensor:
    """Of scores (..., T, k), on the rows that show one of the first `classes` states."""
    rows = truth[:, :classes].any(1)
    return (scores[..., rows, :classes].argmax(-1) == truth[rows].argmax(1)).sum(-1) / rows.sum().clamp_min(1)


def _weights(posteriors: Sequence[Posterior], labels: Sequence[Tensor]) -> dict[str, float]:
    """For each kind of evidence that can name the classes, and for the participants' own labels."""
    group, constants = posteriors[0].group, posteriors[0].features.setup.constants
    names = [name for name in posteriors[0].readouts if name in group.naming or name == Calibration.name]
    truth = torch.cat(list(labels))
    rows = truth.any(1)
    scores = [
        torch.cat([one.features.blurred(one.readouts[name].values) for one in posteriors])[rows]
        for name in names
    ]
    weights = fit_weights(scores, truth[rows].argmax(1), constants.weight_prior, group.proportions.log())
    return dict(zip(names, weights, strict=True))

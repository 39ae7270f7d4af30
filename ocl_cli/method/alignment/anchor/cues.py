"""Cues: a sample's likeness to the training participants' class patterns, in a view that they share."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ocl_cli.method.alignment.anchor.naming import contrasts
from ocl_cli.method.alignment.anchor.views import View

AMPLITUDE, COMMON_SPACE, SHARED_STIMULUS = "amplitude", "common space", "shared stimulus"
DECISIVE_TRUST = 0.75
PRIOR_TRUST = 0.5
"""Anatomy and a shared stimulus usually work, even where too few participants can prove it."""
LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Patterns:
    """Sums over participants of each state's mean features."""

    sums: Tensor
    """(k, D)"""
    products: Tensor
    """(k, k) of each participant's patterns with their own."""
    counts: Tensor
    """(k, k) how many participants have both states."""

    @classmethod
    def of(cls, view: View, labels: Tensor) -> "Patterns":
        """One participant's, given one-hot labels (T, k)."""
        means = view.transposed_times(labels / labels.sum(0).clamp_min(1)).T.contiguous()
        present = labels.any(0).float()
        return cls(means, means @ means.T, present.outer(present))

    def __add__(self, other: "Patterns") -> "Patterns":
        return Patterns(self.sums + other.sums, self.products + other.products, self.counts + other.counts)

    def without(self, other: "Patterns") -> "Patterns":
        """The others' patterns, unless there is nobody else."""
        if self.counts.max() < 2:
            return self
        return Patterns(self.sums - other.sums, self.products - other.products, self.counts - other.counts)

    def decoder(self) -> tuple[Tensor, Tensor]:
        """Weights (D, k) and offsets (k,) such that features @ weights - offsets are log-odds, up to scale.

        The weights are a Wiener estimate of a new participant's patterns. Products between different
        participants show what is shared; the rest of the mean patterns is personal, or noise.
        """
        people = self.counts.diagonal()
        means = self.sums / people.clamp_min(1)[:, None]
        total, identity = means @ means.T, torch.eye(len(means), device=means.device)
        pairs = people.outer(people) - self.counts
        shared = torch.where(
            pairs > 0, (self.sums @ self.sums.T - self.products) / pairs.clamp_min(1), total / 2
        )
        size = total.diagonal().mean().clamp_min(1e-12)
        share = (shared.diagonal().mean() / size).clamp(LEAST_SHARE, 1)
        mixing = torch.linalg.solve(total / size + 0.05 * identity, shared / size / share + 0.5 * identity)
        # Dividing by the length keeps the scale the same however many participants are summed.
        mixing /= (mixing.T @ total @ mixing).diagonal().mean().sqrt().clamp_min(1e-12)
        return means.T @ mixing, (shared @ mixing).diagonal() / 2

    def logits(self, view: View) -> Tensor:
        """(T, k) a participant's log-odds for each state, up to scale."""
        weights, offsets = self.decoder()
        return view.times(weights) - offsets


@dataclass(frozen=True)
class Cue:
    """Class patterns, with weights learned from training participants who were each left out in turn."""

    patterns: Patterns
    trust: float = 0.0
    """From 0 to 1: how clearly the cue does better than chance between participants."""
    naming_weight: float = 0.0
    """For a cluster's mean logits. Samples of one person err together, so more of them do not add up."""
    prior_weight: float = 0.0
    """For a sample's logits, while the participant's own patterns are sought."""
    weight: float = 0.0
    """For a sample's logits, beside the participant's own patterns."""


def reliability(logits: Sequence[Tensor], labels: Sequence[Tensor], least: float) -> tuple[float, float]:
    """A cue's trust and naming weight, from each left-out participant's logits and labels (T, k).

    `least` is the trust that a cue keeps when it did better than chance, but perhaps by luck.
    """
    present = torch.stack([own.any(0) for own in labels])
    pairs = (present[:, :, None] & present[:, None, :]).triu(1)
    if not pairs.any():
        return 0.0, 0.0
    # A margin is how much better two classes fit their own names than each other's.
    tables = [
        own.T @ scores / own.sum(0).clamp_min(1)[:, None] for scores, own in zip(logits, labels, strict=True)
    ]
    margins = contrasts(torch.stack(tables)) * pairs
    mean, people = float(margins[pairs].mean()), int(pairs.any((1, 2)).sum())
    if mean <= 0:
        return 0.0, 0.0
    overall = float(margins[pairs].var(correction=0)) + 0.05 * mean**2
    uncertainty = overall / (people * (pairs.shape[1] - 1))
    variance = overall
    # Two participants' margins are the same numbers, as each is compared with the other.
    if people > 2:
        deviations = (margins - margins.sum(0) / pairs.sum(0).clamp_min(1))[pairs]
        variance = float(deviations.square().mean()) * people / (people - 2) + 0.05 * mean**2
        personal = (margins.sum((1, 2)) / pairs.sum((1, 2)))[pairs.any((1, 2))]
        uncertainty = max(uncertainty, float(personal.var()) / people)
    trust = max(least, 1 - 2 * uncertainty / mean**2)
    return trust, 2 * trust * mean / variance

"""The group's class templates, and the decoder that they give."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ocl_cli.method.constants import Constants


@dataclass(frozen=True)
class ClassTemplates:
    """Sums over participants of each state's mean features."""

    sums: Tensor
    """(k, D)"""
    products: Tensor
    """(k, k) of each participant's means with their own."""
    counts: Tensor
    """(k, k) how many participants have both states."""

    @classmethod
    def of(cls, means: Tensor, labels: Tensor) -> "ClassTemplates":
        """One participant's, from their means (k, D) and one-hot labels (T, k)."""
        present, means = labels.any(0).float(), means.contiguous()
        return cls(means, means @ means.T, present.outer(present))

    def __add__(self, other: "ClassTemplates") -> "ClassTemplates":
        return ClassTemplates(
            self.sums + other.sums, self.products + other.products, self.counts + other.counts
        )

    def without(self, other: "ClassTemplates") -> "ClassTemplates":
        """The other participants' templates, unless there is nobody else."""
        if self.counts.max() < 2:
            return self
        return ClassTemplates(
            self.sums - other.sums, self.products - other.products, self.counts - other.counts
        )

    def placed(self, sums: Tensor, places: Tensor) -> "ClassTemplates":
        """With these `sums` in another feature space, and the states moved to `places` (all states, k)."""
        kept = sums.square().sum() / self.sums.square().sum().clamp_min(1e-12)
        tables = (places @ table @ places.T for table in (self.products * kept, self.counts))
        return ClassTemplates(places @ sums, *tables)

    def decoder(self, constants: Constants) -> tuple[Tensor, Tensor]:
        """A Wiener estimate of a new participant's class means, as a linear decoder.

        With M the mean templates and S the mean product of two different participants' means, which shows
        what people share, the weights are W = M' (M M' + a I)^-1 (S + b I), after scaling.

        Returns
        -------
        weights : (D, k)
        offsets : (k,)
            Such that features @ weights - offsets are log-odds, up to scale.
        """
        people = self.counts.diagonal()
        means = self.sums / people.clamp_min(1)[:, None]
        total, identity = means @ means.T, torch.eye(len(means), device=means.device)
        pairs = people.outer(people) - self.counts
        shared = torch.where(
            pairs > 0, (self.sums @ self.sums.T - self.products) / pairs.clamp_min(1), total / 2
        )
        size = total.diagonal().mean().clamp_min(1e-12)
        share = (shared.diagonal().mean() / size).clamp(constants.least_shared, 1)
        mixing = torch.linalg.solve(
            total / size + constants.template_ridge * identity,
            shared / size / share + constants.template_prior * identity,
        )
        # Unit length keeps the scale the same however many participants are summed. On noise it can vanish.
        mixing /= (mixing.T @ total @ mixing).diagonal().mean().clamp_min(1e-4 * size).sqrt()
        return means.T @ mixing, (shared @ mixing).diagonal() / 2

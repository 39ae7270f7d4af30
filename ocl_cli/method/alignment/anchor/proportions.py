"""The prior that a new participant shows the states about as often as the training participants did."""

from dataclasses import dataclass

import torch
from torch import Tensor

FIRMNESS = 0.8
"""1 would enforce the proportions. Below it, clear evidence can leave a class nearly empty."""


@dataclass(frozen=True)
class Proportions:
    """Shares that hold over a whole participant, never within a run."""

    shares: Tensor | None
    """(k,) None where nothing is assumed."""
    optional: Tensor
    """(k,) True for states that may be absent, because a calibration run lacks them."""

    def balance(self, logits: Tensor, offsets: Tensor, passes: int = 2) -> tuple[Tensor, Tensor]:
        """Sinkhorn passes: probabilities for `logits` (..., k, n), and updated `offsets` (..., k, 1)."""
        odds = (logits - logits.amax(-2, keepdim=True)).clamp_min_(-30).exp_()
        if self.shares is not None:
            wanted = self.shares[:, None] * logits.shape[-1]
            ceiling = torch.where(self.optional, 0, torch.inf)[:, None]
            for _ in range(passes):
                gains = offsets.exp()
                mass = gains * (odds @ (gains.mT @ odds).reciprocal_().mT)
                offsets = FIRMNESS * (offsets - (mass / wanted + 1e-6).log())
                offsets = torch.minimum(offsets, ceiling)
            odds *= offsets.exp()
        return odds.div_(odds.sum(-2, keepdim=True)), offsets

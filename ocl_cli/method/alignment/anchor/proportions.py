"""The prior that a new participant shows the states about as often as the training participants did."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ocl_cli.method.constants import Constants


@dataclass(frozen=True)
class Proportions:
    """Shares that hold over a whole participant, never within a run."""

    shares: Tensor | None
    """(k,) None where nothing is assumed."""
    optional: Tensor
    """(k,) True for states that may be absent, because a calibration run lacks them."""
    constants: Constants

    @property
    def log_odds(self) -> Tensor:
        """(k,) for a sample about which nothing else is known."""
        return -self.constants.absence_odds * self.optional + (
            0 if self.shares is None else self.shares.log()
        )

    def balance(self, logits: Tensor, offsets: Tensor, passes: int = 2) -> tuple[Tensor, Tensor]:
        """Move each state's offset toward its expected share, by damped Sinkhorn passes (Cuturi 2013).

        A pass sets offset = firmness * (offset - log(found share / expected share)).

        Parameters
        ----------
        logits : (..., k, n)
        offsets : (..., k, 1) to start from.

        Returns
        -------
        The probabilities (..., k, n), and the new offsets.
        """
        odds = (logits - logits.amax(-2, keepdim=True)).clamp_min_(-30).exp_()
        if self.shares is not None:
            wanted = self.shares[:, None] * logits.shape[-1]
            ceiling = torch.where(self.optional, 0, torch.inf)[:, None]
            for _ in range(passes):
                gains = offsets.exp()
                mass = gains * (odds @ (gains.mT @ odds).reciprocal_().mT)
                offsets = self.constants.firmness * (offsets - (mass / wanted + 1e-6).log())
                offsets = torch.minimum(offsets, ceiling)
            odds *= offsets.exp()
        return odds.div_(odds.sum(-2, keepdim=True)), offsets

"""The prior that a new participant shows the states about as often as the training participants did."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ocl_cli.method.constants import Constants
from ocl_cli.method.numerics.sinkhorn import as_odds, sinkhorn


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

    def balance(
        self, logits: Tensor, gains: Tensor | None = None, passes: int = 2
    ) -> tuple[Tensor, Tensor | None]:
        """Probabilities for logits (..., k, n), moved toward the shares, and the gains that do so."""
        odds = as_odds(logits, -2)
        if self.shares is not None:
            wanted, firmness = self.shares * logits.shape[-1], self.constants.firmness
            gains = sinkhorn(odds.mT, wanted, passes, gains, firmness=firmness, most=self._most)
            odds *= gains.mT
        return odds.div_(odds.sum(-2, keepdim=True)), gains

    @cached_property
    def _most(self) -> Tensor | None:
        return torch.where(self.optional, 1, torch.inf) if self.optional.any() else None

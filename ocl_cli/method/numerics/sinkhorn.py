"""Sinkhorn's passes (Cuturi 2013), which give each state an expected number of samples."""

import torch
from torch import Tensor


@torch.no_grad()
def sinkhorn(
    odds: Tensor,
    wanted: Tensor,
    passes: int,
    gains: Tensor | None = None,
    rows: Tensor | None = None,
    firmness: float = 1.0,
    most: Tensor | float | None = None,
) -> Tensor:
    """Gains (..., 1, k) by which to multiply the odds, so that the states' probabilities sum to `wanted`.

    A pass sets gain = (gain * wanted / found) ^ firmness.

    Parameters
    ----------
    odds : (..., n, k) positive, in any scale for each row.
    wanted : (..., 1, k)
    gains : to start from; by default 1.
    rows : (..., 1, n) 1 for the rows that count and 0 for the others; by default all count.
    firmness : below 1, clear evidence can leave a state nearly empty.
    most : the largest gain. With 1, states are only held back, and none is filled up.
    """
    gains = torch.ones_like(odds[..., :1, :]) if gains is None else gains
    across, counted = odds.mT, odds.new_ones(()) if rows is None else rows
    tiny = odds.new_full((), 1e-6)  # Bounds the step of a state that no sample favours.
    for _ in range(passes):
        gains = torch.addcdiv(counted / (gains @ across) @ odds / wanted, tiny, gains).pow_(-firmness)
        if most is not None:
            gains.clamp_max_(most)
    return gains


def as_odds(logits: Tensor, dim: int = -1) -> Tensor:
    """Their exponentials, with 1 for the likeliest state and none at zero."""
    return (logits - logits.detach().amax(dim, keepdim=True)).clamp_min(-30).exp()

"""A Gaussian average over time within each run."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_REACH = 4
"""In SDs."""


class Smoother:
    """Averages T rows, in any order, over their usable neighbours in time. Memory is linear in T."""

    def __init__(self, times: Tensor, runs: Tensor, usable: Tensor, seconds: float, power: int = 1) -> None:
        """`seconds` is the Gaussian's SD.

        Each row's weights sum to one or, with `power` 2, their squares do: a run's ends are then no noisier.
        """
        reach, times = _REACH * seconds + 1e-3, times.double() - times.min()
        clock = times + runs.unique(return_inverse=True)[1] * (times.max() + 3 * reach)
        ordered, order = clock.sort(stable=True)
        first, end = (torch.searchsorted(ordered, clock + side * reach) for side in (-1, 1))
        places = first[:, None] + torch.arange(int((end - first).max()), device=times.device)
        self._neighbours = order[places.clamp_max(len(order) - 1)]
        weights = ((clock[self._neighbours] - clock[:, None]) / seconds).square().mul(-0.5).exp()
        # An unusable row is filled in from its neighbours, and keeps its own value only where it has none.
        is_itself = self._neighbours == torch.arange(len(order), device=times.device)[:, None]
        weights = (weights * usable[self._neighbours] + 1e-40 * is_itself) * (places < end[:, None])
        self._weights = weights / weights.norm(power, dim=1, keepdim=True)

    def __call__(self, values: Tensor) -> Tensor:
        """The smoothed values (T, d)."""
        weights = self._weights.to(values.dtype)
        return embedding_bag(self._neighbours, values.contiguous(), mode="sum", per_sample_weights=weights)

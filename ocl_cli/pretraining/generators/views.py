"""What the generators for pretraining share."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Views(NamedTuple):
    """B views of T rows. Those of one base matrix are adjacent."""

    values: Tensor
    """(B, T, columns)."""
    runs: Tensor
    times: Tensor | None
    usable: Tensor
    labels: Tensor
    """(B, T) the class of each row."""
    class_counts: Tensor
    """(B,) the number of classes k. The label k, where it occurs, means rest."""
    timing_errors: Tensor | None = None
    """(B,) by what log-factor the encoder is misled about how long labels last; NaN if it is told nothing."""

    def take(self, views: slice) -> "Views":
        """Some of the views."""
        fields: list[Any] = [None if field is None else field[views] for field in self]
        return Views(*fields)


class Draw:
    """Random numbers on one device, from a stream that `key` alone decides."""

    def __init__(self, key: tuple[int, ...], device: torch.device | str) -> None:
        self.device = torch.device(device)
        self.host = np.random.default_rng(key)
        """For choices that decide shapes, and so must not wait for the device."""
        self._generator = torch.Generator(self.device).manual_seed(int(self.host.integers(2**63)))

    def normal(self, *shape: int) -> Tensor:
        """Standard normal."""
        return torch.randn(shape, generator=self._generator, device=self.device)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Uniform on [low, high)."""
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self._generator)

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Uniform in the logarithm."""
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def chance(self, probability: float | Tensor, *shape: int) -> Tensor:
        """True with this probability."""
        return self.uniform(0, 1, *shape) < probability

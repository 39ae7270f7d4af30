"""The second part of an OCL layer: a locality-sensitive hash of R, and the signature made from it."""

import numpy as np
import torch
from torch import Tensor, nn


class Hash:
    """`count` fixed hashes floor((a . phi + b) / w), with a standard normal and b uniform on [0, w).

    The draws follow from the seed, and those for a longer phi extend those for a shorter one. So nothing is
    stored, and one encoder serves any number of voxels.
    """

    def __init__(self, seed: tuple[int, ...], width: float, count: int = 1) -> None:
        self.seed, self.width, self.count = seed, width, count
        self._directions = self._offsets = torch.empty(0)

    def __call__(self, phi: Tensor) -> Tensor:
        """The buckets (..., count) of `phi` (..., length), as floats."""
        directions = self.directions(phi.shape[-1], phi.device)
        with torch.autocast(phi.device.type, enabled=False):
            return torch.floor(phi.detach().float() @ directions / self.width + self._offsets)

    def directions(self, length: int, device: torch.device) -> Tensor:
        """The vectors a, as the columns of a (length, count) matrix."""
        if len(self._directions) < length or self._directions.device != device:
            # NumPy promises never to change the stream of this legacy generator.
            random = np.random.RandomState(self.seed)
            self._offsets = torch.tensor(random.uniform(size=self.count), dtype=torch.float32, device=device)
            normal = random.standard_normal((length, self.count))
            self._directions = torch.tensor(normal, dtype=torch.float32, device=device)
        return self._directions[:length]


def upper_triangle(r: Tensor) -> Tensor:
    """The paper's phi: R's upper triangle, column by column. The zeros below it change no hash."""
    return r.triu().mT.flatten(-2)


def signature_network(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    """The MLP from hashes to a signature; linear at depth 1."""
    network = nn.Sequential(nn.Linear(inputs, outputs))
    for _ in range(depth - 1):
        network.extend([nn.GELU(), nn.Linear(outputs, outputs)])
    return network

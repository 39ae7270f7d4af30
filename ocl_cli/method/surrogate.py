"""Surrogate data: a Gaussian model of the encoder's input, on which `merge` refits the decoder."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ocl_cli.method.encoder import Series
from ocl_cli.method.numerics.pca import left_singular

NOISE_RANK = 32
"""Components of the covariance that are kept."""
MOST_ROWS = 600
"""Of all participants together, for the covariance."""


@dataclass(frozen=True)
class Surrogate:
    """State means, with one covariance about them."""

    means: Tensor
    """(k, d)"""
    loadings: Tensor
    """(r, d) the covariance is loadings' loadings + diag(spreads^2)."""
    spreads: Tensor
    """(d,)"""
    autocorrelation: float
    """Of the noise in neighbouring volumes."""
    step: float
    """Seconds between volumes; 0 for samples without an order."""
    block: float
    """Seconds for which a class usually lasts."""

    @classmethod
    def of(cls, series: Sequence[Series], states: int, step: float, block: float) -> "Surrogate | None":
        """Summarise labelled series; None if they differ in width."""
        if len({one.values.shape[1] for one in series}) > 1:
            return None
        sums = series[0].values.new_zeros(states, series[0].values.shape[1])
        counts = sums.new_zeros(states, 1)
        for one in series:
            membership = (one.classes == torch.arange(states, device=sums.device)[:, None]).float()
            sums, counts = sums + membership @ one.values, counts + membership.sum(1, keepdim=True)
        means, parts, lagged, energy = sums / counts.clamp_min(1), [], 0.0, 1e-12
        for one in series:
            noise = (one.values - means[one.classes])[one.classes >= 0]
            lagged, energy = (
                lagged + float((noise[1:] * noise[:-1]).sum()),
                energy + float(noise.square().sum()),
            )
            parts.append(noise[:: len(noise) * len(series) // MOST_ROWS + 1].clone())
        noise = torch.cat(parts) / sum(map(len, parts)) ** 0.5
        axes, spectrum = left_singular(noise.T)
        loadings = (axes * spectrum.sqrt()).T[:NOISE_RANK].contiguous()
        spreads = (noise.square().sum(0) - loadings.square().sum(0)).clamp_min(0).sqrt()
        return cls(means, loadings, spreads, max(lagged / energy, 0.0) if step else 0.0, step, block)

    def draw(self, rows: int, random: torch.Generator) -> Series:
        """A run of about so many rows with these statistics, labelled by state."""
        means, length = self.means.cpu(), max(round(self.block / self.step), 1) if self.step else 1
        rounds = max(rows // (len(means) * length), 2)
        labels = (
            torch.rand(rounds, len(means), generator=random).argsort(1).flatten().repeat_interleave(length)
        )
        noise = torch.randn(len(labels), len(self.loadings), generator=random) @ self.loadings.cpu()
        noise += torch.randn(noise.shape, generator=random) * self.spreads.cpu()
        for row in range(1, len(noise) if self.autocorrelation else 0):
            noise[row] = (
                self.autocorrelation * noise[row - 1] + (1 - self.autocorrelation**2) ** 0.5 * noise[row]
            )
        times = torch.arange(len(labels)) * self.step if self.step else None
        return Series(means[labels] + noise, torch.zeros_like(labels), times, labels >= 0, labels)

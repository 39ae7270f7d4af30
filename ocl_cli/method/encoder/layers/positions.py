"""The third part of an OCL layer: positions, absolute as published or relative within a run."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ocl_cli.method.encoder.series import Series


def sinusoids(length: int, width: int, window: int, device: torch.device) -> Tensor:
    """The published code (length, width): sin(t / window^(2i / width)) in column 2i, the cosine in 2i + 1."""
    rates = float(window) ** -(torch.arange(0, width, 2, device=device, dtype=torch.float64) / width)
    angles = torch.arange(length, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2).float()


def lag_phases(times: Tensor, width: int, shortest: float, longest: float) -> Tensor:
    """Complex turns (B, T, 1, width / 2) for `rotate`, with periods between these, in seconds."""
    shortest, longest = math.log10(shortest), math.log10(longest)
    periods = torch.logspace(shortest, longest, width // 2, device=times.device, dtype=torch.float64)
    angles = 2 * math.pi * times.double()[..., None, None] / periods
    return torch.complex(angles.cos().float(), angles.sin().float())


def rotate(vectors: Tensor, phases: Tensor) -> Tensor:
    """Turn pairs of channels by their row's time, so that a query's product with a key sees only the lag."""
    pairs = torch.view_as_complex(vectors.float().unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * phases).flatten(-2)


def sampling_intervals(series: Series, most: float) -> Tensor:
    """Seconds (B, T) from each row to the nearest other in its run, and at `most` so many."""
    assert series.times is not None
    steps = series.times.diff().float()
    steps = steps.masked_fill((series.runs.diff() != 0) | (steps <= 0), most)
    before, after = (pad(steps, side, value=most) for side in ((1, 0), (0, 1)))
    return torch.minimum(before, after).clamp_max(most)


class Neighbourhood:
    """Which rows may attend to which: itself and the usable rows within reach in its run.

    Rows are cut into blocks, and each block's keys are its own and the two adjacent blocks. So time and
    memory grow in step with the length. Without times there is one block, and every usable row is a key.
    """

    def __init__(self, series: Series, seconds: float, samples: int) -> None:
        self.batch, self.length = series.runs.shape
        self.local = series.times is not None
        if series.times is None:
            self.block = self.length
            self.mask = series.usable[:, None, None, :]
            return
        self.block = samples
        if not series.times.is_cuda:  # Smaller blocks give the same result; a GPU would lose time by asking.
            self.block = min(samples, math.ceil(seconds / float(sampling_intervals(series, seconds).min())))
        self.lags = self.keys(series.times)[:, None] - self.queries(series.times)[..., None]
        offsets = torch.arange(-self.block, 2 * self.block, device=series.runs.device)
        steps = offsets - offsets[self.block : 2 * self.block, None]
        near = (steps.abs() <= self.block) & (self.lags.abs() < seconds + 1e-3)
        same_run = self.keys(series.runs)[:, None] == self.queries(series.runs)[..., None]
        self.mask = (near & same_run & self.keys(series.usable)[:, None] | (steps == 0))[:, None]

    def queries(self, rows: Tensor) -> Tensor:
        """(B, T, ...) as (B x blocks, block, ...)."""
        return self._padded(rows, margin=0).reshape(-1, self.block, *rows.shape[2:])

    def keys(self, rows: Tensor) -> Tensor:
        """(B, T, ...) as (B x blocks, keys, ...)."""
        if not self.local:
            return rows
        blocks = self._padded(rows, margin=self.block).unflatten(1, (-1, self.block))
        return torch.cat([blocks[:, :-2], blocks[:, 1:-1], blocks[:, 2:]], dim=2).flatten(0, 1)

    def restore(self, blocks: Tensor) -> Tensor:
        """Undo `queries`."""
        return blocks.reshape(self.batch, -1, *blocks.shape[2:])[:, : self.length]

    def _padded(self, rows: Tensor, margin: int) -> Tensor:
        return pad(rows, (0, 0) * (rows.ndim - 2) + (margin, margin + -self.length % self.block))

"""Encoders without weights, against which the learned ones are measured."""

import torch
from torch import Tensor

from ocl_cli.method.encoder.architecture import Architecture
from ocl_cli.method.encoder.base import Encoder, encode
from ocl_cli.method.encoder.layers.positions import Neighbourhood
from ocl_cli.method.encoder.series import Series


class IdentityEncoder(Encoder):
    """The anchor alone."""

    def forward(self, series: Series) -> Tensor:
        return series.values


class SmoothingEncoder(Encoder):
    """A Gaussian average over time within each run. Samples without times stay as they are."""

    def forward(self, series: Series) -> Tensor:
        if series.times is None:
            return series.values
        width = self.architecture.smoothing_width
        assert width is not None
        around = Neighbourhood(series, seconds=4 * width, samples=min(series.runs.shape[1], 512))
        logits = -0.5 * (around.lags / width).float().square()
        # An unusable row is filled in from its neighbours, and keeps its own value only where it has none.
        logits = logits - 100 * ~around.keys(series.usable)[:, None]
        weights = logits.masked_fill(~around.mask[:, 0], -torch.inf).softmax(-1)
        return around.restore(weights @ around.keys(series.values.float()))


def smooth(series: Series, seconds: float) -> Tensor:
    """One participant's values (T, d), averaged within runs by a Gaussian of this SD."""
    encoder = SmoothingEncoder(Architecture("smoothing", 0, 1, 0, smoothing_width=seconds))
    return encode(encoder.to(series.values.device), series)

"""Encoders without weights, against which the learned ones are measured."""

import torch
from torch import Tensor

from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.series import Series


class IdentityEncoder(Encoder):
    """The anchor alone."""

    def forward(self, series: Series) -> Tensor:
        return series.values


class SmoothingEncoder(Encoder):
    """Adapts as the default does, and then pools over time with a fixed Gaussian."""

    def forward(self, series: Series) -> Tensor:
        assert self.architecture.smoothing_width is not None
        return torch.stack(
            [series[index].smoothed(self.architecture.smoothing_width) for index in range(len(series))]
        )

"""Encoders without weights, against which the learned ones are measured."""

from torch import Tensor

from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.series import Series
from ocl_cli.method.encoder.smoothing import smooth_batch


class IdentityEncoder(Encoder):
    """The anchor alone."""

    def forward(self, series: Series) -> Tensor:
        return series.values


class SmoothingEncoder(Encoder):
    """Adapts as the default does, and then pools over time with a fixed Gaussian."""

    def forward(self, series: Series) -> Tensor:
        assert self.architecture.smoothing_width is not None
        return (
            series.values if series.times is None else smooth_batch(series, self.architecture.smoothing_width)
        )

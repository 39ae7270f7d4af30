"""A Gaussian average over time within each run."""

import torch
from torch import Tensor

from ocl_cli.method.encoder.layers.positions import Neighbourhood
from ocl_cli.method.encoder.series import Series


def smooth(series: Series, seconds: float) -> Tensor:
    """One participant's values (T, d) under a Gaussian of this SD. Rows without times stay as they are."""
    if series.times is None:
        return series.values
    order = series.canonical_order()
    return smooth_batch(series[order][None], seconds)[0][order.argsort()]


def smooth_batch(series: Series, seconds: float) -> Tensor:
    """The same for a batch (B, T, d) with times, in canonical order."""
    around = Neighbourhood(series, seconds=4 * seconds, samples=min(series.runs.shape[1], 512))
    logits = -0.5 * (around.lags / seconds).float().square()
    # An unusable row is filled in from its neighbours, and keeps its own value only where it has none.
    logits = logits - 100 * ~around.keys(series.usable)[:, None]
    weights = logits.masked_fill(~around.mask[:, 0], -torch.inf).softmax(-1)
    return around.restore(weights @ around.keys(series.values.float()))

"""How much an encoder draws on earlier and later volumes."""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ocl_cli.method.encoder.base import Encoder, encode
from ocl_cli.method.encoder.layers.positions import sampling_intervals
from ocl_cli.method.encoder.layers.transformer import Attention
from ocl_cli.method.encoder.paper import PaperEncoder, PaperLayer
from ocl_cli.method.encoder.series import Series
from ocl_cli.participant import Array


def attention_by_lag(encoder: Encoder, series: Series) -> tuple[Array, Array] | None:
    """Lags in seconds, positive for later volumes, and the weight of each. None where there is no such thing.

    For the published encoder this is the mean attention over layers, heads and rows. The anchored encoder's
    heads enter with signed gates, so there it is their net effect: the filter that best explains the output.
    """
    shape = encoder.architecture
    if series.times is None or shape.kind == "none" or (shape.kind, shape.variant) == ("paper", "lstm"):
        return None
    series = series if encoder.reads_stored_order else series[series.canonical_order()]
    interval = float(sampling_intervals(series[None], shape.reach_seconds).median())
    reach = min(shape.reach_samples, len(series) - 1, int(shape.reach_seconds / interval))
    if isinstance(encoder, PaperEncoder):
        weights = _mean_attention(encoder, series, reach)
    else:
        weights = _net_filter(encoder, series, reach)
    return np.arange(-reach, reach + 1) * interval, weights.cpu().numpy()


def _net_filter(encoder: Encoder, series: Series, reach: int) -> Tensor:
    def shifted(rows: Tensor) -> Tensor:
        return pad(rows.movedim(0, -1), (reach, reach)).unfold(-1, 2 * reach + 1, 1)

    usable, mean = series.usable, series.values[series.usable].mean(0)
    present = shifted(usable) & (shifted(series.runs) == series.runs[:, None]) & usable[:, None]
    lagged = (shifted(series.values - mean) * present).flatten(0, 1).double()
    output = (encode(encoder, series) - mean).T.flatten().double()
    return torch.linalg.pinv(lagged.T @ lagged, hermitian=True) @ (lagged.T @ output)


def _mean_attention(encoder: PaperEncoder, series: Series, reach: int) -> Tensor:
    # Half precision would overflow here, and a replayed graph calls no hook.
    encoder, profiles = copy.copy(encoder), []
    encoder.accelerates = False

    def record(attention: Attention, inputs: tuple[Tensor, Tensor | None]) -> None:
        tokens, mask = inputs
        queries, keys, _ = attention.split(tokens[0])  # The first window stands for all.
        scores = torch.einsum("ihc,jhc->hij", queries, keys) * queries.shape[-1] ** -0.5
        weights = (scores if mask is None else scores.masked_fill(~mask[0], -1e30)).softmax(-1).mean(0)
        profiles.append(torch.stack([weights.diagonal(lag).mean() for lag in range(-reach, reach + 1)]))

    layers = [layer for layer in encoder.layers if isinstance(layer, PaperLayer)]
    hooks = [layer.mixer.register_forward_pre_hook(record) for layer in layers]
    try:
        encode(encoder, series)
    finally:
        for hook in hooks:
            hook.remove()
    return torch.stack(profiles).mean(0).nan_to_num().double()

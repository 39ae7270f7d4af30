"""The default encoder: OCL layers that pool the anchor's evidence over time.

It keeps two streams. *Rows* are the coordinates; a layer only ever adds a weighted sum of other rows to
them. *Tokens* decide those weights, and are made of lags and of sums over all columns. So permuting or
scaling the input's columns does the same to the output. One set of weights therefore serves any number of
classes, and no training can teach it that a position means a class.
"""

import copy
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from ocl_cli.method.encoder.architecture import Architecture
from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.layers.positions import Neighbourhood, lag_phases, rotate, sampling_intervals
from ocl_cli.method.encoder.layers.qr import orthogonalise
from ocl_cli.method.encoder.layers.signature import Hash, signature_network
from ocl_cli.method.encoder.layers.transformer import Attention, Recurrent, attend, feed_forward
from ocl_cli.method.encoder.series import Series, usable_mean
from ocl_cli.method.encoder.timing import TIMING_FEATURES, design_timing

HASHES = 8
SPECTRUM_POWERS = 3
BATCH_VALUES = 2**17
"""Rows x token width in one batch. Beyond that, batches are no quicker than single series."""


class Context(NamedTuple):
    """What every layer of one pass reads."""

    series: Series
    original: Tensor
    neighbourhood: Neighbourhood
    phases: Tensor | None


class AnchoredEncoder(Encoder):
    """Anchor coordinates (B, T, d) to embeddings of the same shape, mean and spread."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.timing = nn.Buffer(torch.zeros(TIMING_FEATURES))
        self.embedding = nn.Linear(2 + TIMING_FEATURES, architecture.token_width)
        self.layers = nn.ModuleList(
            AnchoredLayer(architecture, index) for index in range(architecture.layers)
        )

    def note_design(self, training: Sequence[Series]) -> Encoder:
        timed = [one[None] for one in training if one.times is not None]
        if not timed:
            return self
        timings = [design_timing(one, int(one.classes.max()) + 1, self.architecture).cpu() for one in timed]
        informed = copy.deepcopy(self)
        informed.timing.copy_(torch.cat(timings).mean(0))
        return informed

    def forward(self, series: Series, timing: Tensor | None = None) -> Tensor:
        """`timing` (B, 3) stands in for the training design's, for a batch of different studies."""
        values, usable = series.values.float(), series.usable
        centred = values - usable_mean(values, usable)
        scale = _spread(centred, usable)
        rows = original = centred / scale
        reach = self.architecture.reach_seconds
        around = Neighbourhood(series, reach, self.architecture.reach_samples)
        context, intervals = (
            Context(series, original, around, self._phases(series)),
            torch.ones_like(values[..., 0]),
        )
        if series.times is not None:
            intervals = sampling_intervals(series, reach)
        design = (self.timing if timing is None else timing[:, None]).expand(*usable.shape, -1)
        own = torch.stack([intervals.log(), usable.float()], dim=-1)
        tokens = self.embedding(torch.cat([own, design], dim=-1)).float()
        for layer in self.layers:
            rows, tokens = self.run_layer(layer, rows, tokens, context)
        return values + scale * (rows - original)

    def each(self, people: Sequence[Series]) -> list[Tensor]:
        """Neighbours with equally many rows share a batch."""
        found: list[Tensor] = []
        for (rows, _), alike in groupby(people, lambda one: one.values.shape):
            group, size = list(alike), max(BATCH_VALUES // (rows * self.architecture.token_width), 1)
            for at in range(0, len(group), size):
                found += self(Series.stacked(group[at : at + size])).unbind()
        return found

    def changes_nothing(self, series: Series) -> bool:
        """Whether every gate for this kind of series is shut."""
        gates = [cast(Gates, layer.gates).of(series) for layer in self.layers]
        return not torch.cat([weight.flatten() for gate in gates for weight in gate.parameters()]).any()

    def _phases(self, series: Series) -> Tensor | None:
        shape = self.architecture
        if series.times is None or shape.variant == "no-positions":
            return None
        return lag_phases(
            series.times, shape.token_width // shape.heads, shape.shortest_period, shape.longest_period
        )


class Gates(nn.Module):
    """How much of each candidate a row takes; at first none. Samples without times have their own gates."""

    def __init__(self, width: int, candidates: int) -> None:
        super().__init__()
        self.timed, self.untimed = nn.Linear(width, candidates), nn.Linear(width, candidates)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def of(self, series: Series) -> nn.Linear:
        """The map from tokens to gates for this kind of series."""
        return self.untimed if series.times is None else self.timed


class AnchoredLayer(nn.Module):
    """QR and signature, attention by lag and likeness, then a gated step toward what was attended to."""

    def __init__(self, architecture: Architecture, index: int) -> None:
        super().__init__()
        width, heads = architecture.token_width, architecture.heads
        self.variant, self.heads, self.ridge = architecture.variant, heads, architecture.whitening_ridge
        self.hash = Hash((architecture.seed, index), architecture.hash_width, HASHES)
        if self.variant != "no-qr":
            summary = SPECTRUM_POWERS if self.variant == "no-hash" else HASHES
            self.signature = signature_network(summary, width, architecture.signature_depth)
        self.attention = Attention(width, heads)
        # Equal queries and keys, once rotated, match best at lag zero: heads begin as smoothers.
        with torch.no_grad():
            sharpness = torch.linspace(0.5, 2.0, heads).repeat_interleave(width // heads)
            self.attention.inward.bias[: 2 * width] = sharpness.repeat(2)
        self.recurrent = Recurrent(width) if self.variant == "lstm" else None
        self.likeness = nn.Linear(width, heads)
        candidates = heads + 2
        self.geometry = nn.Linear(candidates**2 + candidates + 1, width)
        self.statistics, self.summary = nn.Linear(width, width), nn.Linear(width, width)
        self.feed_forward = feed_forward(width, expansion=2)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.gates = Gates(width, candidates)

    def forward(self, rows: Tensor, tokens: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        usable = context.series.usable
        whitened, signature = self._factor(rows.detach(), usable)
        tokens = tokens + signature
        mixed, mixtures = self._attend(rows, whitened, self.norms[0](tokens), context)
        candidates = torch.cat([rows[:, :, None], context.original[:, :, None], mixtures], dim=2)
        products = (candidates @ candidates.mT).flatten(-2)
        # Cubes tell evidence for one class from evidence against one.
        sums = torch.cat([products, candidates.pow(3).sum(-1), _squared_length(whitened)], dim=-1)
        tokens = tokens + mixed + self.geometry(_asinh(4 * sums))
        # Averages over the whole series tell how strong and how lasting its signal is.
        normed = self.norms[1](tokens)
        summary = self.summary(usable_mean(relu(self.statistics(normed)).float(), usable))
        tokens = tokens + summary + self.feed_forward(normed + summary)
        gates = self.gates.of(context.series)(self.norms[2](tokens)).float()
        rows = rows + (gates[..., None] * candidates).sum(2)
        return rows / _spread(rows, usable), tokens

    def _factor(self, rows: Tensor, usable: Tensor) -> tuple[Tensor, Tensor | float]:
        """Q with rows of unit mean square, and the signature (B, 1, width) of R."""
        if self.variant == "no-qr":
            return rows, 0.0
        q, r = orthogonalise(rows, usable, rows.shape[-1], self.ridge)
        phi = _spectrum(r)
        summary = phi if self.variant == "no-hash" else torch.tanh(self.hash(phi) / 4)
        return q / _spread(q, usable), self.signature(summary)[:, None]

    def _attend(
        self, rows: Tensor, whitened: Tensor, tokens: Tensor, context: Context
    ) -> tuple[Tensor, Tensor]:
        """What each token gathers (B, T, width), and each head's mixture of rows (B, T, heads, d)."""
        recurrent, series, around = self.recurrent, context.series, context.neighbourhood
        # With the LSTM, attention is left with fixed kernels over the lag, for the rows alone.
        asking = tokens if recurrent is None else torch.zeros_like(tokens)
        queries, keys, values = self.attention.split(asking)
        channels = values.shape[-1]
        if context.phases is not None:
            queries, keys = rotate(queries, context.phases), rotate(keys, context.phases)
        head = torch.arange(self.heads, device=rows.device)[:, None]
        directions = torch.where(head % 4 < 3, _softly_unit(rows), _softly_unit(whitened))
        sources = torch.where(head % 2 == 0, context.original[:, :, None], rows[:, :, None])
        weight = 4 * self.likeness(asking)[..., None] if recurrent is None else 0
        gathered = attend(
            around.queries(torch.cat([queries * channels**-0.5, weight * directions], dim=-1)),
            around.keys(torch.cat([keys, directions], dim=-1)),
            around.keys(torch.cat([values, sources], dim=-1)),
            around.mask,
            scale=1.0,
        )
        heads, mixtures = around.restore(gathered).split([channels, rows.shape[-1]], dim=-1)
        if recurrent is None:
            return self.attention.merge(heads), mixtures
        alone = torch.arange(rows.shape[1], device=rows.device).expand_as(series.runs)
        return recurrent(tokens, alone if series.times is None else series.runs, series.usable), mixtures


def _spectrum(r: Tensor) -> Tensor:
    """Renyi entropies of R's squared singular values: all that is left of R after any rotation or scaling."""
    share = r.double() @ r.double().mT
    share = share / _trace(share).clamp_min(1e-30)[..., None, None]
    entropies = []
    for order in (2, 4, 8):
        share = share @ share
        entropies.append(_trace(share).clamp_min(1e-30).log() / (1 - order))
    return torch.stack(entropies, dim=-1).float()


def _asinh(values: Tensor) -> Tensor:
    """Several times as quick as torch's on a CPU."""
    sign = torch.ones_like(values).copysign(values.detach())
    return sign * torch.addcmul(torch.hypot(values, sign), sign, values).log()


def _trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1).sum(-1)


def _squared_length(rows: Tensor) -> Tensor:
    return rows.square().sum(-1, keepdim=True)


def _spread(rows: Tensor, usable: Tensor) -> Tensor:
    """The root mean square length (B, 1, 1) of the usable rows; 1 if they are all zero."""
    mean_square = usable_mean(_squared_length(rows), usable)
    return mean_square.masked_fill(mean_square < 1e-30, 1.0).sqrt()


def _softly_unit(rows: Tensor) -> Tensor:
    """Directions (B, T, 1, d). Short rows, whose direction is mostly noise, stay short."""
    return (rows * (_squared_length(rows) + 0.25).rsqrt())[:, :, None]

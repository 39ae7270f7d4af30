"""The encoder as published. docs/paper.md lists what was chosen where the paper is silent."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ocl_cli.errors import DataError
from ocl_cli.method.encoder.architecture import Architecture
from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.graphs import Replayer
from ocl_cli.method.encoder.layers.positions import sinusoids
from ocl_cli.method.encoder.layers.qr import orthogonalise
from ocl_cli.method.encoder.layers.signature import Hash, signature_network, upper_triangle
from ocl_cli.method.encoder.layers.transformer import Attention, Recurrent, feed_forward
from ocl_cli.method.encoder.series import Series
from ocl_cli.settings import remedies

WIDE = 128
"""From this d on, inference on a GPU runs the Transformer in half precision, and as a CUDA graph."""


class PaperEncoder(Encoder):
    """Voxels (B, T, V) to embeddings (B, T, d), for any V of at least d.

    Two repairs change what the layers are given. After an aligner they read its probabilities, filled up to
    d columns with zeros. With rolled positions a series starts at a random volume and wraps around, so that
    a position says which volumes are near, and nothing of the place in the design.
    """

    keeps_columns = False

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.layers = nn.ModuleList(PaperLayer(architecture, index) for index in range(architecture.layers))
        self._replayer = Replayer(capacity=2)
        self.accelerates = True
        """Whether a wide network uses half precision and a CUDA graph for inference."""
        self.reads_stored_order = architecture.positions == "absolute"

    def output_names(self, inputs: Sequence[str]) -> Sequence[str]:
        return inputs and [f"dimension_{index + 1:02d}" for index in range(self.architecture.dimensions)]

    def check_input(self, columns: int, training_samples: int | None = None) -> None:
        kept = self.architecture.dimensions
        shortfalls = {
            "the data have {} voxels": columns,
            "a participant has only {} usable samples": training_samples,
        }
        for cause, count in shortfalls.items():
            if count is not None and count < kept and not self.architecture.aligned:
                raise DataError(
                    f"The published encoder keeps {kept} dimensions, but {cause.format(count)}.\n"
                    + remedies.FEWER_DIMENSIONS.format(count)
                )

    def check_states(self, count: int) -> None:
        if self.architecture.aligned and count > (kept := self.architecture.dimensions):
            raise DataError(
                f"The published encoder keeps {kept} dimensions, but the aligner gives {count}.\n"
                + remedies.MORE_DIMENSIONS.format(count)
            )

    def forward(self, series: Series) -> Tensor:
        shape, rows = self.architecture, series.values.float()
        if shape.aligned:
            self.check_states(rows.shape[-1])
            rows = pad(rows.softmax(-1), (0, shape.dimensions - rows.shape[-1]))
        if self.reads_stored_order:
            return self._layers(rows, series.usable, ordered=True)
        shift = 0 if series.times is None else series.seed % rows.shape[1]
        rolled = self._layers(rows.roll(shift, 1), series.usable.roll(shift, 1), series.times is not None)
        return rolled.roll(-shift, 1)

    def _layers(self, rows: Tensor, usable: Tensor, ordered: bool) -> Tensor:
        shape, context = self.architecture, self._context(usable, ordered)
        rows = self.run_layer(self.layers[0], rows, *context)
        wide = self.accelerates and shape.dimensions >= WIDE and shape.variant != "lstm"
        if not (wide and rows.is_cuda) or torch.is_grad_enabled():
            return self._later_layers(rows, *context)
        # Filled up to whole windows, participants of different lengths share one graph.
        missing = -usable.shape[1] % shape.window
        inputs = pad(rows, (0, 0, 0, missing)), *self._context(pad(usable, (0, missing)), ordered)
        return self._replayer(self._later_layers_in_half, *inputs)[:, : usable.shape[1]]

    def _context(self, usable: Tensor, ordered: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        """What a layer takes besides its rows: `usable`, one window's sinusoids, and the attention mask."""
        shape = self.architecture
        # Masked rows change nothing, so a series that is shorter than the window needs no padding.
        window = min(shape.window, usable.shape[1])
        positions = sinusoids(window, shape.token_width, shape.window, usable.device) * ordered
        present = _windows(usable, window)
        present = present | ~present.any(-1, keepdim=True)  # Some kernels give NaN if no key is left.
        return usable, positions, None if present.all() else present[:, None, None, :]

    def _later_layers(self, rows: Tensor, *context: Tensor | None) -> Tensor:
        for layer in list(self.layers)[1:]:
            rows = self.run_layer(layer, rows, *context)
        return rows

    def _later_layers_in_half(self, rows: Tensor, *context: Tensor | None) -> Tensor:
        # Normalised tokens need no range, and float16 is eight times as precise as bfloat16.
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            return self._later_layers(rows, *context)

    def _apply(self, *arguments: Any, **named: Any) -> Self:
        """Moving the weights leaves a recording pointing at their old place."""
        self._replayer.clear()
        return super()._apply(*arguments, **named)


class PaperLayer(nn.Module):
    """QR and hash over the whole series, then a Transformer block within each window."""

    def __init__(self, architecture: Architecture, index: int) -> None:
        super().__init__()
        d, width = architecture.dimensions, architecture.token_width
        self.dimensions, self.variant = d, architecture.variant
        self.q_gain = architecture.q_gain
        if self.variant == "no-qr":
            self.projection = Hash((architecture.seed, index), architecture.hash_width, count=d)
        elif self.variant == "no-hash":
            self.signature = signature_network(d * d, d, architecture.signature_depth)
        else:
            self.hash = Hash((architecture.seed, index), architecture.hash_width)
            self.signature = signature_network(1, d, architecture.signature_depth)
        self.mixer = Recurrent(width) if self.variant == "lstm" else Attention(width, architecture.heads)
        self.feed_forward = feed_forward(width, expansion=4)
        self.input_norm, self.mixer_norm, self.output_norm = (nn.LayerNorm(width) for _ in range(3))
        self.output = nn.Linear(width, d)

    def forward(self, rows: Tensor, usable: Tensor, positions: Tensor, mask: Tensor | None) -> Tensor:
        tokens = _windows(self._tokens(rows, usable), len(positions))
        if self.variant != "no-positions":
            tokens = tokens + positions
        tokens = self.input_norm(tokens)
        if self.variant == "lstm":
            present = _windows(usable, len(positions))
            mixed = self.mixer(tokens, torch.zeros_like(present, dtype=torch.long), present)
        else:
            mixed = self.mixer(tokens, mask)
        tokens = self.mixer_norm(tokens + mixed)
        tokens = self.output_norm(tokens + self.feed_forward(tokens))
        # The next QR magnifies rounding errors, so its input stays in single precision.
        with torch.autocast(rows.device.type, enabled=False):
            return self.output(tokens.float()).reshape(len(rows), -1, self.dimensions)[:, : rows.shape[1]]

    def _tokens(self, rows: Tensor, usable: Tensor) -> Tensor:
        """Each row of Q, joined to the signature: (B, T, 2d)."""
        d, columns = self.dimensions, rows.shape[-1]
        if self.variant == "no-qr":
            if columns > d:
                rows = rows @ self.projection.directions(columns, rows.device) / columns**0.5
            return pad(rows.float(), (0, d))
        q, r = orthogonalise(rows, usable, d)
        if self.variant == "no-hash":
            phi = upper_triangle(r[..., :d])
            summary = phi / phi.norm(dim=-1, keepdim=True).clamp_min(1e-12)
        else:
            # Buckets run into the thousands. A constant factor keeps the map linear, and Adam's steps small.
            summary = self.hash(upper_triangle(r)) * self.hash.width / (d * columns) ** 0.5
        # Q's entries shrink with the root of the length, and would drown in the sinusoids.
        gain = self.q_gain or usable.sum(-1)[:, None, None].sqrt()
        return torch.cat([gain * q, self.signature(summary).float()[:, None].expand_as(q)], dim=-1)


def _windows(rows: Tensor, window: int) -> Tensor:
    """(B, T, ...) as (B x windows, window, ...), the last window filled up with zeros."""
    padding = (0, 0) * (rows.ndim - 2) + (0, -rows.shape[1] % window)
    return pad(rows, padding).reshape(-1, window, *rows.shape[2:])

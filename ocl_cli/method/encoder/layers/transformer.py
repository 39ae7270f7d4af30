"""The fourth part of an OCL layer: attention and a feed-forward network, or the ablation's LSTM."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention


class Attention(nn.Module):
    """Multi-head attention, in steps, so that a caller can add to queries, keys and values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.inward = nn.Linear(width, 3 * width)
        self.outward = nn.Linear(width, width)

    def split(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values, each (B, T, heads, width / heads)."""
        return self.inward(tokens).unflatten(-1, (3, self.heads, -1)).unbind(-3)

    def merge(self, heads: Tensor) -> Tensor:
        """The heads' results as one token for each row."""
        return self.outward(heads.flatten(-2))

    def forward(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        queries, keys, values = self.split(tokens)
        return self.merge(attend(queries, keys, values, mask, scale=queries.shape[-1] ** -0.5))


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Fused attention on (B, T, heads, channels), which never holds the T x T weights."""
    channels = values.shape[-1]
    parts = [queries, keys, values]
    if values.is_cuda and channels % 8:  # The fused CUDA kernels take multiples of 8 only.
        parts = [pad(part, (0, -channels % 8)) for part in parts]
    queries, keys, values = (part.transpose(1, 2) for part in parts)
    mixed = scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    return mixed.transpose(1, 2)[..., :channels]


def feed_forward(width: int, expansion: int) -> nn.Sequential:
    """The network that a Transformer applies to each token."""
    hidden = expansion * width
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))


class Recurrent(nn.Module):
    """A bidirectional LSTM over each segment's usable rows. The other rows get zeros."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width // 2, batch_first=True, bidirectional=True)

    def forward(self, tokens: Tensor, segments: Tensor, usable: Tensor) -> Tensor:
        """`tokens` is (B, T, width); adjacent rows with equal `segments` (B, T) form a sequence."""
        output = torch.zeros_like(tokens, dtype=torch.float32).flatten(0, 1)
        places = usable.flatten().nonzero().flatten()
        sequence = pad(segments.diff() != 0, (1, 0), value=True).flatten().cumsum(0)[places]
        lengths = sequence.bincount()[sequence]
        with torch.autocast(tokens.device.type, enabled=False):
            self.lstm.flatten_parameters()
            # On a CPU, one batch for each length is several times faster than a packed sequence.
            for length in lengths.unique().tolist():
                rows = places[lengths == length].view(-1, length)
                output = output.index_put((rows,), self.lstm(tokens.flatten(0, 1)[rows].float())[0])
        return output.view_as(tokens)

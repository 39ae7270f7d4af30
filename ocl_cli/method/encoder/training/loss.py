"""The contrastive loss, and the cross-entropies that the default encoder adds to it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize
from torch.utils.checkpoint import checkpoint

from ocl_cli.method.encoder.series import NO_LABEL, usable_mean
from ocl_cli.settings.network import NetworkSettings

BLOCK_ROWS = 2048
"""Longer series are summed in blocks of this many rows, so that no T x T matrix is held."""
CONTRAST_WEIGHT = 0.1
"""The contrastive loss's weight beside the naming loss."""
REST_WEIGHT = 0.25
"""The weight of telling classes from rest, beside telling them apart."""
CONTRAST_ROWS = 96
"""Of each participant's log-odds. The cost grows with the square."""
_EXCLUDED = -1e30


class Embedded(NamedTuple):
    """Embeddings (..., T, d) with their class indices (..., T)."""

    vectors: Tensor
    classes: Tensor

    def unit(self) -> "Embedded":
        """With vectors of unit length."""
        return Embedded(normalize(self.vectors, dim=-1), self.classes)


def contrastive_loss(
    own: Embedded, settings: NetworkSettings, others: Embedded | None = None, events: Tensor | None = None
) -> Tensor:
    """The published loss, averaged over any batch axis. With s_ij = z_i . z_j / tau:

        - mean_i log( sum_{j != i, y_j = y_i} exp(s_ij) / sum_k exp(s_ik) )
        + lambda mean_ij [y_j != y_i] log(1 + exp(s_ij - mu))

    Unlabelled rows take no part, and the first mean skips rows that are alone in their class. j and k also
    run over `others`, from other participants, if those are given. Without those, `events` (..., T) may
    number the rows' events; two rows of one event are then no pair.
    """
    keys = own if others is None else join([own, others])
    starts = range(0, max(own.classes.shape[-1], 1), BLOCK_ROWS)
    if len(starts) > 1 and own.vectors.requires_grad:
        blocks = [
            checkpoint(_block_sums, own, keys, at, settings, events, use_reentrant=False) for at in starts
        ]
    else:
        blocks = [_block_sums(own, keys, at, settings, events) for at in starts]
    attraction, anchors, repulsion, pairs = torch.stack(blocks).sum(0)
    return (
        attraction / anchors.clamp_min(1) + settings.negative_weight * repulsion / pairs.clamp_min(1)
    ).mean()


def join(parts: list[Embedded]) -> Embedded:
    """All the parts' rows, one after another."""
    vectors, classes = zip(*parts, strict=True)
    return Embedded(torch.cat(vectors, dim=-2), torch.cat(classes, dim=-1))


def _block_sums(
    own: Embedded, keys: Embedded, start: int, settings: NetworkSettings, events: Tensor | None
) -> Tensor:
    """Both terms' sums and counts (4, ...) over one block of rows i."""
    rows = slice(start, start + BLOCK_ROWS)
    scores = (own.vectors[..., rows, :] / settings.temperature) @ keys.vectors.mT
    # The masks are made of floats, for converting those of booleans would take longer than all the rest.
    left, right = own.classes[..., rows, None].float(), keys.classes[..., None, :].float()
    pairs = (left != NO_LABEL).float() * (right != NO_LABEL).float()
    if events is not None:
        apart = events[..., rows, None] != events[..., None, :]
        apart.diagonal(start, -2, -1).fill_(True)
        pairs *= apart
    negative = (left - right).abs_().clamp_max_(1).mul_(pairs)
    positive = pairs - negative
    positive.diagonal(start, -2, -1).fill_(0)
    counts = pairs.sum((-2, -1))
    if not positive.shape[-1]:
        return counts.expand(4, *counts.shape) + scores.sum()
    # The log of the two sums' ratio is that of any one positive's two shares. log_softmax is the quickest.
    anchors, chosen = positive.max(-1, keepdim=True)
    everything, alike = (
        torch.add(scores, 1 - kept, alpha=_EXCLUDED).log_softmax(-1).gather(-1, chosen)
        for kept in (pairs, positive)
    )
    attraction = ((alike - everything) * anchors).sum((-2, -1))
    repulsion = -(logsigmoid(settings.margin - scores) * negative).sum((-2, -1))
    return torch.stack([attraction, anchors.sum((-2, -1)), repulsion, counts])


def contrast_of_log_odds(
    own: Tensor, steady: Tensor, labels: Tensor, partners: Tensor, settings: NetworkSettings
) -> Tensor:
    """The published loss on the roots of the probabilities, which are unit vectors.

    `own` and `steady` (B, T, k) come from the online and the target network. A participant's further
    positives and negatives are the `steady` rows of the one whom `partners` (B,) names.
    """
    rows = torch.randperm(labels.shape[1], generator=torch.Generator().manual_seed(0))[:CONTRAST_ROWS]
    ours, theirs = ((part[:, rows].softmax(-1) + 1e-6).sqrt() for part in (own, steady[partners]))
    return contrastive_loss(
        Embedded(ours, labels[:, rows]), settings, Embedded(theirs, labels[partners][:, rows])
    )


def tempered_cross_entropy(log_odds: Tensor, labels: Tensor, groups: Tensor, floor: float) -> Tensor:
    """(B,) for log-odds (B, T, k), at the temperature that best suits each of the `groups` (B,).

    So the layers cannot gain by merely being surer. Rows with a negative label (B, T) do not count.
    The `floor` is added to the right state's probability, so that a few gross errors do not decide: the
    higher it is, the nearer the loss comes to counting errors.
    """
    shown, chosen = labels >= 0, labels.clamp_min(0)[..., None]

    def at(scales: Tensor) -> Tensor:
        chances = (log_odds * scales).softmax(-1)
        right = chances.gather(-1, chosen.expand(*chances.shape[:-1], 1))
        return usable_mean(-(right + floor).log(), shown)[..., 0, 0]

    scales = torch.logspace(-2, 2, 7, base=2, device=log_odds.device)
    with torch.no_grad():
        best = scales[(at(scales[:, None, None, None]) @ (groups[:, None] == groups).float()).argmin(0)]
    return at(best[:, None, None])


def naming_loss(vectors: Tensor, labels: Tensor, class_counts: Tensor) -> Tensor:
    """Cross-entropy with column c as the logit of label c, which keeps each column its class's evidence.

    The main term tells the classes apart, as decoding will; a smaller one tells them from rest. The scale of
    an embedding carries no meaning, so each view is taken at the scale that suits it best.
    """
    counts = class_counts[:, None]
    logits = vectors / vectors.square().sum(-1, keepdim=True).mean(-2, keepdim=True).clamp_min(1e-12).sqrt()
    column = torch.arange(vectors.shape[-1], device=vectors.device)
    classes = _cross_entropy(logits, labels, labels < counts, column < counts)
    return classes + REST_WEIGHT * _cross_entropy(logits, labels, labels <= counts, column <= counts)


def _cross_entropy(logits: Tensor, labels: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    def at(scales: Tensor) -> Tensor:
        scaled = (logits * scales).masked_fill(~columns[:, None], -1e9)
        chosen = labels[..., None].expand(*scaled.shape[:-1], 1)
        return usable_mean(-scaled.log_softmax(-1).gather(-1, chosen), rows)

    scales = torch.logspace(-0.5, 4.5, 11, base=2, device=logits.device)
    with torch.no_grad():
        best = scales[at(scales[:, None, None, None]).argmin(0)]
    return at(best).mean()

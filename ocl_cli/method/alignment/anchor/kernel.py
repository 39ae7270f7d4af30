"""A participant's similarities between samples of different runs.

Pairs from one run are never used: centring and detrending print the same pattern on everybody's, so with a
shared stimulus order they would decode pure noise.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, one_hot

from ocl_cli.method.cache import kept
from ocl_cli.method.timing import repetition_time
from ocl_cli.participant import Array, Participant

DENSE_BINS = 1500
"""Up to this many bins the masked kernel is kept as a matrix; beyond, it is applied through run sums."""


class Bins:
    """A participant's n bins, by run and time. Each is one usable sample, or a few neighbouring volumes."""

    def __init__(self, participant: Participant, seconds: float, device: torch.device) -> None:
        bins, runs = _numbered(participant, seconds)
        self.usable = torch.tensor(participant.usable, device=device)
        self.of_samples = torch.as_tensor(bins, device=device)
        """(T,) meaningless for unusable samples."""
        self.runs = torch.as_tensor(runs, device=device)
        self.membership = one_hot(self.runs).float()
        """(n, R) one-hot runs."""
        sizes = np.bincount(runs)
        self.by_run = [slice(end - size, end) for size, end in zip(sizes, sizes.cumsum(), strict=True)]
        self.pairs = float(len(runs) ** 2 - sizes @ sizes)
        """Of bins from different runs."""
        members = np.flatnonzero(participant.usable)
        counts = np.bincount(bins[members])
        self._members = torch.as_tensor(members[np.argsort(bins[members], kind="stable")], device=device)
        self._starts = torch.as_tensor(counts.cumsum() - counts, device=device)
        self._sizes = torch.as_tensor(counts[:, None], dtype=torch.float32, device=device)

    def pool(self, values: Tensor) -> Tensor:
        """The mean (n, d) of `values` (T, d) over each bin."""
        return embedding_bag(self._members, values.contiguous(), self._starts, mode="sum") / self._sizes


@kept
def bins_of(participant: Participant, seconds: float, device: torch.device) -> Bins:
    """The participant's bins, in which volumes are pooled over so many seconds."""
    return Bins(participant, seconds, device)


class CrossRunKernel:
    """K (n, n) between `Bins`, with unit mean square over the pairs from different runs."""

    def __init__(
        self, scores: Tensor, participant: Participant, bin_seconds: float, unit_rows: bool = True
    ) -> None:
        """`scores` (T, r) are the whitened samples. With `unit_rows`, a bin's length does not count."""
        self._layout = layout = bins_of(participant, bin_seconds, scores.device)
        self.bins, self.runs, self.membership = layout.of_samples, layout.runs, layout.membership
        self.pairs, self.pool, self._by_run = layout.pairs, layout.pool, layout.by_run
        rows = self.pool(scores)
        lengths = rows.norm(dim=1, keepdim=True)
        inverse = torch.where(lengths > 1e-3 * lengths.mean(), 1 / lengths if unit_rows else 1.0, 0.0)
        rows *= inverse
        self._dense = rows @ rows.T if len(self) <= DENSE_BINS else None
        if self._dense is None:
            scatter, parts = rows.T @ rows, (rows[bins] for bins in self._by_run)
            self._energy = torch.cat([(own @ (scatter - own.T @ own) * own).sum(1) for own in parts])
        else:
            for bins in self._by_run:
                self._dense[bins, bins] = 0
            self._energy = self._dense.square().sum(1)
        scale = max(float(self._energy.sum()) / max(self.pairs, 1), 1e-12) ** -0.25
        self.rows, self._scales = scale * rows, scale * inverse
        if self._dense is not None:
            self._dense *= scale**2

    @property
    def sample_scale(self) -> Tensor:
        """(T, 1) scales the samples' scores so that a bin's row is the mean of its samples' rows."""
        return self._scales[self.bins] * self._layout.usable[:, None]

    @property
    def ranks(self) -> Tensor:
        """(n,) an order of the bins that depends on neither row nor voxel order."""
        return self._energy.argsort(stable=True).argsort()

    def __len__(self) -> int:
        return len(self.runs)

    def rmatmat(self, labels: Tensor) -> Tensor:
        """labels (..., k, n) @ K."""
        if self._dense is not None:
            return labels @ self._dense
        everything, product = labels @ self.rows, torch.empty_like(labels)
        for bins in self._by_run:
            product[..., bins] = (everything - labels[..., bins] @ self.rows[bins]) @ self.rows[bins].T
        return product

    def run_sums(self, labels: Tensor) -> Tensor:
        """(R, k, r) each run's sum of rows under labels (k, n)."""
        return torch.stack([labels[:, bins] @ self.rows[bins] for bins in self._by_run])

    def pair_counts(self, labels: Tensor) -> Tensor:
        """(..., k, k) how many pairs from different runs each pair of states has."""
        per_run = labels @ self.membership
        return (per_run.sum(-1, keepdim=True) - per_run) @ per_run.mT


@kept
def run_count(participant: Participant) -> int:
    """How many runs have the two usable samples that survive centring."""
    return int((np.unique(participant.runs[participant.usable], return_counts=True)[1] > 1).sum())


def _numbered(participant: Participant, bin_seconds: float) -> tuple[Array, Array]:
    """Each sample's bin (T,) and each bin's run (n,), numbered by run and time."""
    runs = np.unique(participant.runs, return_inverse=True)[1]
    slots = np.arange(len(participant))
    if participant.times is not None:
        step = repetition_time(participant)
        volumes = np.rint((participant.times - participant.times.min()) / step).astype(int)
        slots = volumes // max(1, round(bin_seconds / step))
    keys = runs * (slots.max() + 1) + slots
    occupied, first = np.unique(keys[participant.usable], return_index=True)
    bins = np.minimum(np.searchsorted(occupied, keys), len(occupied) - 1)
    return bins, np.unique(runs[participant.usable][first], return_inverse=True)[1]

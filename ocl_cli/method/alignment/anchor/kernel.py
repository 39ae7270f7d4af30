"""A participant's similarities between samples of different runs.

Pairs from one run are never used: centring and detrending print the same pattern on everybody's, so with a
shared stimulus order they would decode pure noise.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ocl_cli.method.timing import repetition_time
from ocl_cli.participant import Array, Participant

DENSE_BINS = 1500
"""Up to this many bins the masked kernel is kept as a matrix; beyond, it is applied through run sums."""


class CrossRunKernel:
    """K (n, n) between bins, with unit mean square over the pairs from different runs.

    A bin is one usable sample or, for volumes, a few neighbouring ones.
    """

    def __init__(
        self, scores: Tensor, participant: Participant, bin_seconds: float, unit_rows: bool = True
    ) -> None:
        """`scores` (T, r) are the whitened samples. With `unit_rows`, a bin's length does not count."""
        device = scores.device
        usable = torch.as_tensor(participant.usable.copy(), device=device)
        bins, runs = _bins(participant, bin_seconds)
        self.bins = torch.as_tensor(bins, device=device)
        """(T,) each sample's bin; meaningless for unusable samples."""
        self.runs = torch.as_tensor(runs, device=device)
        self.membership = one_hot(self.runs).float()
        """(n, R) one-hot runs."""
        members = np.flatnonzero(participant.usable)
        members = members[np.argsort(bins[members], kind="stable")]
        slots = np.arange(len(members)) - np.searchsorted(bins[members], bins[members])
        self._slots = [
            torch.as_tensor(members[slots == slot], device=device) for slot in range(slots.max() + 1)
        ]
        self._sizes = torch.as_tensor(np.bincount(bins[members]), device=device)
        self.rows = self.pool(scores)
        lengths = self.rows.norm(dim=1, keepdim=True)
        inverse = torch.where(lengths > 1e-3 * lengths.mean(), 1 / lengths if unit_rows else 1.0, 0.0)
        self.rows *= inverse

        self._dense: Tensor | None = None
        self._by_run = [torch.nonzero(self.runs == run)[:, 0] for run in range(self.membership.shape[1])]
        energy = self._energy()
        sizes = self.membership.sum(0)
        self.pairs = float(sizes.sum() ** 2 - sizes.square().sum())
        scale = max(float(energy.sum()) / max(self.pairs, 1), 1e-12) ** -0.25
        self.rows *= scale
        self.sample_scale = scale * inverse[self.bins] * usable[:, None]
        """(T, 1) scales the samples' scores so that a bin's row is the mean of its samples' rows."""
        self.ranks = energy.argsort(stable=True).argsort()
        """(n,) an order of the bins that depends on neither row nor voxel order."""
        if len(self) <= DENSE_BINS:
            self._dense = self.rows @ self.rows.T * (self.runs[:, None] != self.runs)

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

    def pool(self, values: Tensor) -> Tensor:
        """The mean (n, d) of `values` (T, d) over each bin."""
        # Slot by slot, since adding to one bin from several threads would round differently each time.
        sums = values.new_zeros(len(self), values.shape[1])
        for rows in self._slots:
            sums[self.bins[rows]] += values[rows]
        return sums / self._sizes[:, None]

    def _energy(self) -> Tensor:
        """(n,) each bin's sum of squared similarities to other runs."""
        energy = self.rows.new_zeros(len(self))
        wide = len(self) <= DENSE_BINS
        scatter = None if wide else self.rows.T @ self.rows
        for run, bins in enumerate(self._by_run):
            own = self.rows[bins]
            if scatter is None:
                energy[bins] = (own @ self.rows[self.runs != run].T).square().sum(1)
            else:
                energy[bins] = (own @ (scatter - own.T @ own) * own).sum(1)
        return energy


def run_count(participant: Participant) -> int:
    """How many runs have the two usable samples that survive centring."""
    return int((np.unique(participant.runs[participant.usable], return_counts=True)[1] > 1).sum())


def _bins(participant: Participant, bin_seconds: float) -> tuple[Array, Array]:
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

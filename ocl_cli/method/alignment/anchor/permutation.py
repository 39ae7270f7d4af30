"""Label permutations: which cluster is which class.

A permutation's log-likelihood is  sum(similarity * geometry) / 2 + trace(affinity)  with the clusters in that
order: how well their similarities match the group's, plus what the other evidence says of each cluster.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ocl_cli.method.alignment.anchor.kernel import CrossRunKernel
from ocl_cli.method.constants import Constants


def contrasts(table: Tensor) -> Tensor:
    """table[a, a] + table[b, b] - table[a, b] - table[b, a] for every pair, in tables (..., k, k)."""
    diagonal = table.diagonal(dim1=-2, dim2=-1)
    return (diagonal[..., :, None] + diagonal[..., None, :]).sub_(table).sub_(table.mT)


@dataclass(frozen=True)
class Permutations:
    """The likelihood of the ways to name each of B clusterings."""

    similarity: Tensor
    """(B, k, k) between clusters, divided by the variance that the geometry has between people."""
    affinity: Tensor
    """(B, k, k) the log-likelihood that a cluster (row) is a state (column)."""
    geometry: Tensor
    """(k, k) the group's."""

    def best(self) -> Tensor:
        """(B, k) the cluster for each state, after swapping pairs for as long as that gains."""
        count, states = self.affinity.shape[:2]
        order = torch.arange(states, device=self.geometry.device).repeat(count, 1)
        moving = torch.arange(count, device=order.device)
        similarity, affinity = self.similarity.clone(), self.affinity.clone()
        for _ in range(2 * states):
            gain, pair = Permutations(similarity, affinity, self.geometry)._swap_gains().flatten(1).max(1)
            if not (gains := gain >= 1e-4).all():  # Those that have settled drop out of the batch.
                moving, pair, similarity, affinity = (x[gains] for x in (moving, pair, similarity, affinity))
            if not len(moving):
                break
            two, rows = (
                torch.stack([pair // states, pair % states], 1),
                torch.arange(len(pair), device=order.device),
            )
            order[moving[:, None], two] = order[moving[:, None], two.flip(1)]
            for table in (similarity, similarity.mT, affinity):
                table[rows[:, None], two] = table[rows[:, None], two.flip(1)]
        return order

    def posterior(self, most: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """For one clustering: its best order (k,), and (k, k) the chance that what it calls a is b.

        The sum runs over the optima that up to `most` starts lead to, and over each one's single swaps.
        """
        states, device = len(self.geometry), self.geometry.device
        count = max(2, min(most, 200_000 // states**2))
        starts = torch.rand(count, states, generator=random).argsort(1).to(device)
        starts[0] = torch.arange(states, device=device)
        many = Permutations(
            self.similarity.expand(count, -1, -1), self.affinity.expand(count, -1, -1), self.geometry
        )
        ends = starts.gather(1, many._reordered(starts).best())
        # On a tie the present order stays: it comes first, and rounding must not displace it.
        best = ends[(many._reordered(ends)._scores() + 1e-3 * (starts == starts[0]).all(1)).argmax()]

        orders = ends.unique(dim=0)
        optima = many._reordered(orders)
        nearby = optima._swap_gains().softmax(2)
        chances = torch.einsum("o,osc,ost->ct", optima._scores().softmax(0), one_hot(orders).float(), nearby)
        return best, chances[best]

    def _reordered(self, order: Tensor) -> "Permutations":
        batch = torch.arange(len(order), device=order.device)[:, None]
        similarity = self.similarity[batch[..., None], order[:, :, None], order[:, None, :]]
        return Permutations(similarity, self.affinity[batch, order], self.geometry)

    def _scores(self) -> Tensor:
        return (self.similarity * self.geometry).sum((1, 2)) / 2 + self.affinity.diagonal(0, 1, 2).sum(1)

    def _swap_gains(self) -> Tensor:
        """(B, k, k) the change of the log-likelihood if two clusters exchange their names."""
        linear = contrasts((self.similarity @ self.geometry).add_(self.affinity))
        return contrasts(self.similarity).mul_(contrasts(self.geometry) / 2).sub_(linear)


@dataclass(frozen=True)
class PermutationModel:
    """What one participant's clusters are named by."""

    kernel: CrossRunKernel
    geometry: Tensor
    """(k, k) the group's, in that kernel."""
    variation: float
    """The variance of a new participant's geometry about the group's."""
    evidence: Tensor
    """(k, n) weighted so that their mean over a cluster is its log-likelihood for each name."""
    constants: Constants

    def given(self, labels: Tensor, known: Tensor) -> Permutations:
        """For clusterings (B, k, n), and given labels (k, n) that are zero where there are none."""
        states = len(self.geometry)
        similarity = self.kernel.rmatmat(labels) @ labels.mT / self.kernel.pair_counts(labels).clamp_min(1)
        misfit = (similarity - self.geometry).square().mean((1, 2), keepdim=True)
        freedom, tail = states * (states - 1) / 2, self.constants.tail_freedom
        variation = (tail * self.variation + freedom * misfit) / (tail + freedom)
        affinity = labels @ self.evidence.T / labels.sum(2, keepdim=True).clamp_min(1)
        affinity += (labels + self.constants.misplaced / states).log() @ known.T
        return Permutations(similarity / variation, affinity, self.geometry)

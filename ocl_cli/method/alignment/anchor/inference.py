"""Inferring soft labels P under which a participant's kernel K is close to P' G P.

Labels are (B, k, n): B solutions side by side, k states, n bins. Mean-field steps raise

    F = (tr(P K P' G) / 2 - sum(pairs(P) * G * G) / 4) / v + sum(P * prior) + entropy(P)

where pairs(P) counts the pairs from different runs and v is the variance of K about G.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ocl_cli.method.alignment.anchor.kernel import CrossRunKernel
from ocl_cli.method.alignment.anchor.permutation import PermutationModel
from ocl_cli.method.alignment.anchor.proportions import Proportions
from ocl_cli.method.constants import Constants


@dataclass(frozen=True)
class MeanField:
    """One participant's inference problem."""

    kernel: CrossRunKernel
    geometry: Tensor
    """(k, k) the group's G."""
    permutations: PermutationModel
    prior: Tensor
    """(k, n) log-odds from the other evidence and the proportions."""
    known: Tensor
    """(k, n) given labels; zero columns where there are none."""
    proportions: Proportions
    temporal_coupling: float
    """How much a bin's evidence counts for its neighbours in time."""
    uneven_runs: bool
    """Whether runs differ in their classes, so that centring has moved each run by a different amount."""
    constants: Constants

    def solve(self, starts: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """Anneal from random starts, name the clusters, and average the solutions of highest F.

        Parameters
        ----------
        starts : the most starts. They depend on neither row nor voxel order.
        random : a generator on the CPU.

        Returns
        -------
        labels : (k, n)
        chances : (k, k) that what they call a is really b.
        """
        (states, bins), constants = self.prior.shape, self.constants
        starts = max(min(starts, constants.most_labels // (states * max(bins, states))), min(starts, 4))
        noise = torch.randn(starts, states, bins, generator=random).to(self.prior.device)
        noise[0] = 0
        labels = (self.prior + constants.start_noise * noise[..., self.kernel.ranks]).softmax(1)
        labels = self._steps(
            self._clamp(labels), constants.annealing_steps, first=constants.first_inverse_temperature
        )
        labels = self._steps(self._renamed(labels), constants.settling_steps)
        labels = labels[self._free_energy(labels).topk(min(starts, constants.finalists)).indices]
        labels = self._steps(self._renamed(labels), constants.settling_steps)
        labels = self._unclamp(_consensus(labels, self._free_energy(labels))[None])
        order, chances = self.permutations.given(labels, self.known).posterior(
            constants.random_permutations, random
        )
        return self._clamp(labels[:, order])[0], chances

    def refine(self, labels: Tensor) -> Tensor:
        """Let named labels (k, n) follow the participant's own geometry."""
        return self._steps(labels[None], self.constants.refining_steps, own_share=self.constants.own_share)[0]

    def decoder(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Weights (k, k) and offsets (k, n) such that weights @ labels @ K - offsets are the log-odds."""
        geometry = self._geometry(labels[None], self.kernel.rmatmat(labels[None]), self.constants.own_share)
        return geometry[0] / self._noise, self._penalty(labels[None], geometry)[0][0] / (2 * self._noise)

    @cached_property
    def _noise(self) -> float:
        return max(1 - float(self.geometry.square().mean()), self.constants.least_noise)

    def _steps(self, labels: Tensor, count: int, first: float = 1.0, own_share: float = 0.0) -> Tensor:
        gains = None
        for step in range(count):
            inverse_temperature = min(
                1.0, first + (1 - first) * step / (self.constants.annealing_share * count)
            )
            logits = self._spread(
                torch.add(self.prior, self._logits(labels, own_share), alpha=inverse_temperature)
            )
            if self._any_known:
                logits = torch.where(self._is_known, self.known.clamp_min(1e-20).log(), logits)
            update, gains = self.proportions.balance(logits, gains)
            labels = torch.lerp(labels, self._clamp(update), self.constants.damping)
        return labels

    def _logits(self, labels: Tensor, own_share: float = 0.0) -> Tensor:
        similarity = self.kernel.rmatmat(labels)
        geometry = self._geometry(labels, similarity, own_share)
        return (geometry @ similarity).sub_(self._penalty(labels, geometry)[0], alpha=0.5).div_(self._noise)

    def _geometry(self, labels: Tensor, similarity: Tensor, own_share: float) -> Tensor:
        if not own_share:
            return self.geometry.expand(len(labels), -1, -1)
        pairs = self.kernel.pair_counts(labels)
        # A cluster with few pairs keeps the group's geometry.
        few = self.constants.group_pairs * self.kernel.pairs / len(self.geometry) ** 2
        own = (similarity @ labels.mT + few * self.geometry) / (pairs + few)
        return torch.lerp(self.geometry, own, own_share)

    def _penalty(self, labels: Tensor, geometry: Tensor) -> tuple[Tensor, Tensor]:
        """The squared similarities that each bin would predict in each state (B, k, n), and their sum."""
        runs, membership = self.kernel.runs, self.kernel.membership
        counts = labels @ membership
        if not self.uneven_runs:
            per_run = geometry.square() @ (counts.sum(2, keepdim=True) - counts)
            return per_run @ membership.T, (per_run * counts).sum((1, 2))
        # The run means are estimated along with the labels: the model is K = (P C)' G (P C), C centring.
        sizes, counts = membership.sum(0)[:, None, None], counts.mT
        own = torch.einsum("ban,bcn,nr->brac", labels, labels, membership)
        scatter = (
            counts.diag_embed() * (1 - 1 / sizes) - (counts[..., None] * counts[:, :, None] - own) / sizes
        )
        others = geometry[:, None] @ (scatter.sum(1, keepdim=True) - scatter) @ geometry[:, None]
        per_run = (
            others.diagonal(0, 2, 3) * (1 - 1 / sizes[:, 0])
            - 2 * (others @ counts[..., None] / sizes)[..., 0]
        )
        itself = torch.einsum("brac,bcn,nr->ban", 2 * others / sizes, labels, membership)
        return per_run[:, runs].mT + itself, (scatter * others).sum((1, 2, 3))

    def _spread(self, logits: Tensor) -> Tensor:
        """Share evidence between neighbouring bins of one run."""
        if not self.temporal_coupling:
            return logits
        link = self.temporal_coupling * (self.kernel.runs[1:] == self.kernel.runs[:-1])
        spread = logits.clone()
        spread[..., 1:].addcmul_(logits[..., :-1], link)
        spread[..., :-1].addcmul_(logits[..., 1:], link)
        return spread.div_(1 + self.temporal_coupling)

    def _free_energy(self, labels: Tensor) -> Tensor:
        match = (self.geometry @ self.kernel.rmatmat(labels) * labels).sum((1, 2))
        penalty = self._penalty(labels, self.geometry.expand(len(labels), -1, -1))[1]
        rest = (labels * self.prior - torch.xlogy(labels, labels)).sum((1, 2))
        return (match / 2 - penalty / 4) / self._noise + rest

    def _renamed(self, labels: Tensor) -> Tensor:
        labels = self._unclamp(labels)
        order = self.permutations.given(labels, self.known).best()
        return self._clamp(labels.gather(1, order[..., None].expand_as(labels)))

    @cached_property
    def _is_known(self) -> Tensor:
        return self.known.any(0)

    @cached_property
    def _any_known(self) -> bool:
        return bool(self._is_known.any())

    def _clamp(self, labels: Tensor) -> Tensor:
        return torch.where(self._is_known, self.known, labels) if self._any_known else labels

    def _unclamp(self, labels: Tensor) -> Tensor:
        """Put the labelled bins in the clusters that they resemble, so that they can name those."""
        if not self._any_known:
            return labels
        return torch.where(self._is_known, self._spread(self._logits(labels)).softmax(1), labels)


def matching(labels: Tensor, reference: Tensor) -> Tensor:
    """The order (k,) of the rows of `labels` (k, n) in which they agree most with `reference`."""
    overlap = (reference @ labels.T).cpu().numpy()
    overlap[range(len(overlap)), range(len(overlap))] += 1e-3
    return torch.as_tensor(linear_sum_assignment(overlap, maximize=True)[1], device=labels.device)


def _consensus(labels: Tensor, free_energy: Tensor) -> Tensor:
    """The solutions' mean, weighted by exp(F), each in the naming of the best."""
    best = labels[free_energy.argmax()]
    renamed = torch.stack([solution[matching(solution, best)] for solution in labels])
    return torch.einsum("b,bkn->kn", free_energy.softmax(0), renamed)

"""The cross-validated second-moment matrix of the classes (Diedrichsen and Kriegeskorte 2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ocl_cli.method.alignment.anchor.kernel import CrossRunKernel
from ocl_cli.method.constants import Constants

LEADING_COMPONENTS = 12
"""So many are searched for the one that follows the classes best."""


@dataclass(frozen=True)
class SecondMoment:
    """Sums over participants of G (k, k), the mean similarity for each pair of states."""

    sums: Tensor
    squares: Tensor
    counts: Tensor
    """How many participants have each pair."""

    @classmethod
    def of(cls, kernel: CrossRunKernel, labels: Tensor) -> "SecondMoment":
        """One participant's, given one-hot labels (T, k)."""
        labels = kernel.pool(labels).T
        pairs = kernel.pair_counts(labels)
        means = kernel.rmatmat(labels) @ labels.T / pairs.clamp_min(1) * (pairs >= 0.5)
        return cls(means, means.square(), (pairs >= 0.5).float())

    @classmethod
    def empty(cls, states: int, device: torch.device | str) -> "SecondMoment":
        """The sums over no participant."""
        return cls(*torch.zeros(3, states, states, device=device).unbind())

    def __add__(self, other: "SecondMoment") -> "SecondMoment":
        return SecondMoment(self.sums + other.sums, self.squares + other.squares, self.counts + other.counts)

    def without(self, other: "SecondMoment") -> "SecondMoment":
        """The other participants' sums, unless nobody else has any."""
        rest = SecondMoment(self.sums - other.sums, self.squares - other.squares, self.counts - other.counts)
        return rest if rest.measured else self

    def placed(self, places: Tensor) -> "SecondMoment":
        """With the states moved to `places` (all states, k)."""
        return SecondMoment(*(places @ table @ places.T for table in (self.sums, self.squares, self.counts)))

    @property
    def measured(self) -> bool:
        """Whether anybody has shown a state in two runs."""
        return bool(self.counts.diagonal().any())

    @property
    def mean(self) -> Tensor:
        """The participants' mean G."""
        return self.sums / self.counts.clamp_min(1)

    def variation(self, constants: Constants) -> float:
        """The variance of an entry of G between participants."""
        freedom = float((self.counts - 1).clamp_min(0).sum())
        floor = float(self.mean.square().mean()) * (1e-3 if freedom else constants.assumed_variation)
        return max(float((self.squares - self.sums * self.mean).sum()) / max(freedom, 1), floor, 1e-8)

    def expected(self, classes: int, proportions: Tensor, constants: Constants) -> Tensor:
        """G for a new participant: the mean, with differences between classes that chance explains removed.

        This is James-Stein shrinkage toward the geometry in which the first `classes` states are all alike.
        """
        identity = torch.eye(len(proportions), device=proportions.device)
        geometry = constants.assumed_signal * identity
        if self.measured:
            symmetric = self._symmetric(classes)
            departure = (self.mean - symmetric) * (self.counts > 0)
            by_chance = (
                constants.shrinkage
                * self.variation(constants)
                * float(((self.counts > 0) / self.counts.clamp_min(1)).sum())
            )
            geometry = symmetric + departure * max(
                0.0, 1 - by_chance / max(float(departure.square().sum()), 1e-12)
            )
        centring = identity - proportions
        return centring @ geometry @ centring.T

    def _symmetric(self, classes: int) -> Tensor:
        """The mean over all relabellings of the classes."""
        states = torch.arange(len(self.sums), device=self.sums.device)
        background = (states >= classes).long()
        kinds = 2 * (background[:, None] + background) + (states[:, None] == states)
        symmetric = torch.zeros_like(self.sums)
        for kind in kinds.unique():
            entries = kinds == kind
            symmetric[entries] = self.sums[entries].sum() / self.counts[entries].sum().clamp_min(1)
        return symmetric


def class_share(basis: Tensor, labels: Tensor) -> Tensor:
    """For each leading component, the share of its variance that labels (T, k) explain beyond chance."""
    leading = basis[labels.any(1), :LEADING_COMPONENTS]
    labels = labels[labels.any(1)][:, labels.any(0)]
    leading = leading - leading.mean(0)
    explained = ((labels.T @ leading).square() / labels.sum(0)[:, None]).sum(0)
    share = explained / leading.square().sum(0).clamp_min(1e-12) - (labels.shape[1] - 1) / len(labels)
    return torch.nn.functional.pad(share, (0, LEADING_COMPONENTS - len(share)))


def explained_share(kernel: CrossRunKernel, labels: Tensor) -> float:
    """The share of a kernel's sum of squares that one-hot labels (T, k) account for."""
    pairs = kernel.pair_counts(kernel.pool(labels).T)
    return float((SecondMoment.of(kernel, labels).squares * pairs).sum()) / kernel.pairs

"""The cross-validated second-moment matrix of the classes (Diedrichsen and Kriegeskorte 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ocl_cli.method.alignment.anchor.kernel import CrossRunKernel
from ocl_cli.method.constants import Constants
from ocl_cli.method.encoder.runs import attention_between_states, head_spectra

LEADING_COMPONENTS = 12
"""So many are searched for the one that follows the classes best."""


@dataclass(frozen=True)
class SecondMoment:
    """Sums over participants of G (..., k, k), the mean similarity for each pair of states."""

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
    def of_heads(
        cls, basis: Tensor, eigenvalues: Tensor, labels: Tensor, samples: int, constants: Constants
    ) -> "SecondMoment":
        """One participant's mean attention between states, in each head of the encoder.

        `basis` (R, n, r) is Q by run, for so many usable `samples`. Its `eigenvalues` are relative to their
        mean, and the `labels` (R, n, k) are one-hot.
        """
        spectra = head_spectra(
            eigenvalues, labels.new_tensor(constants.head_floors), labels.new_tensor(samples)
        )
        means, has_pair = attention_between_states(basis, spectra, labels)
        return cls(means, means.square(), has_pair)

    @classmethod
    def empty(cls, states: int, device: torch.device | str) -> "SecondMoment":
        """The sums over no participant."""
        return cls(*torch.zeros(3, states, states, device=device).unbind())

    @classmethod
    def stacked(cls, parts: Sequence["SecondMoment"]) -> "SecondMoment":
        """Several side by side, along a new first axis."""
        return cls(*(torch.stack([getattr(one, field.name) for one in parts]) for field in fields(cls)))

    def __add__(self, other: "SecondMoment") -> "SecondMoment":
        return SecondMoment(self.sums + other.sums, self.squares + other.squares, self.counts + other.counts)

    def without(self, other: "SecondMoment") -> "SecondMoment":
        """The other participants' sums, unless nobody else has any."""
        rest = SecondMoment(self.sums - other.sums, self.squares - other.squares, self.counts - other.counts)
        return rest if rest.measured or rest.sums.ndim > 2 else self

    def placed(self, places: Tensor) -> "SecondMoment":
        """With the states moved to `places` (all states, k)."""
        return SecondMoment(*(places @ table @ places.T for table in (self.sums, self.squares, self.counts)))

    @property
    def measured(self) -> bool:
        """Whether anybody has shown a state in two runs."""
        return bool(self.counts.diagonal(0, -2, -1).any())

    @property
    def mean(self) -> Tensor:
        """The participants' mean G."""
        return self.sums / self.counts.clamp_min(1)

    def variation(self, constants: Constants) -> Tensor:
        """(..., 1, 1) the variance of an entry of G between participants."""
        mean, freedom = self.mean, _total((self.counts - 1).clamp_min(0))
        floor = mean.square().mean((-2, -1), True) * torch.where(
            freedom > 0, 1e-3, constants.assumed_variation
        )
        return (_total(self.squares - self.sums * mean) / freedom.clamp_min(1)).maximum(floor).clamp_min(1e-8)

    def expected(self, classes: int, proportions: Tensor, constants: Constants) -> Tensor:
        """G for a new participant: the mean, with differences between classes that chance explains removed.

        This is James-Stein shrinkage toward the geometry in which the first `classes` states are all alike.
        """
        identity, has_pair = torch.eye(len(proportions), device=proportions.device), self.counts > 0
        geometry = (constants.assumed_signal * identity).expand_as(self.sums)
        if self.measured or (self.sums.ndim > 2 and self.counts.any()):
            symmetric = self.symmetric(classes)
            departure = (self.mean - symmetric) * has_pair
            by_chance = (
                constants.shrinkage * self.variation(constants) * _total(has_pair / self.counts.clamp_min(1))
            )
            kept = (1 - by_chance / _total(departure.square()).clamp_min(1e-12)).clamp_min(0)
            geometry = symmetric + kept * departure
        centring = identity - proportions
        return centring @ geometry @ centring.T

    def symmetric(self, classes: int) -> Tensor:
        """The mean over all relabellings of the classes."""
        states = torch.arange(self.sums.shape[-1], device=self.sums.device)
        background = (states >= classes).long()
        kinds = (
            one_hot(2 * (background[:, None] + background) + (states[:, None] == states))
            .flatten(0, 1)
            .float()
        )
        sums, counts = (table.flatten(-2) @ kinds for table in (self.sums, self.counts))
        return (sums / counts.clamp_min(1) @ kinds.T).view_as(self.sums)


def _total(tables: Tensor) -> Tensor:
    return tables.sum((-2, -1), keepdim=True)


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

"""Views: linear features of a participant's samples whose columns mean the same in everybody."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ocl_cli.errors import DataError
from ocl_cli.method.preprocessing.pca import Factor, Whitened, factor_of, principal
from ocl_cli.method.preprocessing.voxels import columns_of
from ocl_cli.participant import Array, Participant

TEMPLATE_RANK = 128
MOMENTS_PER_COMPONENT = 6
"""A short stimulus supports fewer components."""
RANK_PER_PARTICIPANT = 384
"""Components that one participant brings to the template."""
LEAST_OVERLAP = 0.5


class View(Protocol):
    """Features Z (T, D), as an operator."""

    def times(self, weights: Tensor) -> Tensor:
        """Z @ weights."""

    def transposed_times(self, weights: Tensor) -> Tensor:
        """Z' @ weights."""

    def voxel_map(self, weights: Tensor) -> Tensor:
        """W such that X @ W = Z @ weights, for the participant's standardised samples X."""


@dataclass(frozen=True)
class Projection:
    """A few features, Z = X @ filters."""

    features: Tensor
    filters: Tensor

    def times(self, weights: Tensor) -> Tensor:
        return self.features @ weights

    def transposed_times(self, weights: Tensor) -> Tensor:
        return self.features.T @ weights

    def voxel_map(self, weights: Tensor) -> Tensor:
        return self.filters @ weights


class CommonSpace:
    """The whitened voxels themselves, in the model's order. Voxels that the participant lacks are zero."""

    def __init__(self, whitened: Whitened, participant: Participant, voxels: Array) -> None:
        self._whitened, self._own_count, self._count = whitened, len(participant.voxels), len(voxels)
        device = whitened.factor.basis.device
        self._columns, self._places = (
            torch.as_tensor(i, device=device) for i in columns_of(participant, voxels)
        )

    def times(self, weights: Tensor) -> Tensor:
        return self._whitened.times(self._own(weights))

    def transposed_times(self, weights: Tensor) -> Tensor:
        product = weights.new_zeros(self._count, weights.shape[1])
        product[self._places] = self._whitened.transposed_times(weights)[self._columns]
        return product

    def voxel_map(self, weights: Tensor) -> Tensor:
        return self._whitened.voxel_map(self._own(weights))

    def _own(self, weights: Tensor) -> Tensor:
        own = weights.new_zeros(self._own_count, weights.shape[1])
        own[self._columns] = weights[self._places]
        return own


def amplitude(factor: Factor) -> Projection:
    """The region's mean response, which needs no correspondence between voxels."""
    ones, mean = (factor.data.voxel_scale > 0).float()[:, None], factor.regional_mean
    spread = mean.square().mean().sqrt().clamp_min(1e-3)
    return Projection(mean / spread, ones / spread)


@dataclass(frozen=True)
class Template:
    """The time courses that the training participants have in common during the shared stimulus."""

    moments: Array
    """(S,) rising."""
    courses: Tensor
    """(S, D) orthonormal, the most widely shared first."""

    @classmethod
    def of(
        cls, participants: Sequence[Participant], voxels: Array | None, alpha: float, device: str
    ) -> "Template":
        """The leading eigenvectors of the sum of the participants' kernels."""
        parts = []
        for participant in participants:
            assert participant.shared is not None
            scores = Whitened(_stimulus_factor(participant, voxels, device), alpha).scores
            parts.append((participant.shared.moments, scores[:, :RANK_PER_PARTICIPANT]))
        return cls.spanning(parts)

    @classmethod
    def spanning(cls, parts: Sequence[tuple[Array, Tensor]]) -> "Template":
        """The leading components of several sets of time courses, each given with its moments."""
        moments = np.unique(np.concatenate([own for own, _ in parts]))
        padded = [courses.new_zeros(len(moments), courses.shape[1]) for _, courses in parts]
        for target, (own, courses) in zip(padded, parts, strict=True):
            target[np.searchsorted(moments, own)] = courses
        rank = min(TEMPLATE_RANK, max(len(moments) // MOMENTS_PER_COMPONENT, 2))
        courses = with_fixed_signs(principal(torch.cat(padded, 1))[0][:, :rank])
        return cls(moments, courses)

    @property
    def ranked(self) -> Tensor:
        """The courses, the earlier ones longer, so that a template spanning several keeps their order."""
        return self.courses / torch.arange(1, self.courses.shape[1] + 1, device=self.courses.device) ** 0.25

    def check(self, participant: Participant) -> None:
        """Refuse a participant who did not have this stimulus."""
        if participant.shared is None:
            raise DataError(
                f"The model aligns by a shared stimulus, but none was given for sub-{participant.name}.\n"
                "Name that task with --shared-task, or fit a model without it."
            )
        own = participant.shared.moments
        both = int(np.isin(own, self.moments).sum())
        if both < LEAST_OVERLAP * min(len(own), len(self.moments)):
            raise DataError(
                f"Only {both} of sub-{participant.name}'s {len(own)} volumes of the shared task fall on the "
                "model's.\nThe shared task needs the same runs and repetition time in everybody."
            )

    def view(
        self, participant: Participant, factor: Factor, voxels: Array | None, alpha: float
    ) -> Projection:
        """The participant's samples through the voxel patterns that follow each time course, whitened."""
        assert participant.shared is not None
        stimulus = _stimulus_factor(participant, voxels, factor.basis.device.type)
        _, rows, places = np.intersect1d(participant.shared.moments, self.moments, return_indices=True)
        courses = self.courses.new_zeros(len(stimulus.basis), self.courses.shape[1])
        courses[rows] = self.courses[places]
        whitened = Whitened(stimulus, alpha)
        filters = whitened.transposed_times(whitened.whiten(courses))

        features = factor.data.times(filters)
        axes, spectrum = principal(features.T)
        scale = (len(features) / spectrum.pow(alpha).sum()).sqrt()
        whitening = axes * (scale * spectrum.pow((alpha - 1) / 2)) @ axes.T
        return Projection(features @ whitening, filters @ whitening)


def with_fixed_signs(vectors: Tensor) -> Tensor:
    """Columns whose signs do not depend on the library that found them."""
    return vectors * vectors.pow(3).sum(0).sign()


def _stimulus_factor(participant: Participant, voxels: Array | None, device: str) -> Factor:
    assert participant.shared is not None
    if "stimulus" not in participant.derived:
        count = len(participant.shared.moments)
        participant.derived["stimulus"] = Participant(
            participant.name,
            participant.shared.samples,
            np.zeros(count, int),
            np.ones(count, bool),
            participant.voxels,
        )
    return factor_of(participant.derived["stimulus"], voxels, device)

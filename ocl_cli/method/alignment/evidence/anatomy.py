"""Anatomy: in a common space, the same voxel tends to prefer the same class in everybody."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ocl_cli.method.alignment.base import Site
from ocl_cli.method.alignment.evidence.base import Evidence
from ocl_cli.method.alignment.evidence.discriminant import axes_count, scatter_axes
from ocl_cli.method.alignment.readout import Readout
from ocl_cli.method.context import Setup
from ocl_cli.method.numerics.pca import Whitened, left_singular, with_fixed_signs
from ocl_cli.method.voxels import columns_of
from ocl_cli.participant import Array, Participant

_FEW_SAMPLES, _MOST_DENSE_VALUES = 128, 2**21


class WhitenedVoxels:
    """A participant's whitened voxels in the model's order. Those that they lack are zero."""

    def __init__(self, whitened: Whitened, participant: Participant, voxels: Array) -> None:
        self._whitened, self._own_count, self._count = whitened, len(participant.voxels), len(voxels)
        device = whitened.pca.basis.device
        self._columns, self._places = (
            torch.as_tensor(i, device=device) for i in columns_of(participant, voxels)
        )

    def rmatmat(self, weights: Tensor) -> Tensor:
        if self._patterns is not None:
            return self._patterns @ (self._whitened.scores.T @ weights)
        return _moved(self._whitened.rmatmat(weights), self._columns, self._places, self._count)

    def matmat(self, weights: Tensor) -> Tensor:
        return self.readout(weights).values

    def readout(self, weights: Tensor) -> Readout:
        if self._patterns is not None:
            return Readout(self._whitened.pca, self._whitened.lengths[:, None] * (self._patterns.T @ weights))
        return Readout.of_whitened(
            self._whitened, _moved(weights, self._places, self._columns, self._own_count)
        )

    @cached_property
    def _patterns(self) -> Tensor | None:
        """(D, r) all components over voxels, where the samples are so few that this beats the operator."""
        pca = self._whitened.pca
        if (
            len(pca.basis) > _FEW_SAMPLES
            or len(pca.basis) * self._count > _MOST_DENSE_VALUES
            or pca.tail_rank
        ):
            return None
        return _moved(pca.patterns(len(pca.eigenvalues)), self._columns, self._places, self._count)


@dataclass(frozen=True, kw_only=True)
class Anatomy(Evidence):
    """The features are the whitened voxels."""

    name = "common space"

    @classmethod
    def fit(cls, participants: Sequence[Participant], setup: Setup) -> Self | None:
        """The axes along which people's whitened samples vary most."""
        if setup.voxels is None:
            return None
        constants = setup.constants
        patterns = constants.patterns_per_axis * axes_count(len(setup.voxels), constants)
        count = min(max(patterns // len(participants), 1), constants.most_patterns)
        own = [_patterns(one, count, 0, constants.anatomy_ridge, setup) for one in participants]
        return cls(axes=scatter_axes(own, constants))

    def features(self, participant: Participant, setup: Setup) -> WhitenedVoxels | None:
        if (voxels := setup.voxels_of(participant)) is None:
            return None
        whitened = Whitened(setup.pca(participant), 0, setup.constants.anatomy_ridge)
        return WhitenedVoxels(whitened, participant, voxels)

    def components(self, participants: Sequence[Participant], setup: Setup) -> Tensor:
        """The leading directions of everybody's leading voxel patterns, the stronger ones counting more."""
        count, alpha, ridge = setup.settings.components, setup.settings.alpha, setup.constants.kernel_ridge
        own = [_patterns(one, count, alpha, ridge, setup) for one in participants]
        return _leading(torch.cat(own, 1), count)

    @classmethod
    def merge(cls, parts: Sequence[Self], sites: Sequence[Site], setup: Setup) -> Self | None:
        return None if setup.voxels is None else super().merge(parts, sites, setup)

    def translate(self, part: Self, values: Tensor, site: Site, setup: Setup) -> Tensor:
        assert site.setup.voxels is not None and setup.voxels is not None
        return values[:, torch.as_tensor(np.isin(site.setup.voxels, setup.voxels))]

    def merge_components(self, parts: Sequence[Tensor]) -> Tensor:
        return _leading(torch.cat(list(parts)).T, min(map(len, parts)))


def _moved(matrix: Tensor, rows: Tensor, places: Tensor, count: int) -> Tensor:
    """(count, m) with these rows at those places. Plain indexing takes three times as long."""
    return matrix.new_zeros(count, matrix.shape[1]).index_copy_(0, places, matrix.index_select(0, rows))


def _patterns(participant: Participant, count: int, alpha: float, ridge: float, setup: Setup) -> Tensor:
    """(D, count) the leading components over the model's voxels, each as long as it is after whitening."""
    assert setup.voxels is not None
    whitened = Whitened(setup.pca(participant), alpha, ridge)
    columns = torch.as_tensor(columns_of(participant, setup.voxels)[0], device=setup.device)
    patterns = whitened.pca.patterns(count).index_select(0, columns)
    return patterns * (whitened.lengths[:count] / len(participant) ** 0.5)


def _leading(patterns: Tensor, count: int) -> Tensor:
    return with_fixed_signs(left_singular(patterns, count)[0]) * len(patterns) ** 0.5

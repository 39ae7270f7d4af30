"""Anatomy: in a common space, the same voxel tends to prefer the same class in everybody."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ocl_cli.method.alignment.base import Site
from ocl_cli.method.alignment.evidence.base import Evidence
from ocl_cli.method.alignment.readout import Readout
from ocl_cli.method.context import Setup
from ocl_cli.method.preprocessing.pca import Whitened, left_singular, with_fixed_signs
from ocl_cli.method.preprocessing.voxels import columns_of
from ocl_cli.participant import Array, Participant


class WhitenedVoxels:
    """A participant's whitened voxels in the model's order. Those that they lack are zero."""

    def __init__(self, whitened: Whitened, participant: Participant, voxels: Array) -> None:
        self._whitened, self._own_count, self._count = whitened, len(participant.voxels), len(voxels)
        device = whitened.pca.basis.device
        self._columns, self._places = (
            torch.as_tensor(i, device=device) for i in columns_of(participant, voxels)
        )

    def rmatmat(self, weights: Tensor) -> Tensor:
        product = weights.new_zeros(self._count, weights.shape[1])
        product[self._places] = self._whitened.rmatmat(weights)[self._columns]
        return product

    def readout(self, weights: Tensor) -> Readout:
        own = weights.new_zeros(self._own_count, weights.shape[1])
        own[self._columns] = weights[self._places]
        return Readout.of_whitened(self._whitened, own)


@dataclass(frozen=True, kw_only=True)
class Anatomy(Evidence):
    """The features are the whitened voxels."""

    name = "common space"

    @classmethod
    def fit(cls, participants: Sequence[Participant], setup: Setup) -> Self | None:
        return None if setup.voxels is None else cls()

    def features(self, participant: Participant, setup: Setup) -> WhitenedVoxels | None:
        if (voxels := setup.voxels_of(participant)) is None:
            return None
        whitened = Whitened(setup.pca(participant), 0, setup.constants.discriminant_ridge)
        return WhitenedVoxels(whitened, participant, voxels)

    def components(self, participants: Sequence[Participant], setup: Setup) -> Tensor:
        """The leading directions of everybody's leading voxel patterns, the stronger ones counting more."""
        assert setup.voxels is not None
        count, loadings = setup.settings.components, []
        for one in participants:
            whitened = Whitened(setup.pca(one), setup.settings.alpha, setup.constants.kernel_ridge)
            patterns = whitened.pca.patterns(count)[columns_of(one, setup.voxels)[0]]
            loadings.append(patterns * whitened.lengths[:count] / len(one) ** 0.5)
        return _leading(torch.cat(loadings, 1), count)

    @classmethod
    def merge(cls, parts: Sequence[Self], sites: Sequence[Site], setup: Setup) -> Self | None:
        return None if setup.voxels is None else super().merge(parts, sites, setup)

    def translate(self, part: Self, values: Tensor, site: Site, setup: Setup) -> Tensor:
        assert site.setup.voxels is not None and setup.voxels is not None
        return values[:, torch.as_tensor(np.isin(site.setup.voxels, setup.voxels))]

    def merge_components(self, parts: Sequence[Tensor]) -> Tensor:
        return _leading(torch.cat(list(parts)).T, min(map(len, parts)))


def _leading(patterns: Tensor, count: int) -> Tensor:
    return with_fixed_signs(left_singular(patterns)[0][:, :count]) * len(patterns) ** 0.5

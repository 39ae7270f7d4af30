"""Linear maps of one participant's standardised samples."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ocl_cli.method.numerics.pca import PrincipalComponents, Whitened


@dataclass(frozen=True)
class Readout:
    """m linear functions, gain * (U @ loadings + X @ voxel_weights) - offsets, with X = U S V'.

    The same weights give the values of the fitted samples X and the filters for further runs.
    """

    pca: PrincipalComponents
    loadings: Tensor | None = None
    """(r, m) on the participant's principal components."""
    voxel_weights: Tensor | None = None
    """(V, m) for what lies outside those."""
    voxel_values: Tensor | None = None
    """(T, m) X @ voxel_weights, which spares a pass over X."""
    offsets: Tensor | float = 0.0
    """(m,) or (T, m)"""
    cross_fitted: tuple[Tensor, Tensor] | None = None
    """Each sample's run (T,), and the loadings (R, r, m) that were fitted without each run."""
    gain: Tensor | None = None
    """(T, 1) scales each sample. Further runs get the usable samples' mean."""
    weight: float = 1.0

    @classmethod
    def of_whitened(cls, whitened: Whitened, weights: Tensor) -> "Readout":
        """Z @ weights, for the whitened samples Z."""
        pca, (gains, tail_gain) = whitened.pca, whitened.gains
        product = pca.data.matmat(weights)
        loadings = (gains - tail_gain)[:, None] * (pca.basis.T @ product)
        return (
            cls(pca, loadings, tail_gain * weights, tail_gain * product) if tail_gain else cls(pca, loadings)
        )

    def weighted(self, weight: float) -> "Readout":
        """The same map times `weight`."""
        return replace(self, weight=weight * self.weight)

    @cached_property
    def values(self) -> Tensor:
        """(T, m) for the fitted samples. Where there are loadings without a sample's run, it meets those."""
        basis, parts = self.pca.basis, [] if self.voxel_values is None else [self.voxel_values]
        if self.cross_fitted is not None:
            runs, loadings = self.cross_fitted
            parts.append(basis.new_zeros(len(basis), loadings.shape[2]))
            for run, without in enumerate(loadings):
                parts[-1][runs == run] = basis[runs == run] @ without
        elif self.loadings is not None:
            parts.append(basis @ self.loadings)
        return self.weight * (
            torch.stack(parts).sum(0) * (1 if self.gain is None else self.gain) - self.offsets
        )

    def filters(self) -> Tensor:
        """(V, m) the weights on the standardised voxels of further runs."""
        pca, parts = self.pca, [] if self.voxel_weights is None else [self.voxel_weights]
        if self.loadings is not None:
            parts.append(pca.data.rmatmat(pca.basis @ (self.loadings / pca.eigenvalues[:, None])))
        gain = 1 if self.gain is None else self.gain[pca.data.row_scale > 0].mean()
        return self.weight * gain * torch.stack(parts).sum(0)


@dataclass(frozen=True)
class Projection:
    """A feature space of a few columns, Z = X @ filters."""

    pca: PrincipalComponents
    features: Tensor
    filters: Tensor

    def rmatmat(self, weights: Tensor) -> Tensor:
        return self.features.T @ weights

    def matmat(self, weights: Tensor) -> Tensor:
        return self.features @ weights

    def readout(self, weights: Tensor) -> Readout:
        return Readout(self.pca, voxel_weights=self.filters @ weights, voxel_values=self.matmat(weights))

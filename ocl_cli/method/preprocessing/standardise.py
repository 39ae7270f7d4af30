"""Centring each voxel per run and scaling it once, without copying the participant's matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ocl_cli.errors import DataError
from ocl_cli.method.devices import as_floats, resident
from ocl_cli.participant import Array, Matrix, Participant

BLOCK_VALUES = 1_000_000
"""Values that are standardised at a time."""


@dataclass(frozen=True)
class Standardised:
    """The matrix X (T, V) of standardised samples, as an operator. Unusable rows are zero."""

    samples: Matrix | Tensor
    membership: Tensor
    """(T, R) one-hot runs."""
    averaging: Tensor
    """(R, T) takes each run's mean."""
    row_scale: Tensor
    """(T,) evens out the noise of long and short events, so that a duration cannot name a class."""
    voxel_scale: Tensor
    """(V,) zero for voxels that are left out."""

    def times(self, weights: Tensor) -> Tensor:
        """X @ weights."""
        # With the few columns as the left factor's rows, the product is several times quicker.
        return self._centre(((weights.T * self.voxel_scale).contiguous() @ self._stored().T).T)

    def transposed_times(self, weights: Tensor) -> Tensor:
        """X' @ weights."""
        weights = self.row_scale[:, None] * weights
        weights = weights - self.averaging.T @ (self.membership.T @ weights)
        return (weights.T.contiguous() @ self._stored() * self.voxel_scale).T

    def blocks(self) -> Iterator[Tensor]:
        """X's columns, a few at a time."""
        width = max(BLOCK_VALUES // len(self.row_scale), 256)
        for block, scale in zip(self._stored().split(width, 1), self.voxel_scale.split(width), strict=True):
            yield self._centre(block).mul_(scale)

    def dense(self) -> Tensor:
        """X itself."""
        return torch.cat(list(self.blocks()), 1)

    def _stored(self) -> Tensor:
        if isinstance(self.samples, Tensor):
            return self.samples
        return as_floats(np.asarray(self.samples), self.row_scale.device)

    def _centre(self, values: Tensor) -> Tensor:
        centred = torch.addmm(values, self.membership, self.averaging @ values, alpha=-1)
        return centred.mul_(self.row_scale[:, None])


def standardise(participant: Participant, voxels: Array | None, device: str) -> Standardised:
    """Standardise a participant, keeping only these grid indices, or all for None."""
    runs = np.unique(participant.runs, return_inverse=True)[1]
    membership = np.eye(runs.max() + 1)[runs]
    row_scale = participant.usable.astype(float)
    if participant.noise_scale is not None:
        row_scale /= np.maximum(participant.noise_scale, 1e-12)
    precision = membership.T * row_scale**2
    averaging = precision / np.maximum(precision.sum(1, keepdims=True), 1e-30)
    kept = np.ones(len(participant.voxels)) if voxels is None else np.isin(participant.voxels, voxels)
    centred = Standardised(
        resident(participant.samples, device),
        *(as_floats(part, device) for part in (membership, averaging, row_scale, kept)),
    )

    freedom = max(int(participant.usable.sum()) - len(averaging), 1)
    variance = torch.cat([block.square_().sum(0) for block in centred.blocks()]) / freedom
    if not variance.isfinite().all():
        raise DataError(f"sub-{participant.name} has values that are not finite. Remove those voxels.")
    varies = variance > 1e-10 * variance[variance > 0].median()
    if not varies.any():
        raise DataError(
            f"No voxel of sub-{participant.name} varies within a run, so centring each run leaves nothing.\n"
            "Check the mask, and that each run holds several samples."
        )
    scale = torch.zeros_like(variance)
    # Events come from volumes that were scaled already, and far more precisely than a few events allow.
    scale[varies] = 1.0 if participant.kind == "events" else _moderated(variance[varies], freedom).rsqrt()
    return replace(centred, voxel_scale=scale)


def standardised(participant: Participant) -> Array:
    """The participant's standardised samples as an array (T, V)."""
    return standardise(participant, None, "cpu").dense().numpy()


def _moderated(variance: Tensor, freedom: int) -> Tensor:
    """Variances without the part of their spread that a few samples would give by chance."""
    logarithm = variance.log()
    spread = logarithm.var(correction=0).clamp_min(1e-12)
    return torch.lerp(logarithm, logarithm.mean(), (2 / freedom / spread).clamp_max(1)).exp()

"""Centring each voxel per run and scaling it once, without copying the participant's matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ocl_cli.errors import DataError
from ocl_cli.method.cache import kept
from ocl_cli.method.devices import as_floats, resident
from ocl_cli.participant import Array, Matrix, Participant

BLOCK_VALUES = 1_000_000
"""Values that are standardised at a time."""
STREAMED_VALUES = 2**25
"""Values that are sent at a time to a GPU that has no room for the whole matrix."""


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

    def matmat(self, weights: Tensor) -> Tensor:
        """X @ weights."""
        # With the few columns as the left factor's rows, the product is several times quicker.
        scaled = (weights.T * self.voxel_scale).contiguous()
        return self._centre(torch.stack([scaled[:, at] @ part.T for at, part in self._stored()]).sum(0).T)

    def rmatmat(self, weights: Tensor) -> Tensor:
        """X' @ weights."""
        weights = self.row_scale[:, None] * weights
        weights = (weights - self.averaging.T @ (self.membership.T @ weights)).T.contiguous()
        return (torch.cat([weights @ part for _, part in self._stored()], 1) * self.voxel_scale).T

    def blocks(self) -> Iterator[Tensor]:
        """X's columns, a few at a time."""
        width = max(BLOCK_VALUES // len(self.row_scale), 256)
        for at, part in self._stored():
            for block, scale in zip(part.split(width, 1), self.voxel_scale[at].split(width), strict=True):
                yield self._centre(block).mul_(scale)

    @property
    def freedom(self) -> int:
        """The degrees of freedom that centring leaves."""
        return max(int(self.row_scale.count_nonzero()) - len(self.averaging), 1)

    def variances(self) -> Tensor:
        """(V,) of X's columns."""
        return torch.cat([block.square_().sum(0) for block in self.blocks()]) / self.freedom

    def dense(self) -> Tensor:
        """X itself."""
        return torch.cat(list(self.blocks()), 1)

    def _stored(self) -> Iterator[tuple[slice, Tensor]]:
        """The stored columns on the device: all at once, unless they have to be streamed to a GPU."""
        if isinstance(self.samples, Tensor):
            yield slice(None), self.samples
            return
        matrix, device = np.asarray(self.samples), self.row_scale.device
        width = matrix.shape[1] if device.type == "cpu" else max(STREAMED_VALUES // len(matrix), 1)
        for start in range(0, matrix.shape[1], width):
            yield slice(start, start + width), as_floats(matrix[:, start : start + width], device)

    def _centre(self, values: Tensor) -> Tensor:
        centred = torch.addmm(values, self.membership, self.averaging @ values, alpha=-1)
        return centred.mul_(self.row_scale[:, None])


def standardise(participant: Participant, voxels: Array | None, device: str) -> Standardised:
    """Centre each voxel per run, and divide it by its standard deviation over all runs.

    The logarithms of the variances are shrunk toward their mean by 2 / (degrees of freedom), the spread
    that sampling alone would give them.

    Parameters
    ----------
    participant : T samples of V voxels.
    voxels : the grid indices to keep, or None for all. The other columns become zero.
    device : where to compute.
    """
    used = np.ones(len(participant.voxels)) if voxels is None else np.isin(participant.voxels, voxels)
    centred = standardise_like(participant, as_floats(used, device))
    variance, freedom = centred.variances(), centred.freedom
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


def standardise_like(participant: Participant, voxel_scale: Tensor) -> Standardised:
    """Centre each voxel per run, and multiply it by a scale (V,) that was found elsewhere."""
    runs, device = np.unique(participant.runs, return_inverse=True)[1], voxel_scale.device
    membership = np.eye(runs.max() + 1)[runs]
    row_scale = participant.usable.astype(float)
    if participant.noise_scale is not None:
        row_scale /= np.maximum(participant.noise_scale, 1e-12)
    precision = membership.T * row_scale**2
    averaging = precision / np.maximum(precision.sum(1, keepdims=True), 1e-30)
    members, means, rows = (as_floats(part, device) for part in (membership, averaging, row_scale))
    return Standardised(resident(participant.samples, device.type), members, means, rows, voxel_scale)


@kept
def voxel_scale(participant: Participant) -> Tensor:
    """(V,) what `standardise` multiplies each voxel by, on the CPU. Tested runs have no say in it."""
    return standardise(participant.fitted, None, "cpu").voxel_scale


def standardised(participant: Participant) -> Array:
    """The participant's standardised samples as an array (T, V)."""
    return standardise(participant, None, "cpu").dense().numpy()


def _moderated(variance: Tensor, freedom: int) -> Tensor:
    logarithm = variance.log()
    spread = logarithm.var(correction=0).clamp_min(1e-12)
    return torch.lerp(logarithm, logarithm.mean(), (2 / freedom / spread).clamp_max(1)).exp()

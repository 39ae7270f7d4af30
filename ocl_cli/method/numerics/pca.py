"""Each participant's principal components, found once and then whitened to any degree."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from ocl_cli.method.cache import kept
from ocl_cli.method.constants import Constants
from ocl_cli.method.numerics.standardise import Standardised, standardise
from ocl_cli.participant import Array, Participant

PRECISE_RANK = 400
"""Up to this rank, summing the Gram matrix in double precision costs nothing worth saving."""
FAINT = 1e-4
"""An eigenvalue below this share of the largest needs double precision. Smoothed images have many."""
RANK_TOLERANCE = 1e-6
"""An eigenvalue below this share of the largest is rounding error. Stored models rely on the value."""
BAND_ROWS = 192
"""The Gram matrix is summed in bands of this height, which skips most of its upper triangle."""
SMALL_MATRIX = 2**19
"""Up to so many values, a participant's components are kept for several sets of voxels, as folds differ."""


@dataclass(frozen=True, eq=False)
class PrincipalComponents:
    """A participant's standardised samples X, with X X' = U diag(eigenvalues) U'."""

    data: Standardised
    basis: Tensor
    """(T, r) the orthonormal columns U."""
    eigenvalues: Tensor
    """(r,) falling."""
    tail_rank: int = 0
    """How many components a random projection left out."""
    tail_value: float = 1.0
    """Their mean eigenvalue."""
    _patterns: list[Tensor] = field(default_factory=list, repr=False)
    """The most that were asked for so far."""

    @cached_property
    def mean_eigenvalue(self) -> float:
        """Of all components, those left out included."""
        energy = float(self.eigenvalues.sum()) + self.tail_rank * self.tail_value
        return energy / (len(self.eigenvalues) + self.tail_rank)

    @cached_property
    def regional_sum(self) -> Tensor:
        """(T, 1) the sum over voxels."""
        return self.data.matmat(torch.ones_like(self.data.voxel_scale)[:, None])

    def patterns(self, count: int) -> Tensor:
        """(V, count) the leading components over voxels, of unit length."""
        count = min(count, len(self.eigenvalues))
        if not self._patterns or self._patterns[0].shape[1] < count:
            self._patterns[:] = [
                self.data.rmatmat((self.basis * self.eigenvalues.rsqrt())[:, :count]).contiguous()
            ]
        return self._patterns[0][:, :count]


def _principal_components(
    participant: Participant, voxels: Array | None, device: str, constants: Constants
) -> PrincipalComponents:
    """Standardise and decompose a participant, or return an earlier result, which folds thus share.

    The eigenvectors are those of the smaller Gram matrix, X X' or X' X. Where both are large, a random
    projection finds the leading ones (Halko, Martinsson and Tropp 2011).

    Parameters
    ----------
    participant : T samples of V voxels.
    voxels : the grid indices to keep, or None for all.
    device : where to compute.
    constants : give `exact_rank` and `sketch_rank`.
    """
    return decompose(standardise(participant, voxels, device), constants)


principal_components = kept(
    _principal_components, most=lambda one: 4 if len(one) * len(one.voxels) <= SMALL_MATRIX else 1
)


def decompose(data: Standardised, constants: Constants) -> PrincipalComponents:
    """The principal components of samples that are standardised already."""
    samples, voxels = len(data.row_scale), int(data.voxel_scale.count_nonzero())
    if min(samples, voxels) > constants.exact_rank:
        return _sketch(data, voxels, constants.sketch_rank)
    if min(samples, voxels) > PRECISE_RANK:
        quick = _exact(data, voxels, torch.float32)
        if quick.eigenvalues[-1] > FAINT * quick.eigenvalues[0]:
            return quick
    return _exact(data, voxels, torch.float64)


def _exact(data: Standardised, voxels: int, precision: torch.dtype) -> PrincipalComponents:
    samples = len(data.row_scale)
    if voxels < samples:
        return PrincipalComponents(data, *left_singular(data.dense()[:, data.voxel_scale > 0].to(precision)))
    gram = data.row_scale.new_zeros((samples, samples), dtype=precision)
    for block in data.blocks():
        _add_outer(gram, block.to(precision))
    vectors, values = _eigen(gram)
    return PrincipalComponents(data, vectors.float(), values.float())


def _sketch(data: Standardised, voxels: int, rank: int) -> PrincipalComponents:
    lengths = torch.stack([block.square_().sum(1) for block in data.blocks()]).sum(0)
    # Rows meet the random probe in the order of their lengths, so that their stored order does not matter.
    probe = _probe(len(lengths), rank, lengths.device)[lengths.argsort().argsort()]
    span = torch.linalg.qr(data.matmat(data.rmatmat(probe))).Q
    rotation, values = _eigen(_outer(data.rmatmat(span).T))
    tail_rank = max(min(int(lengths.count_nonzero()) - len(data.averaging), voxels) - len(values), 0)
    tail_value = max(float(lengths.sum() - values.sum()) / max(tail_rank, 1), 1e-3 * float(values[-1]))
    return PrincipalComponents(data, span @ rotation, values, tail_rank, tail_value)


def left_singular(matrix: Tensor, most: int | None = None) -> tuple[Tensor, Tensor]:
    """The first left singular vectors and squared singular values of a matrix, without its null space."""
    is_wide = len(matrix) <= matrix.shape[1]
    vectors, values = (part[..., :most] for part in _eigen(_outer(matrix if is_wide else matrix.T)))
    return (vectors if is_wide else matrix @ (vectors * values.rsqrt())).float(), values.float()


def leading_vectors(matrix: Tensor, count: int, constants: Constants) -> Tensor:
    """The first `count` left singular vectors, by subspace iteration where both sides are long."""
    if min(matrix.shape) <= constants.exact_rank:
        return left_singular(matrix, count)[0]
    span = _probe(len(matrix), max(constants.sketch_rank, count), matrix.device)
    for _ in range(4):
        span = torch.linalg.qr(matrix @ (matrix.T @ span)).Q
    return span @ left_singular(span.T @ matrix, count)[0]


def leading_span(matrix: Tensor, count: int) -> Tensor:
    """At most `count` orthonormal columns near the leading left singular vectors, by one power iteration."""
    if min(matrix.shape) > count:
        matrix = matrix @ (matrix.T @ (matrix @ _probe(matrix.shape[1], count, matrix.device)))
    return left_singular(matrix)[0]


def with_fixed_signs(vectors: Tensor) -> Tensor:
    """Columns whose signs do not depend on the library that found them."""
    return vectors * vectors.pow(3).sum(0).sign()


def _probe(rows: int, columns: int, device: torch.device) -> Tensor:
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(0)).to(device)


def _add_outer(gram: Tensor, matrix: Tensor) -> Tensor:
    """Add matrix @ matrix' to the lower triangle of `gram`, which is all that `_eigen` reads."""
    for start in range(0, len(matrix), BAND_ROWS):
        end = start + BAND_ROWS
        gram[start:end, :end].addmm_(matrix[start:end], matrix[:end].T)
    return gram


def _outer(matrix: Tensor) -> Tensor:
    return _add_outer(matrix.new_zeros(len(matrix), len(matrix)), matrix)


def _eigen(gram: Tensor) -> tuple[Tensor, Tensor]:
    # In single precision the faint components of smooth data come out wrong, and whitening magnifies them.
    # CUDA's single-precision solver is also known to crash on singular matrices, which centring makes.
    values, vectors = torch.linalg.eigh(gram.double())
    first = int((values <= RANK_TOLERANCE * values[-1]).sum())
    return vectors[:, first:].flip(1).to(gram.dtype), values[first:].flip(0).to(gram.dtype)


@dataclass(frozen=True)
class Whitened:
    """Z = X (X' X + floor I)^((alpha - 1) / 2), scaled to rows of mean square length 1, as an operator."""

    pca: PrincipalComponents
    alpha: float
    ridge: float = 0.0
    """The floor as a multiple of the mean eigenvalue."""

    @cached_property
    def lengths(self) -> Tensor:
        """(r,) Z's singular values."""
        return self.gains[0] * self.pca.eigenvalues.sqrt()

    @property
    def scores(self) -> Tensor:
        """(T, r) Z in the basis of its own components."""
        return self.pca.basis * self.lengths

    def rmatmat(self, weights: Tensor) -> Tensor:
        """Z' @ weights."""
        return self.pca.data.rmatmat(self.whiten(weights))

    def whiten(self, rows: Tensor) -> Tensor:
        """Apply the symmetric T x T matrix that takes X to Z."""
        (gains, tail_gain), basis = self.gains, self.pca.basis
        return basis @ ((gains - tail_gain)[:, None] * (basis.T @ rows)) + tail_gain * rows

    @cached_property
    def gains(self) -> tuple[Tensor, float]:
        """What each component is multiplied by, and what those beyond a random projection are."""
        pca, power = self.pca, (self.alpha - 1) / 2
        tail_energy = pca.tail_rank * pca.tail_value
        floor = self.ridge * pca.mean_eigenvalue
        gains = (pca.eigenvalues + floor).pow(power)
        tail_gain = (pca.tail_value + floor) ** power if pca.tail_rank else 0.0
        energy = float(pca.eigenvalues @ gains.square()) + tail_energy * tail_gain**2
        scale = (int(pca.data.row_scale.count_nonzero()) / energy) ** 0.5
        return scale * gains, scale * tail_gain

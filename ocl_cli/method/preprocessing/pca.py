"""Orthogonalisation: each participant is factored once, and then whitened to any degree.

With X X' = U diag(lambda) U', the partly whitened data have the kernel (X X')^alpha. No V x V matrix is
formed unless V is the smaller side.
"""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from ocl_cli.method.preprocessing.standardise import Standardised, standardise
from ocl_cli.participant import Array, Participant

EXACT_RANK = 2000
"""Beyond this many samples and voxels, only `SKETCH_RANK` components are found, by random projection."""
SKETCH_RANK = 512
PRECISE_RANK = 400
"""Up to this rank, summing the Gram matrix in double precision costs nothing worth saving."""
FAINT = 1e-4
"""An eigenvalue below this share of the largest needs double precision. Smoothed images have many."""
RANK_TOLERANCE = 1e-6
BAND_ROWS = 192


@dataclass(frozen=True)
class Factor:
    """A participant's standardised data and their principal components."""

    data: Standardised
    basis: Tensor
    """(T, r) orthonormal columns U."""
    spectrum: Tensor
    """(r,) falling eigenvalues lambda."""
    tail_rank: int = 0
    """How many components a sketch left out."""
    tail_value: float = 1.0
    """Their mean eigenvalue."""
    _patterns: dict[int, Tensor] = field(default_factory=dict, repr=False)

    @cached_property
    def regional_mean(self) -> Tensor:
        """(T, 1) the sum over voxels."""
        return self.data.times(torch.ones_like(self.data.voxel_scale)[:, None])

    def patterns(self, count: int) -> Tensor:
        """(V, count) the leading components over voxels, of unit length."""
        if count not in self._patterns:
            self._patterns[count] = self.data.transposed_times(
                (self.basis * self.spectrum.rsqrt())[:, :count]
            )
        return self._patterns[count]


def factor_of(participant: Participant, voxels: Array | None, device: str) -> Factor:
    """The participant's factor on these voxels. The last one is kept, so folds and grid points share it."""
    key = (device, None if voxels is None else hash(voxels.tobytes()))
    if participant.derived.get("factor", (None,))[0] != key:
        participant.derived["factor"] = key, factorise(standardise(participant, voxels, device))
    return participant.derived["factor"][1]


def factorise(data: Standardised) -> Factor:
    """Find the components through the smaller Gram matrix, or through a sketch if both are large."""
    samples, voxels = len(data.row_scale), int(data.voxel_scale.count_nonzero())
    if min(samples, voxels) > EXACT_RANK:
        return _sketch(data, voxels)
    if min(samples, voxels) > PRECISE_RANK:
        quick = _exact(data, voxels, torch.float32)
        if quick.spectrum[-1] > FAINT * quick.spectrum[0]:
            return quick
    return _exact(data, voxels, torch.float64)


def _exact(data: Standardised, voxels: int, precision: torch.dtype) -> Factor:
    samples = len(data.row_scale)
    if voxels < samples:
        return Factor(data, *principal(data.dense()[:, data.voxel_scale > 0].to(precision)))
    gram = data.row_scale.new_zeros((samples, samples), dtype=precision)
    for block in data.blocks():
        _add_outer(gram, block.to(precision))
    vectors, values = _eigen(gram)
    return Factor(data, vectors.float(), values.float())


def _add_outer(gram: Tensor, matrix: Tensor) -> Tensor:
    """Add matrix @ matrix' to the lower triangle of `gram`, which is all that `_eigen` reads."""
    for start in range(0, len(matrix), BAND_ROWS):
        end = start + BAND_ROWS
        gram[start:end, :end].addmm_(matrix[start:end], matrix[:end].T)
    return gram


def _outer(matrix: Tensor) -> Tensor:
    return _add_outer(matrix.new_zeros(len(matrix), len(matrix)), matrix)


def principal(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The left singular vectors and squared singular values of a matrix, without its null space."""
    if len(matrix) <= matrix.shape[1]:
        vectors, values = _eigen(_outer(matrix))
    else:
        right, values = _eigen(_outer(matrix.T))
        vectors = matrix @ (right * values.rsqrt())
    return vectors.float(), values.float()


def _eigen(gram: Tensor) -> tuple[Tensor, Tensor]:
    # In single precision the faint components of smooth data come out wrong, and whitening magnifies them.
    # CUDA's single-precision solver is also known to crash on singular matrices, which centring makes.
    values, vectors = torch.linalg.eigh(gram.double())
    kept = values > RANK_TOLERANCE * values[-1]
    return vectors[:, kept].flip(1).to(gram.dtype), values[kept].flip(0).to(gram.dtype)


def _sketch(data: Standardised, voxels: int) -> Factor:
    lengths = torch.stack([block.square_().sum(1) for block in data.blocks()]).sum(0)
    # Rows meet the random probe in the order of their lengths, so that their stored order does not matter.
    probe = torch.randn(len(lengths), SKETCH_RANK, generator=torch.Generator().manual_seed(0))
    probe = probe.to(lengths.device)[lengths.argsort().argsort()]
    span = torch.linalg.qr(data.times(data.transposed_times(probe))).Q
    rotation, spectrum = _eigen(_outer(data.transposed_times(span).T))
    rank = min(int(lengths.count_nonzero()) - len(data.averaging), voxels)
    tail_rank = max(rank - len(spectrum), 0)
    tail_value = max(float(lengths.sum() - spectrum.sum()) / max(tail_rank, 1), 1e-3 * float(spectrum[-1]))
    return Factor(data, span @ rotation, spectrum, tail_rank, tail_value)


@dataclass(frozen=True)
class Whitened:
    """Z = X (X' X + floor I)^((alpha - 1) / 2), scaled to rows of mean square length 1, as an operator."""

    factor: Factor
    alpha: float
    ridge: float = 0.0
    """The floor as a multiple of the mean eigenvalue. It keeps the faintest components from being raised."""

    @property
    def scores(self) -> Tensor:
        """(T, r) Z in the basis of its own components."""
        return self.factor.basis * self._gains[0] * self.factor.spectrum.sqrt()

    def times(self, weights: Tensor) -> Tensor:
        """Z @ weights."""
        return self.whiten(self.factor.data.times(weights))

    def transposed_times(self, weights: Tensor) -> Tensor:
        """Z' @ weights."""
        return self.factor.data.transposed_times(self.whiten(weights))

    def voxel_map(self, weights: Tensor) -> Tensor:
        """W such that X @ W = Z @ weights."""
        (gains, tail_gain), factor = self._gains, self.factor
        loadings = factor.basis.T @ factor.data.times(weights)
        rows = factor.basis @ (((gains - tail_gain) / factor.spectrum)[:, None] * loadings)
        return factor.data.transposed_times(rows) + tail_gain * weights

    def whiten(self, rows: Tensor) -> Tensor:
        """Apply the symmetric T x T matrix that takes X to Z."""
        (gains, tail_gain), basis = self._gains, self.factor.basis
        return basis @ ((gains - tail_gain)[:, None] * (basis.T @ rows)) + tail_gain * rows

    @cached_property
    def _gains(self) -> tuple[Tensor, float]:
        """What each component is multiplied by, and what those beyond a sketch are."""
        factor, power = self.factor, (self.alpha - 1) / 2
        tail_energy = factor.tail_rank * factor.tail_value
        floor = (
            self.ridge
            * (float(factor.spectrum.sum()) + tail_energy)
            / (len(factor.spectrum) + factor.tail_rank)
        )
        gains = (factor.spectrum + floor).pow(power)
        tail_gain = (factor.tail_value + floor) ** power if factor.tail_rank else 0.0
        energy = float(factor.spectrum @ gains.square()) + tail_energy * tail_gain**2
        scale = (int(factor.data.row_scale.count_nonzero()) / energy) ** 0.5
        return scale * gains, scale * tail_gain

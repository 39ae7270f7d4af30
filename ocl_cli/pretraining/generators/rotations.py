"""The published generator: Gaussian groups, seen through random rotations."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from ocl_cli.pretraining.generators.views import Draw, Views

SPREAD = (0.3, 0.8)
"""A group's standard deviation in a voxel, where its mean is standard normal."""


def rotated_groups(
    key: tuple[int, ...],
    numbers: range,
    views: int,
    shape: tuple[int, int],
    groups: Sequence[int],
    device: str,
) -> Views:
    """These views out of an endless stream, in which each base matrix lasts for `views` of them.

    A view has standardised columns, and its rows in random order.
    """
    (rows, voxels), values, labels, class_counts = shape, [], [], []
    for base, own_numbers in groupby(numbers, lambda number: number // views):
        draw = Draw((*key, base, 0), device)
        k = int(draw.host.choice(groups))
        matrix, group = base_matrix(draw, rows, voxels, k)
        factor = row_factor(matrix)
        for number in own_numbers:
            draw = Draw((*key, base, 1 + number), device)
            order = draw.uniform(0, 1, rows).argsort()
            view = rotate(draw, factor, voxels)[order]
            values.append((view - view.mean(0)) / view.std(0))
            labels.append(group[order])
            class_counts.append(k)
    stacked = torch.stack(labels)
    runs, usable = torch.zeros_like(stacked), torch.ones_like(stacked, dtype=torch.bool)
    return Views(torch.stack(values), runs, None, usable, stacked, stacked.new_tensor(class_counts))


def base_matrix(draw: Draw, rows: int, voxels: int, groups: int) -> tuple[Tensor, Tensor]:
    """A matrix M (rows, voxels) of equal groups, each from its own Gaussian, and each row's group."""
    group = torch.arange(rows, device=draw.device) * groups // rows
    means, spreads = draw.normal(groups, voxels), draw.uniform(*SPREAD, groups, voxels)
    return means[group] + spreads[group] * draw.normal(rows, voxels), group


def row_factor(matrix: Tensor) -> Tensor:
    """An L with at most T columns and L L' = M M': all of M that a rotation leaves."""
    if matrix.shape[0] >= matrix.shape[1]:
        return matrix
    precise = matrix.double()
    return torch.linalg.cholesky(precise @ precise.T).float()


def rotate(draw: Draw, factor: Tensor, voxels: int) -> Tensor:
    """A draw of M U, for U uniform over the orthonormal V x V matrices, without building U.

    M = L B, where B has orthonormal rows, and B U is itself a uniformly drawn set of orthonormal rows.
    Those are a Gaussian matrix G made orthonormal: C^-1 G, with C C' = G G'.
    """
    gaussian = draw.normal(factor.shape[1], voxels).double()
    lower = torch.linalg.cholesky(gaussian @ gaussian.T)
    return (torch.linalg.solve_triangular(lower, factor.double(), upper=False, left=False) @ gaussian).float()

"""Masks that lose a region or lie outside the brain, and runs that are out of register."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ocl_cli.errors import OclError
from ocl_cli.findings import Remarks, listed
from ocl_cli.imaging.grids import Grid, VolumeGrid
from ocl_cli.imaging.images import ImageSeries
from ocl_cli.imaging.masks import read_mask
from ocl_cli.imaging.registration import run_displacements
from ocl_cli.imaging.sampling import Sampler
from ocl_cli.participant import Array

_MOST_DISPLACEMENT = 0.4
"""In voxels. Half a voxel already mixes neighbours' patterns in equal parts."""


def check_intersection(masks: Mapping[str, Array], remedy: str, remarks: Remarks) -> None:
    """Name the masks to blame if their intersection lacks much of what half of them hold.

    The masks are packed into bits, as there may be one for each of a thousand participants.
    """
    votes = sum(np.unpackbits(bits).astype(np.int32) for bits in masks.values())
    usual, left = np.packbits(2 * votes >= len(masks)), np.count_nonzero(votes == len(masks))
    total = int(np.bitwise_count(usual).sum())
    lost = {name: int(np.bitwise_count(usual & ~bits).sum()) for name, bits in masks.items()}
    if max(lost.values()) > total / 3 or left < total / 2:
        worst = sorted((name for name in lost if 2 * lost[name] > max(lost.values())), key=lost.__getitem__)
        remarks.warn(
            f"Only {left:,} of the usual {total:,} voxels are in all masks: "
            + "; ".join(f"{name} loses {lost[name]:,}" for name in worst[:-6:-1])
            + f". {remedy}"
        )


def check_in_brain(
    mask: Path, grid: Grid, voxels: Array, run: ImageSeries, brain_masks: Sequence[Path], remarks: Remarks
) -> None:
    """Name a mask most of which lies outside the brain masks, or else where the first volume is dark."""
    if not isinstance(grid, VolumeGrid):
        return

    def brain(path: Path) -> Array:
        mask = read_mask({None: path})
        mask.place(run.grid, remarks)
        return (mask.on(grid) > 0)[voxels]

    with suppress(OclError):  # The brain masks are not needed for anything else.
        if brain_masks:
            inside = np.any([brain(path) for path in brain_masks], axis=0)
            where = f"by {brain_masks[0].name}"
        else:
            [volume] = np.nan_to_num(run.read(Sampler(run.grid, run.grid, np.arange(run.grid.size)), 1))
            [values] = np.nan_to_num(run.read(Sampler(run.grid, grid, voxels), 1))
            bright = np.percentile(volume, 98)
            is_centred = np.percentile(volume, 2) < -0.1 * bright
            inside = (values != 0) & (is_centred | (values > 0.1 * bright))
            where = f"in the dark part of {run.paths[0].name}"
        if inside.mean() < 0.5:
            remarks.warn(
                f"{np.count_nonzero(~inside):,} of the {len(voxels):,} voxels of the mask {mask} lie outside "
                f"the brain, {where}. Check that the mask is in the images' space, and its affine."
            )


def check_register(runs: Sequence[ImageSeries], remarks: Remarks) -> None:
    """Name one participant's BOLD runs whose anatomy lies elsewhere than in the others."""
    if not runs or not isinstance(runs[0].grid, VolumeGrid):
        return
    found = dict(zip((run.paths[0] for run in runs), run_displacements(runs, runs[0].grid), strict=True))
    if moved := {path: voxels for path, voxels in found.items() if voxels > _MOST_DISPLACEMENT}:
        sizes = (
            f"{path.name} ({f'by about {voxels:.1f} voxels' if np.isfinite(voxels) else 'far'})"
            for path, voxels in moved.items()
        )
        remarks.warn(
            f"The mean images of {listed(sizes)} are out of register with that of "
            f"{min(found, key=found.__getitem__)}, so a voxel is not one place in all runs. Use a --space "
            "such as T1w, or check the registration: in fMRIPrep's func space each run has its own reference."
        )

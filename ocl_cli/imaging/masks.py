"""Masks, probability maps and atlases, as volumes or surfaces, laid onto a grid."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from ocl_cli.errors import DataError, UsageError
from ocl_cli.findings import Remarks, listed
from ocl_cli.imaging.grids import CORTEX, GrayordinateGrid, Grid, SurfaceGrid, VolumeGrid
from ocl_cli.imaging.images import reading, volume_grid
from ocl_cli.imaging.sampling import box_around, nearest
from ocl_cli.participant import Array

_STRUCTURES = {
    side: nib.cifti2.BrainModelAxis.to_cifti_brain_structure_name(name) for side, name in CORTEX.items()
}
VOLUME = "volume"
_CHUNK = 2**17


@dataclass
class Mask:
    """An image's values on each surface that it covers and, flattened, in a volume."""

    path: Path
    parts: dict[str, Array] = field(default_factory=dict)
    """By CIFTI structure name, or "volume"."""
    names: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each part, the numbers of the named regions."""
    grid: VolumeGrid | None = None

    @property
    def size(self) -> int:
        """How many places are selected."""
        return sum(int(np.count_nonzero(part)) for part in self.parts.values())

    def select(self, labels: Sequence[str], threshold: float | None, remarks: Remarks) -> None:
        """Turn the values into yes and no."""
        if labels:
            self.parts = self._labelled(labels)
        else:
            cut = self._default_threshold(remarks) if threshold is None else threshold
            self.parts = {key: part > cut for key, part in self.parts.items()}
        if not self.size:
            raise DataError(
                f"The mask {self.path} is empty: it selects no voxel. Check it, and --mask-threshold."
            )

    def on(self, grid: Grid) -> Array:
        """(grid.size,) the selection by nearest neighbour: True, or an atlas's code, and else zero."""
        if isinstance(grid, SurfaceGrid):
            return np.concatenate(
                [self._surface(_STRUCTURES[side], count) for side, count in grid.vertices.items()]
            )
        if isinstance(grid, GrayordinateGrid):
            return self._on_grayordinates(grid.axis)
        if self.grid is not None and self.grid.matches(grid):
            return self.parts[VOLUME]
        inside = np.zeros(grid.size, self._dtype)
        if self.grid is not None:
            near = box_around(self.grid, np.flatnonzero(self.parts[VOLUME]), grid)
            for piece in np.split(near, range(_CHUNK, len(near), _CHUNK)):
                inside[piece] = self._volume(grid.affine, grid.indices(piece))
        return inside

    def share_inside(self, grid: Grid) -> float:
        """How much of the mask lies in the field of view."""
        if isinstance(grid, VolumeGrid) and self.grid is not None:
            indices = self.grid.indices(np.flatnonzero(self.parts[VOLUME]))
            return np.count_nonzero(nearest(grid, self.grid.affine, indices) >= 0) / self.size
        return min(1.0, np.count_nonzero(self.on(grid)) / self.size)

    @property
    def _dtype(self) -> Any:
        return next(iter(self.parts.values())).dtype

    def _on_grayordinates(self, axis: Any) -> Array:
        inside = np.zeros(len(axis), self._dtype)
        for structure, count in axis.nvertices.items():
            rows = axis.name == structure
            inside[rows] = self._surface(structure, count)[axis.vertex[rows]]
        if axis.volume_mask.any():
            inside[axis.volume_mask] = self._volume(axis.affine, axis.voxel[axis.volume_mask])
        return inside

    def _volume(self, affine: Array, indices: Array) -> Array:
        if self.grid is None:
            return np.zeros(len(indices), dtype=bool)
        found = nearest(self.grid, affine, indices)
        return (found >= 0) * self.parts[VOLUME][found]

    def _surface(self, structure: str, count: int) -> Array:
        part = self.parts.get(structure, np.zeros(count, dtype=bool))
        if len(part) != count:
            raise DataError(
                f"The mask {self.path} has {len(part):,} vertices a hemisphere and the data have {count:,}. "
                "Resample it to the data's mesh, for instance with wb_command -label-resample."
            )
        return part

    def _values(self) -> Array:
        values = np.unique(np.concatenate([part[part != 0] for part in self.parts.values()]))
        return values[~np.isnan(values)]

    def _default_threshold(self, remarks: Remarks) -> float:
        values = self._values()
        if len(values) < 2:
            return 0
        if np.allclose(values, np.rint(values), rtol=0, atol=1e-3):
            if np.count_nonzero(np.unique(np.rint(values)) > 0) > 1:
                remarks.warn(
                    f"{self.path} has {len(values)} values, and all above 0 are used. "
                    "Choose regions with --mask-label, or a level with --mask-threshold."
                )
            return 0.5
        if values[0] < -0.2 or values[-1] > 1.2:  # interpolation overshoots 0 and 1 a little
            raise UsageError(
                f"{self.path} is no binary mask, atlas or probability map: its values run from "
                f"{values[0]:.3g} to {values[-1]:.3g}. Say which to keep with --mask-threshold."
            )
        remarks.warn(f"{self.path} is a probability map: keeping values above 0.5. See --mask-threshold.")
        return 0.5

    def _labelled(self, labels: Sequence[str]) -> dict[str, Array]:
        chosen = {key: np.zeros(len(part), dtype=bool) for key, part in self.parts.items()}
        for label in labels:
            found = {key: np.abs(part - self._number(key, label)) < 1e-3 for key, part in self.parts.items()}
            if not any(part.any() for part in found.values()):
                names = [name for part in self.names.values() for name in part]
                choices = listed(names or (f"{value:g}" for value in self._values()), 40)
                raise DataError(
                    f"--mask-label {label} selects no voxel of {self.path}. Its labels are: {choices}."
                )
            chosen = {key: chosen[key] | found[key] for key in chosen}
        return chosen

    def _number(self, part: str, label: str) -> float:
        return int(label) if label.isdecimal() else self.names.get(part, {}).get(label, np.nan)


def read_mask(paths: Mapping[str | None, Path]) -> Mask:
    """Read one file, under the key None, or one for each hemisphere."""
    mask = Mask(next(iter(paths.values())))
    for hemisphere, path in paths.items():
        with reading(path):
            image = nib.load(path)
            if isinstance(image, nib.GiftiImage):
                _add_gifti(mask, image, hemisphere or _hemisphere(image, path), path)
            elif isinstance(image, nib.Cifti2Image):
                _add_cifti(mask, image, path)
            else:
                _add_volume(mask, image, path)
    return mask


def _one_map(count: int, path: Path) -> None:
    if count != 1:
        raise DataError(
            f"The mask {path} holds {count} maps. Save the one that you want as a file of its own."
        )


def _add_volume(mask: Mask, image: Any, path: Path) -> None:
    grid = volume_grid(image, path)
    _one_map(int(np.prod(image.shape[3:])), path)
    if mask.grid is not None:
        raise UsageError(
            f"{{hemi}} in --mask is for GIFTI files, but {path} is a volume. Unite the two first."
        )
    mask.grid, mask.parts[VOLUME] = grid, np.asarray(image.dataobj, dtype=np.float32).ravel(order="F")


def _add_gifti(mask: Mask, image: Any, hemisphere: str, path: Path) -> None:
    _one_map(len(image.darrays), path)
    structure = _STRUCTURES[hemisphere]
    mask.parts[structure] = np.asarray(image.darrays[0].data, dtype=np.float32).ravel()
    mask.names[structure] = {getattr(label, "label", ""): label.key for label in image.labeltable.labels}


def _add_cifti(mask: Mask, image: Any, path: Path) -> None:
    _one_map(image.shape[0], path)
    maps, axis = image.header.get_axis(0), image.header.get_axis(1)
    if not isinstance(axis, nib.cifti2.BrainModelAxis):
        raise DataError(f"The mask {path} is parcellated. Give a dense file (.dlabel.nii or .dscalar.nii).")
    values = np.asarray(image.dataobj, dtype=np.float32)[0]
    for structure, count in axis.nvertices.items():
        rows = axis.name == structure
        mask.parts[structure] = np.full(count, np.nan, dtype=np.float32)
        mask.parts[structure][axis.vertex[rows]] = values[rows]
    if axis.volume_mask.any():
        volume = np.full(axis.volume_shape, np.nan, dtype=np.float32)
        volume[*axis.voxel[axis.volume_mask].T] = values[axis.volume_mask]
        mask.grid, mask.parts[VOLUME] = VolumeGrid(volume.shape, axis.affine), volume.ravel(order="F")
    if isinstance(maps, nib.cifti2.LabelAxis):
        names = {name: key for key, (name, _) in maps.label[0].items()}
        mask.names = dict.fromkeys(mask.parts, names)


def _hemisphere(image: Any, path: Path) -> str:
    """From the file's metadata, or else from a name in the style of BIDS, FreeSurfer or Workbench."""
    structures = [part.meta.get("AnatomicalStructurePrimary") for part in (image, *image.darrays)]
    for side, name in CORTEX.items():
        if name in structures or re.search(rf"(^|[._])(hemi-{side}|{side}|{side.lower()}h)[._]", path.name):
            return side
    raise UsageError(f"{path} does not say which hemisphere it is. Put hemi-L or hemi-R in its name.")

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
from ocl_cli.imaging.formats import load_image, reading
from ocl_cli.imaging.geometry import volume_grid
from ocl_cli.imaging.grids import STRUCTURES, GrayordinateGrid, Grid, SurfaceGrid, VolumeGrid
from ocl_cli.imaging.hemispheres import side_of
from ocl_cli.imaging.sampling import box_around, nearest
from ocl_cli.participant import Array

VOLUME = "volume"
_CHUNK = 2**17
_BACKGROUND = re.compile(
    r"back_?ground|unknown|medial.?wall|^un(label|assign|defin)|^(\W*|bg|none|null|empty|outside|clear.*)$",
    re.IGNORECASE,
)


@dataclass
class Mask:
    """An image's values on each surface that it covers and, flattened, in a volume."""

    path: Path
    parts: dict[str, Array] = field(default_factory=dict)
    """By CIFTI structure name, or "volume"."""
    names: dict[str, dict[int, str]] = field(default_factory=dict)
    """For each part, the names of its values. Several values may have one name."""
    grid: VolumeGrid | None = None
    files: dict[Path, list[str]] = field(default_factory=dict)
    """The parts that each file gave."""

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

    def place(self, data: Grid, remarks: Remarks) -> None:
        """Where the mask or the data do not say where their voxels lie, pair them by index, or refuse."""
        own = self.grid
        if own is None or isinstance(data, SurfaceGrid):
            return
        if isinstance(data, GrayordinateGrid):
            own.require_places("A mask for CIFTI data")
        elif unplaced := own.unplaced or data.unplaced:
            is_alike = nib.aff2axcodes(own.affine) == nib.aff2axcodes(data.affine)
            if own.shape != data.shape or not (own.is_list or is_alike):
                differs = "whose axes run another way" if own.shape == data.shape else "of another shape"
                lacking = own if own.unplaced else data
                lacking.require_places(f"Laying the mask {self.path.name} on data {differs}")
            if not own.is_list and not (own.unplaced and data.unplaced):
                remarks.warn(
                    f"{unplaced}. The mask {self.path} has the data's shape and direction of axes, so it is "
                    "applied voxel by voxel. Check that left and right agree.",
                    topic=f"affine of {self.path}",
                )
            self.grid = data

    def on(self, grid: Grid) -> Array:
        """(grid.size,) the selection by nearest neighbour: True, or an atlas's code, and else zero."""
        if isinstance(grid, SurfaceGrid):
            return np.concatenate(
                [self._surface(STRUCTURES[side], count) for side, count in grid.vertices.items()]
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
            found = {key: self._having(key, label) for key in self.parts}
            if not any(part.any() for part in found.values()):
                names = [name for part in self.names.values() for name in part.values()]
                choices = listed(names or (f"{value:g}" for value in self._values()), 40)
                raise DataError(
                    f"--mask-label {label} selects no voxel of {self.path}. Its labels are: {choices}."
                )
            chosen = {key: chosen[key] | found[key] for key in chosen}
        return chosen

    def _having(self, part: str, label: str) -> Array:
        """True where a part has this number, or any number of this name."""
        named = [number for number, name in self.names.get(part, {}).items() if name == label]
        values, found = self.parts[part], np.zeros(len(self.parts[part]), dtype=bool)
        for number in [int(label)] if label.isdecimal() else named:
            found |= np.abs(values - number) < 1e-3
        return found


def is_background(name: str) -> bool:
    """Whether a name is one that atlases give to what lies in no region."""
    return bool(_BACKGROUND.search(name))


def read_mask(paths: Mapping[str | None, Path]) -> Mask:
    """Read one file, under the key None, or one for each hemisphere."""
    mask = Mask(next(iter(paths.values())))
    for side, path in paths.items():
        before = set(mask.parts)
        with reading(path):
            image = None if path.suffix == ".annot" else load_image(path)
            if image is None:
                _add_annotation(mask, STRUCTURES[side_of(path, (), side)], path)
            elif isinstance(image, nib.GiftiImage):
                _add_gifti(mask, image, side, path)
            elif isinstance(image, nib.MGHImage) and image.shape[1:] == (1, 1):  # FreeSurfer's overlay
                mask.parts[STRUCTURES[side_of(path, (), side)]] = image.get_fdata().ravel()
            elif isinstance(image, nib.Cifti2Image):
                _add_cifti(mask, image, path)
            else:
                _add_volume(mask, image, path)
        mask.files[path] = [key for key in mask.parts if key not in before]
    return mask


def _one_map(count: int, path: Path, command: str) -> None:
    if count != 1:
        raise DataError(
            f"The mask {path} holds {count} maps. Save the one that you want as a file of its own, as "
            f"`{command}` does for the first."
        )


def _add_volume(mask: Mask, image: Any, path: Path) -> None:
    grid = volume_grid(image, path)
    _one_map(int(np.prod(image.shape[3:])), path, "fslroi IN OUT 0 1")
    if mask.grid is not None:
        raise UsageError(f"{{hemi}} in --mask is for surfaces, but {path} is a volume. Unite the two first.")
    mask.grid, mask.parts[VOLUME] = grid, np.asarray(image.dataobj, dtype=np.float32).ravel(order="F")


def _add_gifti(mask: Mask, image: Any, side: str | None, path: Path) -> None:
    if image.get_arrays_from_intent("pointset"):
        raise DataError(f"The mask {path} is a mesh. Give a file of labels or values on its vertices.")
    kind = "label" if image.labeltable.labels else "metric"
    _one_map(len(image.darrays), path, f"wb_command -{kind}-merge OUT -{kind} IN -column 1")
    structure = STRUCTURES[side_of(path, [part.meta for part in (image, *image.darrays)], side)]
    mask.parts[structure] = np.asarray(image.darrays[0].data, dtype=np.float32).ravel()
    labels = image.labeltable.labels
    mask.names[structure] = {one.key: one.label for one in labels if getattr(one, "label", None)}


def _add_annotation(mask: Mask, structure: str, path: Path) -> None:
    """A vertex holds a colour, and its number is the row of that colour in the file's table."""
    try:
        colours, table, names = nib.freesurfer.read_annot(path, orig_ids=True)
    except Exception as error:  # nibabel raises this very class.
        if "Color table not found" not in str(error):
            raise ValueError(error) from error
        raise DataError(
            f"{path} has no colour table. Write it again with one, as `mris_label2annot --ctab` does."
        ) from error
    # nibabel leaves the unused rows of a table black, and lists no names for them.
    rows = np.arange(len(table)) if len(names) == len(table) else np.flatnonzero(table[:, 4])
    rows = np.r_[0, rows] if len(names) == len(rows) + 1 and not table[0, 4] else rows
    named = {int(row): name.decode(errors="replace") for row, name in zip(rows, names, strict=True)}
    numbers = {int(table[row, 4]): int(row) for row in rows[::-1] if table[row, 4]}
    if table[0, 4] and not is_background(named[0]):  # In an atlas, 0 would be no region.
        numbers[int(table[0, 4])], named[len(table)] = len(table), named.pop(0)
    mask.parts[structure] = np.array([numbers.get(colour, np.nan) for colour in colours.tolist()], np.float32)
    mask.names[structure] = named


def _add_cifti(mask: Mask, image: Any, path: Path) -> None:
    maps, axis = image.header.get_axis(0), image.header.get_axis(1)
    if not isinstance(axis, nib.cifti2.BrainModelAxis):
        raise DataError(
            f"The mask {path} is parcellated. Make it dense with "
            "`wb_command -cifti-create-dense-from-template DATA OUT.dscalar.nii -cifti IN`."
        )
    _one_map(image.shape[0], path, "wb_command -cifti-merge OUT -cifti IN -column 1")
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
        names = {key: name for key, (name, _) in maps.label[0].items()}
        mask.names = dict.fromkeys(mask.parts, names)

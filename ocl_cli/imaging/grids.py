"""The places that columns stand for: voxels, grayordinates or the vertices of two hemispheres."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import nibabel as nib
import numpy as np

from ocl_cli.errors import DataError
from ocl_cli.participant import Array

CORTEX = {"L": "CortexLeft", "R": "CortexRight"}
STRUCTURES = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}
"""CIFTI's names for what GIFTI calls `CORTEX`."""
_AFFINE_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class VolumeGrid:
    """A 3D lattice. Flat indices count with the first axis fastest, as NIfTI stores them."""

    shape: tuple[int, ...]
    affine: Array
    unplaced: str | None = None
    """Where the affine does not give millimetres in a brain, a clause that names the file and the cause."""
    extension: ClassVar[str] = ".nii.gz"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_list(self) -> bool:
        """Whether it has a single axis, as an imported matrix has."""
        return max(self.shape) == self.size

    def require_places(self, purpose: str) -> None:
        """Refuse what needs to know where the voxels lie, if that is unknown."""
        if not self.unplaced:
            return
        remedy = "Save it as NIfTI with its true affine in both the qform and the sform."
        if self.is_list:
            remedy = "Use whole volumes. A mask for columns must have one value for each column."
        elif np.array_equal(self.affine, np.eye(4)):
            remedy += " `ocl import` takes that from --reference."
        raise DataError(
            f"{self.unplaced}, so its voxels have no known places. {purpose} needs them. {remedy}"
        )

    @property
    def spacing(self) -> Array:
        """(3,) the voxel size in mm."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def name(self) -> str:
        """Equal for equal grids."""
        rounded = np.floor(100 * self.affine + 0.437)  # steps where no usual coordinate lies
        return f"{'x'.join(map(str, self.shape))} {_digest(rounded)}"

    def matches(self, other: "Grid") -> bool:
        """Whether equal indices mean equal places."""
        return (
            isinstance(other, VolumeGrid)
            and self.shape == other.shape
            and np.allclose(self.affine, other.affine, rtol=0, atol=_AFFINE_TOLERANCE)
        )

    def indices(self, voxels: Array) -> Array:
        """(V, 3) the i, j and k of flat indices."""
        return np.column_stack(np.unravel_index(voxels, self.shape, order="F"))

    def places(self, voxels: Array) -> dict[str, Array]:
        """Columns that say where flat indices lie."""
        return dict(zip("ijk", self.indices(voxels).T, strict=True))

    def image(self, values: Array, voxels: Array) -> Any:
        """A NIfTI image of (V,) or (V, n) values, zero elsewhere."""
        volume = _scatter(values, voxels, self.size).reshape(*self.shape, *values.shape[1:], order="F")
        kind = nib.Nifti1Image if max(volume.shape) < 2**15 else nib.Nifti2Image
        image = kind(volume, self.affine)
        image.header.set_xyzt_units("mm")
        if self.unplaced and not np.array_equal(self.affine, np.eye(4)):
            image.set_sform(None, code=0)  # A guessed affine must not be passed on as a known one.
        return image


@dataclass(frozen=True, eq=False)
class GrayordinateGrid:
    """The brain models of a CIFTI file."""

    axis: Any
    extension: ClassVar[str] = ".dscalar.nii"

    @property
    def size(self) -> int:
        return len(self.axis)

    @property
    def name(self) -> str:
        """Equal for equal grids."""
        return f"{self.size} grayordinates {_digest(np.column_stack([self.axis.vertex, self.axis.voxel]))}"

    def matches(self, other: "Grid") -> bool:
        """Whether equal indices mean equal places."""
        return self.name == other.name

    def places(self, voxels: Array) -> dict[str, Array]:
        """Columns that say where flat indices lie: on a vertex or in a voxel, with -1 for the other."""
        indices = dict(zip("ijk", self.axis.voxel[voxels].T, strict=True))
        return {"structure": self.axis.name[voxels], "vertex": self.axis.vertex[voxels], **indices}

    def image(self, values: Array, voxels: Array) -> Any:
        """A CIFTI dense scalar image of (V,) or (V, n) values, zero elsewhere."""
        maps = np.atleast_2d(_scatter(values, voxels, self.size).T)
        names = nib.cifti2.ScalarAxis([str(number + 1) for number in range(len(maps))])
        image = nib.Cifti2Image(maps, (names, self.axis))
        image.nifti_header.set_intent("ConnDenseScalar")
        return image


@dataclass(frozen=True, eq=False)
class SurfaceGrid:
    """The vertices of GIFTI hemispheres, left before right."""

    vertices: dict[str, int]
    """How many each hemisphere, L or R, has."""
    extension: ClassVar[str] = ".func.gii"

    @property
    def size(self) -> int:
        return sum(self.vertices.values())

    @property
    def name(self) -> str:
        """Equal for equal grids."""
        return " ".join(f"{hemisphere}{count}" for hemisphere, count in self.vertices.items())

    def matches(self, other: "Grid") -> bool:
        """Whether equal indices mean equal places."""
        return self.name == other.name

    def span(self, hemisphere: str) -> slice:
        """The flat indices of one hemisphere."""
        start = self.vertices.get("L", 0) if hemisphere == "R" else 0
        return slice(start, start + self.vertices[hemisphere])

    def places(self, voxels: Array) -> dict[str, Array]:
        """Columns that say where flat indices lie."""
        left = self.vertices.get("L", 0)
        return {"hemi": np.where(voxels < left, "L", "R"), "vertex": voxels - left * (voxels >= left)}

    def image(self, values: Array, voxels: Array, hemisphere: str | None = None) -> Any:
        """A GIFTI image of (V,) or (V, n) values: of one hemisphere, or else of both end to end."""
        full = _scatter(values, voxels, self.size)
        maps = np.atleast_2d((full if hemisphere is None else full[self.span(hemisphere)]).T)
        meta = {} if hemisphere is None else {"AnatomicalStructurePrimary": CORTEX[hemisphere]}
        arrays = [nib.gifti.GiftiDataArray(np.ascontiguousarray(row)) for row in maps]
        return nib.GiftiImage(darrays=arrays, meta=nib.gifti.GiftiMetaData(meta))


Grid = VolumeGrid | GrayordinateGrid | SurfaceGrid


def images(grid: Grid, values: Array, voxels: Array) -> list[tuple[dict[str, str], Any]]:
    """The files that hold these values, each with the entities that it adds: two on a GIFTI surface."""
    if isinstance(grid, SurfaceGrid):
        return [({"hemi": side}, grid.image(values, voxels, side)) for side in grid.vertices]
    return [({}, grid.image(values, voxels))]


def _scatter(values: Array, voxels: Array, size: int) -> Array:
    if np.array_equal(voxels, np.arange(size)):
        return np.asarray(values, np.float32, order="F")
    full = np.zeros((size, *values.shape[1:]), dtype=np.float32, order="F")
    full[voxels] = values
    return full


def _digest(numbers: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(numbers, dtype="<f8").tobytes()).hexdigest()[:8]

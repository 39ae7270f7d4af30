"""Whether a volume's header says where its voxels lie, in millimetres."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from ocl_cli.errors import DataError
from ocl_cli.imaging.grids import VolumeGrid
from ocl_cli.participant import Array

_MM_PER_UNIT = {1: 1e3, 3: 1e-3}
"""By NIfTI's codes for metres and microns."""
_SMALLEST_IMAGE_MM, _LARGEST_VOXEL_MM = 1, 100
_ALIGNED = 2
"""NIfTI's code for a transform to some other image, which need not be the same one in both forms."""


def volume_grid(image: Any, path: Path) -> VolumeGrid:
    """The grid of an image that has three axes of space."""
    if not isinstance(image, nib.spatialimages.SpatialImage) or len(image.shape) < 3:
        raise DataError(f"{path} is not a volume image with three axes of space.")
    if image.get_data_dtype().kind not in "iuf":
        raise DataError(f"{path} holds {image.get_data_dtype()} values; real numbers are needed.")
    if min(image.shape) < 1:
        raise DataError(f"{path} has the shape {image.shape} and so no values. Write it again.")
    if not np.isfinite(image.affine).all() or np.linalg.matrix_rank(image.affine[:3, :3], rtol=1e-6) < 3:
        raise DataError(f"{path} has an affine that places no voxel. Mend its sform or qform.")
    shape = tuple(int(size) for size in image.shape[:3])
    unit = int(image.header["xyzt_units"]) & 7 if isinstance(image, nib.Nifti1Pair) else 0
    affine = np.diag([_MM_PER_UNIT.get(unit, 1.0)] * 3 + [1]) @ image.affine
    if fault := _fault(image, VolumeGrid(shape, affine)):
        return VolumeGrid(shape, image.affine, f"{path} {fault}")
    return VolumeGrid(shape, affine)


def _fault(image: Any, grid: VolumeGrid) -> str | None:
    """Why the affine that nibabel gives cannot be believed. It makes one up where the file has none."""
    if grid.is_list:
        return f"is a list of columns ({' x '.join(map(str, grid.shape))})"
    if isinstance(image, nib.Nifti1Pair):
        if fault := _fault_of_forms(image, grid):
            return fault
    elif isinstance(image, nib.AnalyzeImage):
        matrix = Path(str(image.file_map["mat"].filename))
        if not matrix.is_file() or not matrix.stat().st_size:
            return "is an Analyze image without SPM's .mat file, and has no affine or orientation"
    if np.array_equal(image.affine, np.eye(4)):
        return "has the identity for an affine, as arrays get that never had one"
    if (grid.spacing * grid.shape).max() < _SMALLEST_IMAGE_MM or grid.spacing.max() > _LARGEST_VOXEL_MM:
        return f"has voxels of {grid.spacing.max():g} mm by its affine and its spatial units (xyzt_units)"
    return None


def _fault_of_forms(image: Any, grid: VolumeGrid) -> str | None:
    """The sform counts. The qform may lead to another space, but never to a mirror image."""
    header = image.header
    qform_code, sform_code = int(header["qform_code"]), int(header["sform_code"])
    if not (qform_code or sform_code):
        return "has no affine (neither a qform nor an sform)"
    if not sform_code:  # On loading, nibabel turns a voxel size of 0 into 1.
        with image.file_map.get("header", image.file_map["image"]).get_prepare_fileobj("rb") as stream:
            sizes = image.header_class.from_fileobj(stream, check=False)["pixdim"][1:4]
        return None if sizes.all() else "has no affine (no sform, and a qform with a voxel size of 0)"
    with suppress(ValueError, nib.spatialimages.HeaderDataError):  # A qform that is no rotation says nothing.
        if qform_code:
            change = np.linalg.inv(header.get_qform()) @ header.get_sform()
            if _is_mirrored(change[:3, :3]):
                return "has a qform and an sform that mirror each other, as when left and right are flipped"
            centre = np.array(grid.shape) / 2
            shift = np.linalg.norm(nib.affines.apply_affine(change, centre) - centre)
            if qform_code == sform_code != _ALIGNED and shift > 1:
                return f"has a qform and an sform that name one space but lie {shift:.0f} voxels apart"
    return None


def _is_mirrored(change: Array) -> bool:
    """Whether the handedness differs, or two axes run backwards, as when LPS is taken for RAS."""
    return bool(np.linalg.det(change) < 0 or (np.diag(change) < -0.9 * np.linalg.norm(change, axis=0)).any())

"""Reading NIfTI, CIFTI and GIFTI series a piece at a time."""

import math
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np

from ocl_cli.bids.metadata.text import read_start
from ocl_cli.bids.query.names import BidsFile
from ocl_cli.errors import DataError, InputOutputError, OclError
from ocl_cli.imaging.grids import GrayordinateGrid, SurfaceGrid, VolumeGrid
from ocl_cli.imaging.sampling import Sampler
from ocl_cli.participant import Array

try:
    from isal import igzip as gzip
    from isal.isal_zlib import error as InflateError
except ImportError:  # ISA-L inflates about twice as fast, but is not built for every platform
    import gzip  # type: ignore[no-redef]

    InflateError = zlib.error  # type: ignore[assignment]

_PIECE_BYTES = 4 * 2**20
_SECONDS_PER_UNIT = {"msec": 1e-3, "usec": 1e-6}
_DAMAGE: tuple[Any, ...] = (
    OSError,
    EOFError, ExpatError, ElementTree.ParseError, InflateError, zlib.error, KeyError, TypeError, ValueError,
    nib.filebasedimages.ImageFileError, nib.spatialimages.HeaderDataError, nib.cifti2.Cifti2HeaderError,
    nib.wrapstruct.WrapStructError,
)  # fmt: skip


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the many ways in which an image fails to be read into errors that name it."""
    if not read_start(path, 64):
        raise DataError(f"{path} is empty (0 bytes). Copy or fetch it again.")
    try:
        yield
    except OclError:
        raise
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise InputOutputError(f"Reading {path} failed: {error.strerror}. Check the disk.") from error
        raise DataError(
            f"{path} is truncated, damaged or no image ({error}). Copy or fetch it again."
        ) from error


def volume_grid(image: Any, path: Path) -> VolumeGrid:
    """The grid of an image that has three axes of space."""
    if not isinstance(image, nib.spatialimages.SpatialImage) or len(image.shape) < 3:
        raise DataError(f"{path} is not a volume image with three axes of space.")
    if image.get_data_dtype().kind not in "iuf":
        raise DataError(f"{path} holds {image.get_data_dtype()} values; real numbers are needed.")
    if min(image.shape) < 1:
        raise DataError(f"{path} has the shape {image.shape} and so no values. Write it again.")
    if not np.isfinite(image.affine).all() or abs(np.linalg.det(image.affine)) < 1e-12:
        raise DataError(f"{path} has an affine that places no voxel. Mend its sform or qform.")
    return VolumeGrid(tuple(int(size) for size in image.shape[:3]), image.affine)


@dataclass(frozen=True, eq=False)
class VolumeSeries:
    """A NIfTI series, compressed or not."""

    path: Path
    grid: VolumeGrid
    volumes: int
    header_step: float | None
    """The repetition time that the header claims, in seconds."""
    stored: Any
    """nibabel's record of the data's offset, type and scaling."""

    def read(self, sampler: Sampler, volumes: int | None = None) -> Array:
        """(T, V) float32 in one pass, which holds only a few volumes at a time."""
        count = min(volumes or self.volumes, self.volumes)
        result = np.empty((count, len(sampler.voxels)), dtype=np.float32)
        volume_bytes = self.grid.size * self.stored.dtype.itemsize
        step = min(count, max(1, _PIECE_BYTES // volume_bytes))
        buffer = np.empty((step, self.grid.size), dtype=self.stored.dtype)
        with reading(self.path), _open(self.path) as stream, np.errstate(over="ignore", invalid="ignore"):
            stream.read(self.stored.offset)
            for start in range(0, count, step):
                piece = buffer[: count - start]
                if stream.readinto(piece.reshape(-1).view(np.uint8)) != piece.nbytes:
                    raise EOFError(f"it ends before volume {start + len(piece)} of {self.volumes}")
                result[start : start + step] = sampler(piece, self.stored.slope, self.stored.inter)
            stream.read(1)  # reaching the end is what verifies the checksum
        return result


@dataclass(frozen=True, eq=False)
class GrayordinateSeries:
    """A CIFTI dense series."""

    path: Path
    grid: GrayordinateGrid
    volumes: int
    header_step: float | None
    stored: Any

    def read(self, sampler: Sampler, volumes: int | None = None) -> Array:
        """(T, V) float32. The file holds one grayordinate after another, so it is read by columns."""
        voxels = sampler.voxels
        result = np.empty((self.volumes, len(voxels)), dtype=np.float32)
        step = max(1, _PIECE_BYTES // (4 * self.volumes))
        with reading(self.path):
            for start in np.unique(voxels // step) * step:
                wanted = slice(*np.searchsorted(voxels, [start, start + step]))
                result[:, wanted] = self.stored[:, int(start) : int(start + step)][:, voxels[wanted] - start]
        return result[:volumes]


@dataclass(frozen=True, eq=False)
class SurfaceSeries:
    """One GIFTI series for each hemisphere."""

    paths: dict[str, Path]
    grid: SurfaceGrid
    volumes: int
    header_step: None = None

    def read(self, sampler: Sampler, volumes: int | None = None) -> Array:
        """(T, V) float32, holding one hemisphere at a time."""
        voxels = sampler.voxels
        result = np.empty((self.volumes, len(voxels)), dtype=np.float32)
        for hemisphere, path in self.paths.items():
            span = self.grid.span(hemisphere)
            wanted = slice(*np.searchsorted(voxels, [span.start, span.stop]))
            if wanted.start < wanted.stop:
                with reading(path):
                    arrays = nib.GiftiImage.from_filename(path).darrays
                    columns = np.column_stack([array.data[voxels[wanted] - span.start] for array in arrays])
                    result[:, wanted] = columns.reshape(wanted.stop - wanted.start, self.volumes).T
        return result[:volumes]


Series = VolumeSeries | GrayordinateSeries | SurfaceSeries


def open_series(files: Sequence[BidsFile]) -> Series:
    """Read a series' header, and make sure that all of its data are there."""
    if files[0].extension == ".func.gii":
        return _open_surfaces(files)
    path = files[0].path
    with reading(path):
        image: Any = nib.load(path, mmap=False)
        series = _open_cifti(image, path) if isinstance(image, nib.Cifti2Image) else _open_nifti(image, path)
        _check_length(path, image.dataobj.offset + math.prod(image.shape) * image.dataobj.dtype.itemsize)
    return series


def _open_nifti(image: Any, path: Path) -> VolumeSeries:
    grid = volume_grid(image, path)
    if sum(size > 1 for size in image.shape[3:]) > 1:
        raise DataError(
            f"{path} has the shape {image.shape}; a series has one axis beyond the three of space."
        )
    step = None
    if len(image.shape) == 4:
        unit = nib.nifti1.unit_codes.label.get(int(image.header["xyzt_units"]) & 0x38)
        step = float(image.header.get_zooms()[3]) * _SECONDS_PER_UNIT.get(str(unit), 1.0)
    return VolumeSeries(path, grid, math.prod(image.shape[3:]), step, image.dataobj)


def _open_cifti(image: Any, path: Path) -> GrayordinateSeries:
    axes = [image.header.get_axis(number) for number in range(image.ndim)]
    if len(axes) != 2 or not isinstance(axes[1], nib.cifti2.BrainModelAxis):
        raise DataError(f"{path} is not a dense CIFTI series: its columns are not grayordinates.")
    step = getattr(axes[0], "step", None)
    return GrayordinateSeries(path, GrayordinateGrid(axes[1]), image.shape[0], step, image.dataobj)


def _open_surfaces(files: Sequence[BidsFile]) -> SurfaceSeries:
    paths = {file.entities.get("hemi", "L"): file.path for file in files}
    if not paths.keys() <= {"L", "R"}:
        raise DataError(f"{files[0].path} must be named hemi-L or hemi-R.")
    shapes = {hemisphere: _surface_shape(path) for hemisphere, path in paths.items()}
    lengths = [volumes for volumes, _ in shapes.values()]
    if len(set(lengths)) > 1:
        raise DataError(
            f"{files[0].path} has {lengths[0]} volumes, but the other hemisphere has {lengths[1]}."
        )
    grid = SurfaceGrid({hemisphere: vertices for hemisphere, (_, vertices) in shapes.items()})
    return SurfaceSeries(paths, grid, lengths[0])


def _surface_shape(path: Path) -> tuple[int, int]:
    """Volumes and vertices from the first tags: nibabel would decode the whole file."""
    with reading(path), path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 256))
        if b"</GIFTI>" not in stream.read():
            raise EOFError("its closing tag is missing")
        stream.seek(0)
        tags = {}
        for _, element in ElementTree.iterparse(stream, events=["start"]):
            tags[element.tag] = element.attrib
            if element.tag == "DataArray":
                break
        volumes = int(tags["GIFTI"]["NumberOfDataArrays"]) * int(tags["DataArray"].get("Dim1", 1))
        return volumes, int(tags["DataArray"]["Dim0"])


def _open(path: Path) -> Any:
    return gzip.open(path, "rb") if path.suffix.lower() == ".gz" else path.open("rb")


def _check_length(path: Path, expected: int) -> None:
    """A gzip file ends with its length, so only one that seems wrong (or has several members) is inflated."""
    length = path.stat().st_size
    if path.suffix.lower() == ".gz":
        with path.open("rb") as stream:
            stream.seek(-4, os.SEEK_END)
            if int.from_bytes(stream.read(4), "little") == expected % 2**32:
                return
        with _open(path) as stream:
            length = sum(len(piece) for piece in iter(lambda: stream.read(_PIECE_BYTES), b""))
    if length < expected:
        raise EOFError(f"it has {length:,} of the {expected:,} bytes that its header announces")

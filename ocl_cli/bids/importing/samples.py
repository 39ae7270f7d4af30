"""A sample that is to be imported, and the file that holds it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ocl_cli.errors import DataError, UsageError
from ocl_cli.findings import Remarks, listed
from ocl_cli.imaging import matrices
from ocl_cli.imaging.files import read_start
from ocl_cli.imaging.grids import Grid, VolumeGrid
from ocl_cli.imaging.hemispheres import sided_path
from ocl_cli.imaging.images import ImageSeries, open_series, open_surfaces
from ocl_cli.imaging.sampling import Sampler
from ocl_cli.participant import Array

GLMSINGLE_ESTIMATES = ("modelmd", "betasmd")
"""Their names in MATLAB and in Python. Trials are the last axis."""


@dataclass(frozen=True)
class Source:
    """An image, or an array in a file, with how it is to be read."""

    path: Path
    variable: str | None = None
    transpose: bool = False
    reference: Path | None = None
    is_of_glmsingle: bool = False
    """Whether it was found in GLMsingle's folder, and not named by the user."""

    @property
    def files(self) -> set[Path]:
        """All that it is read from."""
        own = {sided_path(side, str(self.path)) for side in "LR"}
        return own | {self.reference} if self.reference else own


@dataclass(frozen=True)
class Sample:
    """One row of the data set. The samples of one source take its volumes in order."""

    participant: str
    source: Source
    entities: dict[str, str] = field(default_factory=dict)
    """Those of `ses`, `task` and `space` that are known."""
    cells: dict[str, str] = field(default_factory=dict)
    """Its run and its labels."""


@dataclass(frozen=True, eq=False)
class Contents:
    """A source as its header describes it."""

    path: Path
    grid: Grid
    read: Callable[[], Array]
    """Gives (samples, grid.size)."""
    is_image: bool = False


def open_source(source: Source, count: int, remarks: Remarks) -> Contents:
    """Read the header of a source, which must hold `count` samples."""
    path = source.path
    if path.name.lower().endswith(matrices.EXTENSIONS):
        return _open_array(source, count, remarks)
    series = open_image(path)
    if series.volumes != count:
        raise DataError(f"{path} has {series.volumes} volumes, but {count} rows name it. Give each one row.")
    return Contents(path, series.grid, partial(read_image, path), is_image=True)


def open_image(path: Path) -> ImageSeries:
    """Read the header of an image, or those of a GIFTI pair whose name has `{hemi}`."""
    name = path.name.lower()
    if "{hemi}" in str(path):
        return open_surfaces({side: sided_path(side, str(path)) for side in "LR"})
    if name.endswith(".gii"):
        return open_surfaces({None: path}, default="R" if re.search(r"(^|[._])r[._]|hemi-r", name) else "L")
    if name.endswith((".nii", ".nii.gz", ".img", ".hdr")):
        return open_series(path.with_suffix(".img") if name.endswith(".hdr") else path)
    read_start(path)
    raise DataError(
        f"{path} is no NIfTI, CIFTI or GIFTI image, no {listed(matrices.EXTENSIONS)} file, and no folder of "
        "SPM or GLMsingle. Name one of these."
    )


def read_image(path: Path) -> Array:
    """(volumes, grid.size) all values of an image."""
    series = open_image(path)
    return series.read(Sampler(series.grid, series.grid, np.arange(series.grid.size)))


def _open_array(source: Source, count: int, remarks: Remarks) -> Contents:
    path = source.path
    name, shape = _chosen_array(source)
    samples_last = source.transpose or name in GLMSINGLE_ESTIMATES or len(shape) > 2
    if count == 1 and (len(shape) == 3 or math.prod(shape) == max(shape)):
        samples_last, shape = True, (*shape, 1) if len(shape) == 3 else (max(shape), 1)
    space, found = (shape[:-1], shape[-1]) if samples_last else (shape[1:], shape[0])
    size = " x ".join(map(str, shape))
    if len(shape) not in (2, 3, 4):
        raise DataError(f"{path} is {size}. Give samples x voxels, or X x Y x Z x samples.")
    if found != count:
        problem = f"{path} is {size}, so it holds {found} samples, but {count} rows or trials name it."
        if space == (count,) and name not in GLMSINGLE_ESTIMATES:
            remedy = "drop --transpose" if source.transpose else "give --transpose"
            raise DataError(f"{problem} It seems to be transposed: {remedy}.")
        raise DataError(
            f"{problem} Give each one row. Samples are the {'last' if samples_last else 'first'} axis."
        )
    if space == (count,) and not samples_last:
        remarks.warn(f"{path} is square. Its rows are taken as samples; see --transpose.", topic="square")
    grid = _placed(source, (*space, 1, 1)[:3])

    def read() -> Array:
        values = matrices.read_array(path, name)
        return values.reshape(-1, count, order="F").T if samples_last else values

    return Contents(path, grid, read, is_image=source.reference is not None)


def _chosen_array(source: Source) -> tuple[str, matrices.Shape]:
    """The named array, or GLMsingle's, or the only one that is more than a vector."""
    shapes = {
        name: shape for name, shape in matrices.array_shapes(source.path).items() if math.prod(shape) > 1
    }
    if source.variable and "" not in shapes:
        names = [name for name in shapes if name == source.variable]
    else:
        names = [name for name in shapes if name in GLMSINGLE_ESTIMATES]
        names = (
            names or [name for name, shape in shapes.items() if math.prod(shape) > max(shape)] or [*shapes]
        )
    if not shapes:
        raise DataError(f"{source.path} holds no array of real numbers. Save one, outside of any structure.")
    if len(names) != 1:
        raise UsageError(f"{source.path} has the arrays {listed(shapes)}. Choose one with --variable.")
    return names[0], shapes[names[0]]


def _placed(source: Source, shape: matrices.Shape) -> VolumeGrid:
    """An array has no affine, unless a reference image lends it one."""
    if source.reference is None:
        return VolumeGrid(shape, np.eye(4))
    grid = open_series(source.reference).grid
    if not isinstance(grid, VolumeGrid) or grid.shape != shape:
        raise DataError(
            f"The volumes of {source.path} are {'x'.join(map(str, shape))}, but {source.reference} "
            f"has the grid {grid.name}. Give --reference an image that they were estimated from."
        )
    return grid

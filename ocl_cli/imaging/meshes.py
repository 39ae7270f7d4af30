"""Cortical meshes: where the vertices of a surface grid lie, and which are joined."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ocl_cli.errors import DataError, UsageError
from ocl_cli.imaging.grids import Grid, SurfaceGrid, VolumeGrid
from ocl_cli.imaging.images import reading
from ocl_cli.participant import Array

_STRUCTURES = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}


@dataclass(frozen=True, eq=False)
class Mesh:
    """One hemisphere."""

    path: Path
    points: Array
    """(n, 3) in mm."""
    faces: Array
    """(m, 3) vertex numbers."""
    places: Array
    """(n,) each vertex's flat index in the grid; -1 for those that it lacks, such as the medial wall's."""


def read_meshes(grid: Grid, pattern: Path | None) -> dict[str, Mesh]:
    """The mesh of each hemisphere that the grid has, from a path that holds `{hemi}` if there are two."""
    places = _places(grid)
    if pattern is None:
        return {}
    if not places:
        raise UsageError("--mesh is for data on a surface, and these are volumes. Drop it.")
    if len(places) > 1 and "{hemi}" not in str(pattern):
        raise UsageError(f"The data have two hemispheres, so --mesh {pattern} needs {{hemi}} for L and R.")
    return {
        side: _read(Path(str(pattern.expanduser()).replace("{hemi}", side)), own)
        for side, own in places.items()
    }


def has_surface(grid: Grid) -> bool:
    """Whether some of its places are vertices."""
    return bool(_places(grid))


def _places(grid: Grid) -> dict[str, Array]:
    if isinstance(grid, VolumeGrid):
        return {}
    if isinstance(grid, SurfaceGrid):
        return {side: np.arange(grid.size)[grid.span(side)] for side in grid.vertices}
    places = {}
    for side, structure in _STRUCTURES.items():
        if structure in grid.axis.nvertices:
            rows = np.flatnonzero(grid.axis.name == structure)
            places[side] = np.full(grid.axis.nvertices[structure], -1)
            places[side][grid.axis.vertex[rows]] = rows
    return places


def _read(path: Path, places: Array) -> Mesh:
    from nilearn.surface import load_surf_mesh

    with reading(path):
        mesh = load_surf_mesh(path)
        points, faces = np.asarray(mesh.coordinates, float), np.asarray(mesh.faces, int)
    if len(points) != len(places):
        raise DataError(
            f"The mesh {path} has {len(points):,} vertices, but that hemisphere of the data has "
            f"{len(places):,}. Give the midthickness surface of the data's own space and density."
        )
    if not np.isfinite(points).all() or not len(faces) or faces.min() < 0 or faces.max() >= len(points):
        raise DataError(f"The mesh {path} is damaged: its triangles do not fit its vertices. Copy it again.")
    return Mesh(path, points, faces, places)

"""Cortical meshes: where the vertices of a surface grid lie, and which are joined."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np

from ocl_cli.errors import DataError, UsageError
from ocl_cli.imaging.files import read_start
from ocl_cli.imaging.formats import load_image, reading
from ocl_cli.imaging.grids import STRUCTURES, Grid, SurfaceGrid, VolumeGrid
from ocl_cli.imaging.hemispheres import side_of, sided_path
from ocl_cli.participant import Array

_FREESURFER_MESH = b"\xff\xff\xfe"
_UNFOLDED = re.compile(
    r"(?:^|[._-])((?:very|semi)?_?(?:inflated|infl|spher(?:e|ical)|flat)|ellipsoid|hull)(?:$|[._-])"
)
_PATCH_MM = 50
"""A smaller piece of cortex may well be flat."""
_HEMISPHERE_MM, _FOLDED_VERTICES = 120, 2000
"""A mesh that is longer and has more vertices is a human hemisphere, and fine enough to show folds."""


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
    kind: str = ""
    """GIFTI's GeometricType."""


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
        side: _read(sided_path(side, str(pattern.expanduser())), side, own) for side, own in places.items()
    }


def check_anatomical(mesh: Mesh, side: str) -> None:
    """Refuse a mesh whose distances and coordinates are not those of this hemisphere, in mm."""
    if fault := _fault(mesh, side):
        raise DataError(
            f"The mesh {mesh.path} {fault}, so it does not give millimetres in a brain. "
            f"Give --searchlight the midthickness surface of hemisphere {side}."
        )


def _fault(mesh: Mesh, side: str) -> str | None:
    from scipy.spatial import ConvexHull

    for text, source in ((mesh.kind, "GeometricType"), (mesh.path.name, "name")):
        if found := _UNFOLDED.search(text.lower()):
            return f"says `{found[1]}` in its {source}"
    points = mesh.points[np.unique(mesh.faces)]
    centred, length = points - points.mean(axis=0), np.ptp(points, axis=0).max()
    if not 1 <= length <= 1000:
        return f"is {length:.3g} units long"
    if np.linalg.matrix_rank(centred, rtol=1e-3) < 3:
        return "is flat" if length > _PATCH_MM else None
    # On a sphere, the squared length of a point is a linear function of it.
    linear, squares = np.c_[centred, np.ones(len(points))], (centred**2).sum(axis=1)
    if (squares - linear @ np.linalg.lstsq(linear, squares)[0]).std() < 1e-3 * squares.mean():
        return "is a sphere"
    if length > _HEMISPHERE_MM and len(points) > _FOLDED_VERTICES:
        edges = mesh.points[mesh.faces[:, 1:]] - mesh.points[mesh.faces[:, :1]]
        area = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1).sum() / 2
        if area < 1.1 * ConvexHull(points).area:  # It is 1.6 times as large in fsaverage's white surface.
            return "is inflated or flat: it has no folds"
        if (x := points[:, 0].mean()) * (1 if side == "L" else -1) > 20:
            return f"lies in the other hemisphere, around x = {x:.0f}"
    return None


def has_surface(grid: Grid) -> bool:
    """Whether some of its places are vertices."""
    return bool(_places(grid))


def _places(grid: Grid) -> dict[str, Array]:
    if isinstance(grid, VolumeGrid):
        return {}
    if isinstance(grid, SurfaceGrid):
        return {side: np.arange(grid.size)[grid.span(side)] for side in grid.vertices}
    places = {}
    for side, structure in STRUCTURES.items():
        if structure in grid.axis.nvertices:
            rows = np.flatnonzero(grid.axis.name == structure)
            places[side] = np.full(grid.axis.nvertices[structure], -1)
            places[side][grid.axis.vertex[rows]] = rows
    return places


def _read(path: Path, side: str, places: Array) -> Mesh:
    with reading(path):
        points, faces, metadata = _load(path)
    side_of(path, metadata, side)
    if len(points) != len(places):
        raise DataError(
            f"The mesh {path} has {len(points):,} vertices, but that hemisphere of the data has "
            f"{len(places):,}. Give the midthickness surface of the data's own space and density."
        )
    if not np.isfinite(points).all() or not len(faces) or faces.min() < 0 or faces.max() >= len(points):
        raise DataError(f"The mesh {path} is damaged: its triangles do not fit its vertices. Copy it again.")
    kind = next((part["GeometricType"] for part in metadata if "GeometricType" in part), "")
    return Mesh(path, points, faces, places, kind)


def _load(path: Path) -> tuple[Array, Array, list[dict[str, str]]]:
    """The points, the triangles and the metadata of a FreeSurfer or GIFTI surface."""
    if read_start(path).startswith(_FREESURFER_MESH):
        with warnings.catch_warnings(action="ignore"):  # nibabel warns where there is no `cras`.
            points, faces, volume = nib.freesurfer.read_geometry(path, read_metadata=True)
        return points + volume.get("cras", 0), faces.astype(int), []
    if not path.name.lower().endswith((".gii", ".gii.gz")):
        raise DataError(
            f"The mesh {path} is no GIFTI or FreeSurfer surface. "
            "Convert it with `mris_convert IN OUT.surf.gii`."
        )
    image = load_image(path)
    arrays = [image.get_arrays_from_intent(intent) for intent in ("pointset", "triangle")]
    if not all(arrays):
        raise DataError(f"{path} is no mesh: it lacks points or triangles. Give a .surf.gii file.")
    metadata = [dict(part.meta) for part in (image, *image.darrays)]
    return arrays[0][0].data.astype(float), arrays[1][0].data.astype(int), metadata

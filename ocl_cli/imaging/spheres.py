"""The spheres of a searchlight: balls in a volume, and discs along a surface."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from ocl_cli.errors import DataError
from ocl_cli.imaging.grids import GrayordinateGrid, Grid, VolumeGrid
from ocl_cli.imaging.meshes import Mesh
from ocl_cli.limits import MAX_SPHERE_VOXELS
from ocl_cli.participant import Array

_TOLERANCE = 1e-3  # In mm: a voxel exactly on the sphere is inside, however its affine was rounded.
_CENTRES_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Spheres:
    """One sphere around each of S voxels, in an order that keeps neighbours together."""

    centres: Array
    """(S,) flat indices."""
    points: Array
    """(S, 3) their places in mm."""
    members: list[Array]
    """Each sphere's flat indices."""

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def sizes(self) -> Array:
        """(S,) the voxels in each."""
        return np.array([len(members) for members in self.members])


def find_spheres(grid: Grid, voxels: Array, radius: float, meshes: Mapping[str, Mesh]) -> Spheres:
    """The spheres around, and among, these flat indices. None spans two hemispheres' meshes."""
    found = [sphere for mesh in meshes.values() for sphere in _discs(mesh, voxels, radius)]
    if isinstance(grid, VolumeGrid):
        found += _balls(voxels, apply_affine(grid.affine, grid.indices(voxels)), radius)
    elif isinstance(grid, GrayordinateGrid) and len(deep := voxels[grid.axis.volume_mask[voxels]]):
        found += _balls(deep, apply_affine(grid.axis.affine, grid.axis.voxel[deep]), radius)
    if not found:
        raise DataError("No voxel or vertex is in half of the participants' masks, so there is no sphere.")
    centres, points, members = zip(*found, strict=True)
    return Spheres(np.array(centres), np.array(points), list(members))


def _balls(voxels: Array, points: Array, radius: float) -> Iterator[tuple[int, Array, Array]]:
    tree = KDTree(points)
    for batch in _batches(points):
        near = tree.query_ball_point(points[batch], radius + _TOLERANCE, return_sorted=True)
        for centre, members in zip(batch, near, strict=True):
            yield voxels[centre], points[centre], _checked(voxels[members], radius)


def _discs(mesh: Mesh, voxels: Array, radius: float) -> Iterator[tuple[int, Array, Array]]:
    """Distances are the shortest paths along edges, so a disc never jumps a sulcus."""
    edges = np.unique(np.sort(mesh.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1), axis=0)
    lengths = np.linalg.norm(mesh.points[edges[:, 0]] - mesh.points[edges[:, 1]], axis=1)
    ends = edges.T.astype(np.int32)
    graph = csr_array((np.maximum(lengths, 1e-9), (ends[0], ends[1])), (len(mesh.points),) * 2)
    is_used = np.isin(mesh.places, voxels)
    used = np.flatnonzero(is_used)
    for batch in _batches(mesh.points[used]) if len(used) else ():
        distances = dijkstra(graph, directed=False, indices=used[batch], limit=radius + _TOLERANCE)
        for centre, inside in zip(used[batch], np.isfinite(distances) & is_used, strict=True):
            yield mesh.places[centre], mesh.points[centre], _checked(mesh.places[inside], radius)


def _batches(points: Array) -> Iterator[Array]:
    """Positions in the order of a k-d tree's leaves, in which any stretch lies close together."""
    order = KDTree(points).indices
    return (order[start : start + _CENTRES_AT_ONCE] for start in range(0, len(order), _CENTRES_AT_ONCE))


def _checked(members: Array, radius: float) -> Array:
    if len(members) > MAX_SPHERE_VOXELS:
        raise DataError(
            f"--searchlight {radius:g} gives spheres of {len(members):,} voxels; the limit is "
            f"{MAX_SPHERE_VOXELS:,}. Choose a smaller radius, a coarser grid with --resample, or --regions."
        )
    return members.astype(np.int32)

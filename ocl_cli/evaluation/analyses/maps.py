"""Maps: which voxels carry a class, and where the group can be decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ocl_cli.imaging.grids import Grid
from ocl_cli.method.numerics.standardise import standardised
from ocl_cli.participant import Array, Labelled, Participant


def class_maps(participant: Participant, probabilities: Array) -> Array:
    """(V, k) each voxel's correlation with the decoded probability of each class.

    This is a pattern in the sense of Haufe and others (2014). A decoder's weights would also light up
    voxels that merely cancel noise.
    """
    samples, evidence = standardised(participant)[participant.usable], probabilities[participant.usable]
    evidence = (evidence - evidence.mean(axis=0)).astype(np.float32)
    lengths = np.outer(np.linalg.norm(samples, axis=0), np.linalg.norm(evidence, axis=0))
    return samples.T @ evidence / np.maximum(lengths, 1e-12)


def group_patterns(people: Sequence[Labelled], classes: Sequence[str]) -> tuple[Array, Array]:
    """The V grid indices that anybody has, and (V, k) the mean of `class_maps` for true labels.

    Each mean is over those who have that voxel and that class.
    """
    voxels = np.unique(np.concatenate([one.participant.voxels for one in people]))
    total, count = np.zeros((2, len(voxels), len(classes)), np.float32)
    for one in people:
        shows = (one.labels[:, None] == np.array(classes, object)) & one.has_class[:, None]
        rows = voxels.searchsorted(one.participant.voxels)
        total[rows] += class_maps(one.participant, shows.astype(np.float32))
        count[rows] += shows.any(axis=0)
    return voxels, total / np.maximum(count, 1)


@dataclass(frozen=True, eq=False)
class GroupMaps:
    """Where ocl decodes, in V places of a grid that everybody shares."""

    grid: Grid
    voxels: Array
    accuracy: Array
    p: Array
    """Corrected for the family of regions or spheres."""


def paint(atlases: Sequence[Mapping[str, Array]], names: Sequence[str]) -> tuple[Array, Array]:
    """Grid indices, and for each the position in `names` of the region that most atlases have there."""
    pairs = [
        np.column_stack([atlas[name], np.full(len(atlas[name]), place)])
        for atlas in atlases
        for place, name in enumerate(names)
    ]
    codes, counts = np.unique(np.vstack(pairs) @ np.array([len(names), 1]), return_counts=True)
    voxels, places = np.divmod(codes[np.argsort(-counts, kind="stable")], len(names))
    voxels, first = np.unique(voxels, return_index=True)
    return voxels, places[first]

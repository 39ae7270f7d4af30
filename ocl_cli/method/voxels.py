"""Which voxels a model in a common space uses. Only training participants have a say."""

from collections.abc import Sequence

import numpy as np

from ocl_cli.errors import DataError, UsageError
from ocl_cli.method.numerics.standardise import standardised
from ocl_cli.method.outline import Outline
from ocl_cli.participant import Array, Labelled, Participant
from ocl_cli.settings import remedies


def common_space(participants: Sequence[Participant] | Sequence[Outline]) -> str | None:
    """The space that all of them share, if there is one."""
    spaces = {participant.space for participant in participants}
    return spaces.pop() if len(spaces) == 1 else None


def common_voxels(participants: Sequence[Participant]) -> Array:
    """The rising grid indices that every participant has."""
    voxels, counts = np.unique(np.concatenate([one.voxels for one in participants]), return_counts=True)
    voxels = voxels[counts == len(participants)]
    if not len(voxels):
        raise DataError(
            "The training participants share a space, but their masks have no voxel in common.\n"
            + remedies.OVERLAPPING_MASKS
        )
    return voxels


def columns_of(participant: Participant, voxels: Array) -> tuple[Array, Array]:
    """For the voxels that the participant has: their columns, and their positions in `voxels`."""
    return np.intersect1d(participant.voxels, voxels, assume_unique=True, return_indices=True)[1:]


def check_selectable(participants: Sequence[Participant] | Sequence[Outline]) -> None:
    """Refuse to choose voxels where the choice cannot be carried to a new participant."""
    if common_space(participants) is None:
        raise UsageError(
            "Keeping the best voxels needs a common space: in native space, choosing a held-out "
            f"participant's would take their labels.\n{remedies.KEEP_VOXELS}"
        )


def rank_voxels(training: Sequence[Labelled]) -> Array:
    """The common voxels, best first, by the variance between classes that participants have on average."""
    participants = [one.participant for one in training]
    check_selectable(participants)
    voxels = common_voxels(participants)
    between = np.zeros(len(voxels))
    for one in training:
        if one.has_class.any():
            samples = standardised(one.participant)[
                np.ix_(one.has_class, columns_of(one.participant, voxels)[0])
            ]
            classes = np.unique(one.labels[one.has_class], return_inverse=True)[1]
            membership = np.eye(classes.max() + 1, dtype=np.float32)[classes]
            sums = membership.T @ (samples - samples.mean(0))
            between += (sums**2 / membership.sum(0)[:, None]).sum(0) / len(samples)
    return voxels[np.argsort(-between, kind="stable")]

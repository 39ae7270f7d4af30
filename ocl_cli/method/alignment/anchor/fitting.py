"""Learning the anchor. Every training participant adds to the group's sums, one at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ocl_cli.method.alignment.anchor.brain import Brain
from ocl_cli.method.alignment.anchor.cues import (
    COMMON_SPACE,
    SHARED_STIMULUS,
    Cue,
    Patterns,
)
from ocl_cli.method.alignment.anchor.geometry import Geometry, class_share, explained_share
from ocl_cli.method.alignment.anchor.group import Anchor
from ocl_cli.method.alignment.anchor.kernel import repetition_time, run_count
from ocl_cli.method.alignment.anchor.rehearsal import Member, rehearse
from ocl_cli.method.alignment.anchor.views import Template, with_fixed_signs
from ocl_cli.method.preprocessing.pca import factor_of, principal
from ocl_cli.method.preprocessing.voxels import columns_of
from ocl_cli.method.states import States
from ocl_cli.participant import Array, Labelled
from ocl_cli.progress import Progress
from ocl_cli.settings.method import MethodSettings

BINS_PER_BLOCK = 3
SHORTEST_BIN = 2.0
"""Seconds. The haemodynamic response blurs anything quicker."""
MOST_NUISANCE, NUISANCE_JUDGES, NUISANCE_GAIN = 4, 4, 1.1


def fit_anchor(
    training: Sequence[Labelled],
    rehearsed: Sequence[Labelled],
    states: States,
    voxels: Array | None,
    settings: MethodSettings,
    device: str,
    progress: Progress,
) -> tuple[Anchor, list[Tensor]]:
    """The anchor, and the coordinates of the `rehearsed` participants, who are some of `training`."""
    anchor = _outline(training, rehearsed, states, voxels, settings, device, progress)
    members, patterns = {}, dict[str, Patterns]()
    for done, one in enumerate(training, 1):
        brain = Brain.of(one.participant, voxels, anchor.template, settings.alpha, device)
        member = Member.of(brain, states.one_hot(one, device), anchor)
        patterns = {name: own + patterns[name] if patterns else own for name, own in member.patterns.items()}
        anchor = replace(
            anchor,
            geometry=anchor.geometry + member.geometry,
            naming_geometry=anchor.naming_geometry + member.naming_geometry,
            cues={name: Cue(sums) for name, sums in patterns.items()},
        )
        if one in rehearsed:
            members[one] = member
        progress("Learning the class patterns", done, len(training))
    chosen = [members[one] for one in rehearsed]
    anchor = _with_components(anchor, chosen, settings.components)
    if not states.classes:
        return anchor, []
    return rehearse(anchor, chosen, settings, progress)


def _outline(
    training: Sequence[Labelled],
    rehearsed: Sequence[Labelled],
    states: States,
    voxels: Array | None,
    settings: MethodSettings,
    device: str,
    progress: Progress,
) -> Anchor:
    """An anchor with all that must be settled before participants are summed."""
    counts, shares = torch.zeros(len(states), device=device), []
    for done, one in enumerate(training, 1):
        basis, labels = factor_of(one.participant, voxels, device).basis, states.one_hot(one, device)
        counts += labels.sum(0)
        if labels.any():
            shares.append(class_share(basis, labels))
        progress("Orthogonalising", done, len(training))
    template = None
    if all(one.participant.shared is not None for one in training):
        template = Template.of([one.participant for one in rehearsed], voxels, settings.alpha, device)
        for one in training:
            template.check(one.participant)
    bin_seconds, persistence = _pace(training)
    anchor = Anchor(
        classes=len(states.classes),
        proportions=counts / counts.sum(),
        geometry=Geometry.empty(len(states), device),
        naming_geometry=Geometry.empty(len(states), device),
        cues={},
        voxels=voxels,
        template=template,
        component_view=None,
        components=None,
        bin_seconds=bin_seconds,
        persistence=persistence,
    )
    # Only components ahead of the one that follows the classes best can be in their way.
    suspects = min(int(torch.stack(shares).mean(0).argmax()), MOST_NUISANCE) if shares else 0
    judges = [
        (Brain.of(one.participant, voxels, None, settings.alpha, device), states.one_hot(one, device))
        for one in rehearsed
        if suspects and run_count(one.participant) > 1
    ]
    return replace(anchor, nuisance=_nuisance_count(anchor, judges[:NUISANCE_JUDGES], suspects))


def _nuisance_count(anchor: Anchor, judges: Sequence[tuple[Brain, Tensor]], suspects: int) -> int:
    """How many of the strongest components to ignore, so that the classes explain most of the kernel.

    Left in, a factor that outweighs the classes, such as speed of movement, is what samples cluster by.
    """
    explained = [
        sum(
            explained_share(brain.kernel(replace(anchor, nuisance=count)), labels) for brain, labels in judges
        )
        for count in range(suspects + 1)
    ]
    return int(np.argmax(explained)) if max(explained) > NUISANCE_GAIN * explained[0] else 0


def block_seconds(training: Sequence[Labelled]) -> float:
    """How long a class usually lasts in the training participants' volumes; 0 without times."""
    durations: list[float] = []
    for one in training:
        if one.participant.times is not None:
            changes = (one.labels[1:] != one.labels[:-1]) | (np.diff(one.participant.runs) != 0)
            starts = np.flatnonzero(np.r_[True, changes])
            lengths = np.diff(starts, append=len(one.labels))[one.has_class[starts]]
            durations.extend(lengths * repetition_time(one.participant))
    return float(np.median(durations)) if durations else 0.0


def _pace(training: Sequence[Labelled]) -> tuple[float, float]:
    """The length of a bin, and how much its evidence counts for its neighbours."""
    block = block_seconds(training)
    if not block:
        return 0.0, 0.0
    seconds = max(block / BINS_PER_BLOCK, SHORTEST_BIN)
    return seconds, max(0.0, 1 - max(seconds, repetition_time(training[0].participant)) / block) * 0.75


def _with_components(anchor: Anchor, members: Sequence[Member], count: int) -> Anchor:
    """Add the leading directions of the shared stimulus or, failing that, of the common space."""
    if count and anchor.template is not None:
        rank = anchor.template.courses.shape[1]
        leading = torch.eye(rank, min(rank, count), device=anchor.proportions.device)
        return replace(anchor, component_view=SHARED_STIMULUS, components=leading)
    if count and (voxels := anchor.voxels) is not None:
        loadings = [_loadings(member.brain, voxels, count) for member in members]
        leading = with_fixed_signs(principal(torch.cat(loadings, 1))[0][:, :count])
        return replace(anchor, component_view=COMMON_SPACE, components=leading * len(leading) ** 0.5)
    return anchor


def _loadings(brain: Brain, voxels: Array, count: int) -> Tensor:
    """A participant's leading voxel patterns in the model's order, the stronger ones longer."""
    patterns = brain.whitened.factor.patterns(count)[columns_of(brain.participant, voxels)[0]]
    return patterns * brain.whitened.scores[:, :count].norm(dim=0) / len(brain.participant) ** 0.5

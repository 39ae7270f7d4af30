"""The group's statistics before they are weighed. Participants add to the sums one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ocl_cli.method.alignment.anchor.features import Features
from ocl_cli.method.alignment.anchor.group import GroupStatistics
from ocl_cli.method.alignment.anchor.kernel import run_count
from ocl_cli.method.alignment.anchor.second_moment import SecondMoment, class_share, explained_share
from ocl_cli.method.alignment.evidence import KINDS
from ocl_cli.method.alignment.evidence.templates import ClassTemplates
from ocl_cli.method.context import Setup
from ocl_cli.method.encoder.runs import rows_by_run
from ocl_cli.method.timing import block_seconds, repetition_time
from ocl_cli.participant import Labelled, Participant
from ocl_cli.progress import Progress


@dataclass(frozen=True)
class Contribution:
    """One training participant's part in the group's sums."""

    features: Features
    labels: Tensor
    """(T, k) one-hot. There are none for a stimulus alone."""
    templates: dict[str, ClassTemplates]
    geometry: SecondMoment
    naming_geometry: SecondMoment
    head_geometry: SecondMoment

    @classmethod
    def of(cls, one: Labelled, group: GroupStatistics, setup: Setup) -> "Contribution":
        """The participant's class means in each feature space, and their second moments."""
        features, labels = Features(one.participant, group, setup), setup.states.one_hot(one, setup.device)
        spaces = features.spaces if labels.any() else {}
        learned = {name: group.evidence[name].learn(space, labels) for name, space in spaces.items()}
        geometries = [SecondMoment.empty(labels.shape[1], labels.device)] * 2
        if labels.any() and run_count(one.participant) > 1:
            geometries = [
                SecondMoment.of(kernel, labels) for kernel in (features.kernel(), features.naming_kernel())
            ]
        return cls(
            features,
            labels,
            {name: own for name, own in learned.items() if own},
            geometries[0],
            geometries[1],
            _of_heads(one.participant, labels, setup),
        )

    def added_to(self, group: GroupStatistics) -> GroupStatistics:
        """The statistics with this participant."""
        evidence = dict(group.evidence)
        for name, own in self.templates.items():
            earlier = evidence[name].templates
            evidence[name] = replace(evidence[name], templates=own.plus(earlier) if earlier else own)
        return replace(
            group,
            evidence=evidence,
            geometry=group.geometry + self.geometry,
            naming_geometry=group.naming_geometry + self.naming_geometry,
            head_geometry=group.head_geometry + self.head_geometry
            if group.head_geometry
            else self.head_geometry,
        )

    def others(self, group: GroupStatistics, templates: bool = True) -> GroupStatistics:
        """The statistics without this participant. Once they are read out, the `templates` do not matter."""
        evidence = dict(group.evidence)
        for name, own in self.templates.items():
            if templates and (everybody := evidence[name].templates):
                evidence[name] = replace(evidence[name], templates=everybody.without(own))
        geometries = (
            group.geometry.without(self.geometry),
            group.naming_geometry.without(self.naming_geometry),
        )
        return replace(group, evidence=evidence, geometry=geometries[0], naming_geometry=geometries[1])


def sum_up(
    training: Sequence[Labelled], kept: Sequence[Labelled], setup: Setup, progress: Progress
) -> tuple[GroupStatistics, list[Contribution]]:
    """The statistics of everybody, and the contributions of those who are `kept` for cross-fitting."""
    group, contributions = _empty(training, kept, setup, progress), {}
    for done, one in enumerate(training, 1):
        contribution = Contribution.of(one, group, setup)
        group = contribution.added_to(group)
        if one in kept:
            contributions[one] = contribution
        progress("Learning the class patterns", done, len(training))
    for evidence in reversed(group.evidence.values()) if setup.settings.components else ():
        if (components := evidence.components([one.participant for one in kept], setup)) is not None:
            group = replace(group, component_source=evidence.name, components=components)
            break
    return group, [contributions[one] for one in kept]


def _of_heads(person: Participant, labels: Tensor, setup: Setup) -> SecondMoment:
    pca, rows = (
        setup.pca(person),
        torch.as_tensor(rows_by_run(person.runs, person.usable), device=labels.device),
    )
    eigenvalues, labels = pca.eigenvalues / pca.mean_eigenvalue, labels[rows] * (rows >= 0)[..., None]
    return SecondMoment.of_heads(
        pca.basis[rows], eigenvalues, labels, int(person.usable.sum()), setup.constants
    )


def _empty(
    training: Sequence[Labelled], kept: Sequence[Labelled], setup: Setup, progress: Progress
) -> GroupStatistics:
    """All that must be settled before participants are summed."""
    states, constants = setup.states, setup.constants
    counts, shares = torch.zeros(len(states), device=setup.device), []
    for done, one in enumerate(training, 1):
        basis, labels = setup.pca(one.participant).basis, states.one_hot(one, setup.device)
        counts += labels.sum(0)
        if labels.any():
            shares.append(class_share(basis, labels))
        progress("Orthogonalising", done, len(training))
    offered = (kind.fit([one.participant for one in training], setup) for kind in KINDS)
    nobody = SecondMoment.empty(len(states), setup.device)
    group = GroupStatistics(counts / counts.sum(), nobody, nobody, {one.name: one for one in offered if one})
    lengths = [one.participant.usable.sum() / max(run_count(one.participant), 1) for one in training]
    group = replace(group, run_length=float(np.mean(lengths)))
    if block := block_seconds(training):
        seconds = max(block / constants.bins_per_block, constants.shortest_bin)
        within_block = max(0.0, 1 - max(seconds, repetition_time(training[0].participant)) / block)
        group = replace(
            group, bin_seconds=seconds, temporal_coupling=within_block * constants.temporal_coupling
        )
    # Only components ahead of the one that follows the classes best can be in their way.
    suspects = min(int(torch.stack(shares).mean(0).argmax()), constants.most_dropped) if shares else 0
    return replace(group, dropped_components=suspects and _best_dropped(group, kept, suspects, setup))


def _best_dropped(group: GroupStatistics, people: Sequence[Labelled], most: int, setup: Setup) -> int:
    """How many of the strongest components to leave out, so that the classes explain most of the kernel.

    Left in, a factor that outweighs the classes, such as speed of movement, is what samples cluster by.
    """
    explained, constants = np.zeros(most + 1), setup.constants
    for one in [one for one in people if run_count(one.participant) > 1][: constants.dropping_participants]:
        for count in range(most + 1):
            kernel = Features(one.participant, replace(group, dropped_components=count), setup).kernel()
            explained[count] += explained_share(kernel, setup.states.one_hot(one, setup.device))
    return int(explained.argmax()) if explained.max() > constants.dropping_gain * explained[0] else 0

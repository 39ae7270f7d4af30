"""A shared stimulus: time courses that everybody has give each participant corresponding features."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ocl_cli.errors import DataError
from ocl_cli.method.alignment.base import Site
from ocl_cli.method.alignment.evidence.base import Evidence
from ocl_cli.method.alignment.evidence.synchrony import NOT_SYNCHRONISED, Synchrony, agreement, out_of_step
from ocl_cli.method.alignment.readout import Projection
from ocl_cli.method.cache import kept
from ocl_cli.method.constants import Constants
from ocl_cli.method.context import Setup
from ocl_cli.method.numerics.pca import Whitened, leading_vectors, left_singular, with_fixed_signs
from ocl_cli.method.outline import Outline
from ocl_cli.method.states import States
from ocl_cli.participant import Array, Participant
from ocl_cli.settings import remedies
from ocl_cli.settings.method import MethodSettings

logger = logging.getLogger(__name__)

LEAST_OVERLAP = 0.5
"""The share of the stimulus that a participant must have in common with the model."""


@dataclass(frozen=True, kw_only=True)
class SharedStimulus(Evidence):
    """The features are a participant's samples through the voxel patterns that follow each time course."""

    name = "shared stimulus"

    moments: Array
    """(S,) rising."""
    courses: Tensor
    """(S, D) orthonormal, the most widely shared first."""
    synchrony: Synchrony = field(default_factory=Synchrony)

    @classmethod
    def fit(cls, participants: Sequence[Participant], setup: Setup) -> Self | None:
        """The leading eigenvectors of the sum of all participants' whitened kernels."""
        parts = []
        for one in participants:
            if one.shared is None:
                return None
            scores = _whitened_stimulus(one, setup).scores[:, : setup.constants.rank_per_participant]
            parts.append((one.shared.moments, scores.clone()))
        evidence = cls._spanning(parts, setup.constants)
        for one in participants:
            evidence.check(one)
        synchrony, warnings = _synchrony(participants, evidence.moments, setup)
        for warning in warnings:
            logger.warning(warning)
        return replace(evidence, synchrony=synchrony, axes=evidence._first(evidence.courses.shape[1]))

    @property
    def is_plausible(self) -> bool:
        return self.synchrony.holds

    def objection(self, participant: Participant, setup: Setup) -> str | None:
        if not self.synchrony.usual:
            return None
        score = agreement(
            _leading(participant, self.moments, setup), self.courses[:, : setup.constants.timed_components]
        )
        return out_of_step([participant.name]) if self.synchrony.excludes(score, setup.constants) else None

    def features(self, participant: Participant, setup: Setup) -> Projection:
        assert participant.shared is not None
        stimulus, pca, alpha = (
            _whitened_stimulus(participant, setup),
            setup.pca(participant),
            setup.settings.alpha,
        )
        _, rows, places = np.intersect1d(participant.shared.moments, self.moments, return_indices=True)
        courses = self.courses.new_zeros(len(participant.shared.moments), self.courses.shape[1])
        courses[rows] = self.courses[places]
        filters = stimulus.rmatmat(stimulus.whiten(courses))
        features = pca.data.matmat(filters)
        axes, eigenvalues = left_singular(features.T)
        scale = (len(features) / eigenvalues.pow(alpha).sum()).sqrt()
        whitening = axes * (scale * eigenvalues.pow((alpha - 1) / 2)) @ axes.T
        return Projection(pca, features @ whitening, filters @ whitening)

    def components(self, participants: Sequence[Participant], setup: Setup) -> Tensor:
        return self._first(setup.settings.components)

    def check(self, person: Outline | Participant) -> None:
        if not (person.has_shared if isinstance(person, Outline) else person.shared):
            raise DataError(
                f"The model aligns by a shared stimulus, but none was given for sub-{person.name}.\n"
                + remedies.MODEL_STIMULUS
            )
        if isinstance(person, Participant) and person.shared:
            own = person.shared.moments
            both = int(np.isin(own, self.moments).sum())
            if both < LEAST_OVERLAP * min(len(own), len(self.moments)):
                raise DataError(
                    f"Only {both} of sub-{person.name}'s {len(own)} volumes of the shared task fall on the "
                    "model's.\nThe shared task needs the same runs and repetition time in everybody."
                )

    @classmethod
    def merge(cls, parts: Sequence[Self], sites: Sequence[Site], setup: Setup) -> Self:
        ranked = []
        for part, site in zip(parts, sites, strict=True):
            # Earlier courses are made longer, so that the merged ones keep their order.
            ranks = torch.arange(1, part.courses.shape[1] + 1, device=part.courses.device)
            ranked.append((part.moments, part.courses / ranks**0.25 * site.share**0.5))
        synchrony = Synchrony(
            any(one.is_plausible for one in parts), min(one.synchrony.usual for one in parts)
        )
        return replace(cls._spanning(ranked, setup.constants), synchrony=synchrony)._pooled(
            parts, sites, setup
        )

    def translate(self, part: Self, values: Tensor, site: Site, setup: Setup) -> Tensor:
        return values @ part.courses.T @ self.courses[np.searchsorted(self.moments, part.moments)]

    def merge_components(self, parts: Sequence[Tensor]) -> Tensor:
        return self._first(min(map(len, parts)))

    def _first(self, count: int) -> Tensor:
        return torch.eye(self.courses.shape[1], device=self.courses.device)[:, :count].contiguous()

    @classmethod
    def _spanning(cls, parts: Sequence[tuple[Array, Tensor]], constants: Constants) -> Self:
        """The leading components of several sets of time courses, each given with its moments."""
        moments = np.unique(np.concatenate([own for own, _ in parts]))
        widths = [courses.shape[1] for _, courses in parts]
        joined = parts[0][1].new_zeros(len(moments), sum(widths))
        for target, (own, courses) in zip(joined.split(widths, 1), parts, strict=True):
            target[np.searchsorted(moments, own)] = courses
        rank = min(constants.stimulus_rank, max(len(moments) // constants.moments_per_component, 2))
        return cls(moments=moments, courses=with_fixed_signs(leading_vectors(joined, rank, constants)))


def synchrony_warnings(participants: Sequence[Participant]) -> list[str]:
    """What a model of these participants would say of their being in step, on all of their voxels."""
    setup = Setup(MethodSettings(), Constants(), States((), False), None, None, "cpu")
    moments = np.unique(np.concatenate([one.shared.moments for one in participants if one.shared]))
    synchrony, warnings = _synchrony(participants, moments, setup)
    return warnings if synchrony.holds else [NOT_SYNCHRONISED]


def _synchrony(
    participants: Sequence[Participant], moments: Array, setup: Setup
) -> tuple[Synchrony, list[str]]:
    """With a warning for those who are out of step. Response estimates are matched by label, not by time."""
    if not all(one.shared and one.shared.in_time for one in participants):
        return Synchrony(), []
    synchrony, apart = Synchrony.of([_leading(one, moments, setup) for one in participants], setup.constants)
    return synchrony, [out_of_step([participants[index].name for index in apart])] if apart else []


def _leading(participant: Participant, moments: Array, setup: Setup) -> Tensor:
    """(S, r) the participant's leading time courses at these moments."""
    assert participant.shared is not None
    scores = _whitened_stimulus(participant, setup).scores[:, : setup.constants.timed_components]
    _, rows, places = np.intersect1d(participant.shared.moments, moments, return_indices=True)
    placed = scores.new_zeros(len(moments), scores.shape[1])
    placed[places] = scores[rows]
    return placed


def _whitened_stimulus(participant: Participant, setup: Setup) -> Whitened:
    return Whitened(setup.pca(_during_stimulus(participant)), setup.settings.alpha)


@kept
def _during_stimulus(participant: Participant) -> Participant:
    assert participant.shared is not None
    samples, count = participant.shared.samples, len(participant.shared.moments)
    runs, usable = np.zeros(count, int), np.ones(count, bool)
    return Participant(participant.name, samples, runs, usable, participant.voxels, space=participant.space)

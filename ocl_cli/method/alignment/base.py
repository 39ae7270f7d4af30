"""What every aligner offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from ocl_cli.method.alignment.readout import Readout
from ocl_cli.method.context import Setup
from ocl_cli.method.encoder import Series
from ocl_cli.method.outline import Outline
from ocl_cli.method.preprocessing.standardise import standardise_like
from ocl_cli.participant import Array, Labelled, Labels, Participant
from ocl_cli.progress import Progress


class Naming(NamedTuple):
    """How far one participant's class names can be trusted."""

    chances: Array
    """(k, k) the chance that what is called class a is really class b."""
    evidence: tuple[str, ...]
    notes: tuple[str, ...] = ()
    ambiguous: bool = False


@dataclass(frozen=True)
class Alignment:
    """One participant's map into the group's frame, fitted on T of their samples."""

    series: Series
    """Those samples' coordinates (T, d), as the encoder reads them."""
    naming: Naming
    terms: Sequence[Readout] = ()
    """The linear maps whose sum, with offsets, gave the coordinates."""
    components: Readout | None = None
    """Further coordinates, which pass the encoder by."""

    def filters(self) -> Tensor:
        """(V, d + c) the weights on standardised voxels that give other runs these coordinates."""
        parts = [torch.stack([term.filters() for term in self.terms]).sum(0)] if self.terms else []
        parts = [part - part.mean(1, keepdim=True) for part in parts]
        return torch.cat([*parts, *([self.components.filters()] if self.components else [])], 1)

    def offsets(self) -> Tensor:
        """(d + c,) the coordinates of a run's mean."""
        extra = self.components.values.shape[1] if self.components else 0
        return torch.nn.functional.pad(self.series.values[self.series.usable].mean(0), (0, extra))

    @property
    def voxel_scale(self) -> Tensor:
        """(V,) what each centred voxel is multiplied by; zero for those that are not used."""
        return (self.components or self.terms[0]).pca.data.voxel_scale

    def transform(self, others: Participant) -> Tensor:
        """Coordinates and components of further runs on the same voxels. Nothing is inferred from them."""
        return standardise_like(others, self.voxel_scale).matmat(self.filters()) + self.offsets()


class Site(NamedTuple):
    """One of the models that are merged."""

    aligner: "Aligner"
    setup: Setup
    share: float
    """Of all sites' participants."""
    places: Tensor
    """(all states, the site's states) one where both are the same state."""


class Aligner(ABC):
    """What the training participants have in common, by which a new one is brought into their frame."""

    can_use: ClassVar[tuple[str, ...]]
    """The kinds of evidence, as outputs name them."""
    uses_calibration: ClassVar[bool] = False
    has_class_columns: ClassVar[bool] = False
    """Whether column c of the coordinates is the evidence for state c."""

    @classmethod
    @abstractmethod
    def fit(
        cls, training: Sequence[Labelled], setup: Setup, progress: Progress
    ) -> tuple[Self, list[tuple[Participant, Series]]]:
        """The aligner, and some training participants' labelled coordinates, as noisy as a new one's."""

    @abstractmethod
    def align(self, participant: Participant, known: Labels | None, setup: Setup) -> Alignment:
        """Fit one participant's map. `known` holds their calibration labels."""

    def freeze(
        self, participant: Participant, known: Labels | None, setup: Setup, adapt: Callable[[Series], Series]
    ) -> Alignment:
        """As `align`, with what the encoder's `adapt` adds, so that the map alone serves further runs."""
        return self.align(participant, known, setup)

    @classmethod
    @abstractmethod
    def merge(cls, sites: Sequence[Site], setup: Setup) -> Self:
        """The aligner of all sites' participants."""

    @abstractmethod
    def translate(self, run: Series, site: Site, setup: Setup) -> Tensor:
        """A site's labelled coordinates in the columns of the merged aligner."""

    def check(self, person: Outline | Participant) -> None:  # noqa: B027
        """Refuse somebody who lacks what this aligner needs."""

    @property
    def had_evidence(self) -> bool:
        """Whether anything could tell a training participant's classes apart without their labels."""
        return True

    @property
    def component_count(self) -> int:
        """How many coordinates pass the encoder by."""
        return 0

    @property
    def second_moments(self) -> Tensor | None:
        """(k, k) the training participants' mean similarity between states, if it was measured."""
        return None

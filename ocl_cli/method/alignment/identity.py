"""The published method's aligner, which takes voxels to correspond as they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ocl_cli.method.alignment.base import Aligner, Alignment, CrossFitted, Naming, Site
from ocl_cli.method.context import Setup
from ocl_cli.method.encoder import Series
from ocl_cli.method.numerics.standardise import standardise
from ocl_cli.method.voxels import columns_of
from ocl_cli.participant import Labelled, Labels, Participant
from ocl_cli.progress import Progress
from ocl_cli.settings import remedies


@dataclass(frozen=True)
class IdentityAligner(Aligner):
    """The coordinates are the standardised voxels, in the model's order where there is a common space."""

    can_use = ("common space",)

    @classmethod
    def fit(cls, training: Sequence[Labelled], setup: Setup, progress: Progress) -> tuple[Self, CrossFitted]:
        labelled = []
        for one in training:
            labels = torch.as_tensor(setup.states.indices(one.labels), device=setup.device)
            series = cls().align(one.participant, None, setup).series
            labelled.append((one.participant, replace(series, labels=labels)))
        return cls(), CrossFitted(labelled, {})

    def align(self, participant: Participant, known: Labels | None, setup: Setup) -> Alignment:
        voxels, classes = setup.voxels_of(participant), len(setup.states.classes)
        values = standardise(participant, voxels, setup.device).dense()
        notes = ("The published method does not use calibration labels.",) * (known is not None)
        if voxels is None:
            reason = (
                "Nothing can name the classes, as the published method needs a common space. "
                + remedies.ANCHOR
            )
            naming = Naming(np.full((classes, classes), 1 / classes), (), (*notes, reason), ambiguous=True)
            return Alignment(Series.of(participant, values), naming)
        if not np.array_equal(voxels, participant.voxels):
            columns, places = columns_of(participant, voxels)
            own, values = values, values.new_zeros(len(values), len(voxels))
            values[:, places] = own[:, columns]
        return Alignment(Series.of(participant, values), Naming(np.eye(classes), self.can_use, notes))

    @classmethod
    def merge(cls, sites: Sequence[Site], setup: Setup) -> Self:
        return cls()

    def translate(self, run: Series, site: Site, setup: Setup) -> Tensor:
        if setup.voxels is None or site.setup.voxels is None:
            return run.values
        return run.values[:, torch.as_tensor(np.isin(site.setup.voxels, setup.voxels))]

"""One participant as the anchor sees them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ocl_cli.method.alignment.anchor.group import GroupStatistics
from ocl_cli.method.alignment.anchor.kernel import Bins, CrossRunKernel, bins_of
from ocl_cli.method.alignment.evidence.base import FeatureSpace
from ocl_cli.method.context import Setup
from ocl_cli.method.encoder import Series
from ocl_cli.method.numerics.pca import PrincipalComponents, Whitened
from ocl_cli.method.numerics.smoothing import Smoother
from ocl_cli.participant import Participant


@dataclass(frozen=True)
class Features:
    """A participant's feature spaces and kernels, which depend on no label."""

    participant: Participant
    group: GroupStatistics
    setup: Setup

    @cached_property
    def spaces(self) -> dict[str, FeatureSpace]:
        """For each kind of evidence that the participant has."""
        found = {
            name: one.features(self.participant, self.setup) for name, one in self.group.evidence.items()
        }
        return {name: space for name, space in found.items() if space is not None}

    @cached_property
    def pca(self) -> PrincipalComponents:
        """The participant's principal components."""
        return self.setup.pca(self.participant)

    def whitened(self, alpha: float = 0.0) -> Whitened:
        """The samples, whitened as the settings say, or less."""
        return Whitened(self.pca, max(alpha, self.setup.settings.alpha), self.setup.constants.kernel_ridge)

    @property
    def bins(self) -> Bins:
        """Those of the kernels."""
        return bins_of(self.participant, self.group.bin_seconds, self.pca.basis.device)

    def kernel(self) -> CrossRunKernel:
        """The similarities that samples are clustered by."""
        return CrossRunKernel(self._scores(self.whitened()), self.participant, self.group.bin_seconds)

    def naming_kernel(self) -> CrossRunKernel:
        """The similarities that clusters are named by: less whitened, and with each sample's amplitude."""
        scores = self._scores(self.whitened(self.setup.constants.naming_alpha))
        return CrossRunKernel(scores, self.participant, self.group.bin_seconds, unit_rows=False)

    def loadings(self, directions: Tensor) -> Tensor:
        """Directions (..., r - dropped, m) among the rows of `kernel` as loadings on all r components."""
        lengths = self.whitened().lengths
        return (
            torch.nn.functional.pad(directions, (0, 0, len(lengths) - directions.shape[-2], 0))
            * lengths[:, None]
        )

    def blurred(self, logits: Tensor) -> Tensor:
        """Logits (T, k) averaged over nearby volumes, roughly as the encoder will.

        Evidence is weighed after this, for errors that last a whole block count more than passing ones.
        """
        return self.smoother(logits) if self.smoother else logits

    @cached_property
    def smoother(self) -> Smoother | None:
        """What `blurred` applies; None for samples that are not pooled in time."""
        if not (seconds := self.group.temporal_coupling * self.group.bin_seconds):
            return None
        return Series.of(self.participant, self.pca.basis).smoother(seconds)

    def _scores(self, whitened: Whitened) -> Tensor:
        scores = whitened.scores
        return scores[:, min(self.group.dropped_components, scores.shape[1] - 1) :]

"""One participant as the anchor sees them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ocl_cli.method.alignment.anchor.cues import AMPLITUDE, COMMON_SPACE, SHARED_STIMULUS
from ocl_cli.method.alignment.anchor.group import Anchor
from ocl_cli.method.alignment.anchor.kernel import CrossRunKernel
from ocl_cli.method.alignment.anchor.views import CommonSpace, Template, View, amplitude
from ocl_cli.method.preprocessing.pca import Factor, Whitened, factor_of
from ocl_cli.method.sequences import series_of, smooth
from ocl_cli.participant import Array, Participant

KERNEL_RIDGE = 1.0
NAMING_ALPHA = 0.75
DISCRIMINANT_RIDGE = 0.5
"""In a common space, classes are only told apart, not named by their geometry, so whitening can be full."""


@dataclass(frozen=True)
class Brain:
    """A participant, factored, with the views that they share with the group."""

    participant: Participant
    whitened: Whitened
    views: dict[str, View]

    @classmethod
    def of(
        cls,
        participant: Participant,
        voxels: Array | None,
        template: Template | None,
        alpha: float,
        device: str,
    ) -> "Brain":
        """`voxels` are those of the common space, or None if the participant is not in one."""
        factor = factor_of(participant, voxels, device)
        whitened = Whitened(factor, alpha, KERNEL_RIDGE)
        views: dict[str, View] = {AMPLITUDE: amplitude(factor)}
        if voxels is not None:
            views[COMMON_SPACE] = CommonSpace(_discriminant(factor), participant, voxels)
        if template is not None:
            views[SHARED_STIMULUS] = template.view(participant, factor, voxels, alpha)
        return cls(participant, whitened, views)

    def kernel(self, anchor: Anchor) -> CrossRunKernel:
        """The similarities that samples are clustered by."""
        scores = self.whitened.scores[:, self._first_component(anchor) :]
        return CrossRunKernel(scores, self.participant, anchor.bin_seconds)

    def naming_kernel(self, anchor: Anchor) -> CrossRunKernel:
        """The similarities that clusters are named by. Whitening separates classes, but evens out the
        distances between them, so this one has little of it, and keeps each sample's amplitude."""
        whitened = replace(self.whitened, alpha=max(self.whitened.alpha, NAMING_ALPHA))
        scores = whitened.scores[:, self._first_component(anchor) :]
        return CrossRunKernel(scores, self.participant, anchor.bin_seconds, unit_rows=False)

    def kernel_patterns(self, anchor: Anchor, directions: Tensor) -> Tensor:
        """(V, m) the voxel weights that give directions (r, m) among the rows of `kernel`."""
        factor, first = self.whitened.factor, self._first_component(anchor)
        rows = self.whitened.scores[:, first:] @ (directions / factor.spectrum[first:, None])
        return factor.data.transposed_times(rows)

    def calibration_logits(self, known: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (T, k) from one-hot labels (T, k) in other runs, and the spread that they were divided by.

        Where the signal is too weak for good clusters, this does better than the inferred patterns.
        """
        scores, logits = _discriminant(self.whitened.factor).scores, torch.zeros_like(known)
        for run in self.whitened.factor.data.membership.T.bool():
            logits[run] = scores[run] @ (scores[~run].T @ (known[~run] / known[~run].sum(0).clamp_min(1)))
        logits -= logits.mean(1, keepdim=True)
        spread = (logits.square().sum() / logits.count_nonzero().clamp_min(1)).sqrt().clamp_min(1e-9)
        return logits / spread, spread

    def calibration_map(self, known: Tensor, spread: Tensor) -> Tensor:
        """(V, k) the voxel weights that give those logits for further runs."""
        whitened = _discriminant(self.whitened.factor)
        return whitened.voxel_map(whitened.transposed_times(known / known.sum(0).clamp_min(1))) / spread

    def blurred(self, logits: Tensor, anchor: Anchor) -> Tensor:
        """Logits (T, k) averaged over nearby volumes, roughly as the encoder will.

        Evidence is weighed after this, for errors that last a whole block count more than passing ones.
        """
        if not anchor.persistence:
            return logits
        return smooth(series_of(self.participant, logits), anchor.persistence * anchor.bin_seconds)

    def _first_component(self, anchor: Anchor) -> int:
        return min(anchor.nuisance, len(self.whitened.factor.spectrum) - 1)


def _discriminant(factor: Factor) -> Whitened:
    return Whitened(factor, 0, DISCRIMINANT_RIDGE)

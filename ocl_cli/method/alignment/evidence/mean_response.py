"""The region's mean response, which is weak evidence but needs no correspondence between voxels."""

from dataclasses import dataclass

from ocl_cli.method.alignment.evidence.base import Evidence
from ocl_cli.method.alignment.readout import Projection
from ocl_cli.method.context import Setup
from ocl_cli.participant import Participant


@dataclass(frozen=True, kw_only=True)
class MeanResponse(Evidence):
    """One feature: the sum over voxels, at unit variance."""

    name = "amplitude"
    names_classes = False

    def features(self, participant: Participant, setup: Setup) -> Projection:
        pca = setup.pca(participant)
        ones, mean = (pca.data.voxel_scale > 0).float()[:, None], pca.regional_sum
        spread = mean.square().mean().sqrt().clamp_min(1e-3)
        return Projection(pca, mean / spread, ones / spread)

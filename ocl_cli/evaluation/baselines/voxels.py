"""The `voxels` baseline."""

import numpy as np

from ocl_cli.evaluation.baselines.features import amplitudes
from ocl_cli.evaluation.baselines.svm import PooledSvm
from ocl_cli.participant import Array, Labels, Participant


class Voxels(PooledSvm):
    """No alignment: voxels are paired by place or, in native space, as they are stored."""

    description = "a linear SVM on voxels, with no alignment"

    def embed(self, participant: Participant, known: Labels | None = None) -> Array:
        fewest = min(len(one.participant.voxels) for one in self.training)
        width = fewest if self._voxels is None else len(self._voxels)
        values = self._on_fold_voxels(participant, amplitudes(participant))[:, :width]
        return np.pad(values, ((0, 0), (0, width - values.shape[1])))

    def reconstruct(self, participant: Participant, others: Array) -> Array | None:
        """Anatomy alone: the others' mean in each voxel."""
        return None if self._voxels is None else self._on_own_voxels(participant, others)

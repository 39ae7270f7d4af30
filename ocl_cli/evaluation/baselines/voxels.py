"""The `voxels` baseline."""

from collections.abc import Sequence

import numpy as np

from ocl_cli.evaluation.baselines.features import amplitudes
from ocl_cli.evaluation.baselines.svm import PooledSvm
from ocl_cli.participant import Array, Labels, Participant


class Voxels(PooledSvm):
    """No alignment: voxels are paired by place or, in native space, as they are stored."""

    description = "a linear SVM on voxels, with no alignment"

    def embed(self, participant: Participant, known: Labels | None = None) -> Array:
        values = self._on_fold_voxels(participant, amplitudes(participant))
        fewest = min(len(one.participant.voxels) for one in self.training)
        width = fewest if self._voxels is None else len(self._voxels)
        missing = width - values.shape[1]
        return np.pad(values, ((0, 0), (0, missing))) if missing > 0 else values[:, :width]

    def reconstruct(self, participant: Participant, others: Array) -> Array | None:
        """Anatomy alone: the others' mean in each voxel."""
        return None if self._voxels is None else self._on_own_voxels(participant, others)

    def _kept_gram(self, rows: Sequence[Array]) -> Array | None:
        people = [one.participant for one in self.training]
        return None if self._voxels is None else amplitudes.gram(people, rows, self._voxels)

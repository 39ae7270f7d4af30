"""Which voxels carry a class."""

import numpy as np

from ocl_cli.method.preprocessing.standardise import standardised
from ocl_cli.participant import Array, Participant


def class_maps(participant: Participant, probabilities: Array) -> Array:
    """(V, k) each voxel's correlation with the decoded probability of each class.

    This is a pattern in the sense of Haufe and others (2014). A decoder's weights would also light up
    voxels that merely cancel noise.
    """
    samples, evidence = standardised(participant)[participant.usable], probabilities[participant.usable]
    evidence = (evidence - evidence.mean(axis=0)).astype(np.float32)
    lengths = np.outer(np.linalg.norm(samples, axis=0), np.linalg.norm(evidence, axis=0))
    return samples.T @ evidence / np.maximum(lengths, 1e-12)

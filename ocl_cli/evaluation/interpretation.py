"""Which voxels carry a class, and which onset shift suits the data. Neither feeds back into any score."""

from collections.abc import Sequence

import numpy as np

from ocl_cli.evaluation.baselines.across import Voxels
from ocl_cli.evaluation.baselines.within import own_decoder
from ocl_cli.evaluation.members import Member
from ocl_cli.evaluation.methods import obstacle
from ocl_cli.evaluation.statistics import balanced_accuracy
from ocl_cli.method.preprocessing.standardise import standardised
from ocl_cli.participant import Array, Participant
from ocl_cli.settings.evaluation import TrialSettings

ONSET_OFFSETS = (-7.5, -5.0, -2.5, 0.0, 2.5, 5.0, 7.5)
"""Seconds added to the user's shift."""


def class_maps(participant: Participant, probabilities: Array) -> Array:
    """(V, k) each voxel's correlation with the decoded probability of each class.

    This is a pattern in the sense of Haufe and others (2014). A decoder's weights would also light up
    voxels that merely cancel noise.
    """
    samples, evidence = standardised(participant)[participant.usable], probabilities[participant.usable]
    evidence = (evidence - evidence.mean(axis=0)).astype(np.float32)
    lengths = np.outer(np.linalg.norm(samples, axis=0), np.linalg.norm(evidence, axis=0))
    return samples.T @ evidence / np.maximum(lengths, 1e-12)


def onset_decoder(members: Sequence[Member]) -> str:
    """The quick decoder that judges the timing: `own` where classes recur over runs, else `voxels`."""
    return "voxels" if any(obstacle("own", member, ()) for member in members) else "own"


def onset_scores(members: Sequence[Member], decoder: str) -> list[float]:
    """Each member's balanced accuracy under that decoder."""
    settings, scores = TrialSettings(), []
    for member in members:
        if decoder == "own":
            predicted = own_decoder(member.labelled, member.scored, settings.nu)
        else:
            baseline = Voxels([other.labelled for other in members if other is not member], settings, False)
            predicted = baseline.predict(member.participant, None, [settings.nu])[0, member.scored]
        scores.append(balanced_accuracy(member.truth, predicted))
    return scores

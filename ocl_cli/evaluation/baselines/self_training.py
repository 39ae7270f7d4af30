"""The `self-training` baseline, which shows what the other participants add to a calibration run."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from ocl_cli.evaluation.baselines.features import across_runs, whiten
from ocl_cli.evaluation.baselines.proportions import labelled_rows, unit_spread
from ocl_cli.evaluation.cohort import Scorable
from ocl_cli.evaluation.methods import Answer, Method
from ocl_cli.participant import Labels, Participant
from ocl_cli.settings.evaluation import TrialSettings

_ROUNDS = 20
_INVERSE_TEMPERATURE = 2.0


class SelfTraining(Method):
    """Each round compares a whitened sample with the other runs' class means, under the last soft labels."""

    description = "labels spread from the calibration samples, without other participants"
    studies = ("calibration",)

    @staticmethod
    def obstacle(held_out: Scorable, training: Sequence[Scorable]) -> str | None:
        if held_out.is_calibrated:
            return None
        return "It starts from calibration labels of at least two classes (--calibration-run)."

    @staticmethod
    def expects_proportions(settings: TrialSettings) -> bool:
        return False

    def answer(self, participant: Participant, known: Labels | None = None) -> Answer:
        assert known is not None
        samples = whiten(participant, np.asarray(participant.samples), self.settings.alpha)
        given = labelled_rows(participant, known)
        samples = samples / (np.linalg.norm(samples, axis=1, keepdims=True) + 1e-12)
        states, unknown = np.unique(known[given]), participant.usable & participant.fitted_rows & ~given
        soft = ((known[:, None] == states) & given[:, None]).astype(float)
        runs, ones = np.where(given, participant.runs.min() - 1, participant.runs), np.ones((len(known), 1))
        products, counts = across_runs(samples, runs), across_runs(ones, runs)
        for _ in range(_ROUNDS):
            # The given samples count as a run of their own, so that every other sample is compared with them.
            similarity = products(soft) / (counts(soft) + 1e-12)
            if not unknown.any():
                break
            likelihood = softmax(_INVERSE_TEMPERATURE * unit_spread(similarity, unknown)[unknown], axis=1)
            soft[unknown] = (soft[unknown] + likelihood) / 2
        return Answer.best_of(similarity, states)

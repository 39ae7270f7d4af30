"""How far apart volumes are, and how long classes last."""

from collections.abc import Sequence

import numpy as np

from ocl_cli.method.cache import kept
from ocl_cli.participant import Labelled, Participant


@kept
def repetition_time(participant: Participant) -> float:
    """The usual time between two volumes."""
    steps = np.diff(np.zeros(1) if participant.times is None else participant.times)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0


def block_seconds(training: Sequence[Labelled]) -> float:
    """How long a class usually lasts in the training participants' volumes; 0 without times."""
    durations: list[float] = []
    for one in training:
        if one.participant.times is not None:
            changes = (one.labels[1:] != one.labels[:-1]) | (np.diff(one.participant.runs) != 0)
            starts = np.flatnonzero(np.r_[True, changes])
            lengths = np.diff(starts, append=len(one.labels))[one.has_class[starts]]
            durations.extend(lengths * repetition_time(one.participant))
    return float(np.median(durations)) if durations else 0.0

"""Which samples correspond between participants: volumes by their run and time, estimates by their label."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ocl_cli.bids.loading.runs import Run
from ocl_cli.bids.metadata.labels import Vocabulary
from ocl_cli.participant import NO_MOMENT, Array, Labels, Stimulus, is_class
from ocl_cli.signal.timing import as_moments

_MOST_SESSIONS = 1000


def by_part(runs: Sequence[Run]) -> dict[int, Run]:
    """Number the parts of a stimulus by their run, and by order where sessions repeat a run."""
    parts: dict[int, Run] = {}
    for run in runs:
        label = run.scan.entities.get("run", "1")
        first = _MOST_SESSIONS * (int(label) if label.isdecimal() else 1)
        parts[first + sum(first <= part < first + _MOST_SESSIONS for part in parts)] = run
    return parts


def sample_moments(runs: Sequence[Run]) -> Array:
    """(T,) numbers that are equal where these runs' samples correspond to another participant's."""
    moments = []
    for part, run in by_part(runs).items():
        if run.timing and run.design is None:
            moments.append(as_moments(run.timing.step * np.flatnonzero(run.stored), part))
        else:
            moments.append(np.where(is_class(run.labels), [_moment(one) for one in run.labels], NO_MOMENT))
    return np.concatenate(moments)


def with_conditions(run: Run, vocabulary: Vocabulary) -> Run:
    """A run of the shared task with all its conditions as labels, whichever of them are classes."""
    return replace(run, labels=vocabulary.conditions(run.cells)) if run.cells else run


def by_label(files: Sequence[tuple[Array, Labels, Array]]) -> Stimulus | None:
    """The mean estimate of each label, from each file's values (T, V), labels and usable rows."""
    values, labels, usable = (np.concatenate(part) for part in zip(*files, strict=True))
    rows = usable & is_class(labels)
    if not rows.any():
        return None
    moments, places = np.unique([_moment(label) for label in labels[rows]], return_inverse=True)
    members = (places == np.arange(len(moments))[:, None]).astype(np.float32)
    return Stimulus(members / members.sum(1, keepdims=True) @ values[rows], moments, in_time=False)


def _moment(label: str) -> int:
    """A number that stands for the label in every participant and every data set."""
    return int.from_bytes(hashlib.sha256(label.encode()).digest()[:6])

"""Response estimates as a shared stimulus: those with the same label correspond between participants."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ocl_cli.bids.loading.runs import Run
from ocl_cli.bids.metadata.labels import Vocabulary
from ocl_cli.participant import Array, Labels, Stimulus, is_class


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

"""Whether `confidence` suits the second task of cross-decoding: python -m benchmarks.cross_decoding

Where a set has one task, its later runs stand for the second. "Weakened" takes half of each class's mean out
of that task, and "shuffled" permutes its voxels, so that nothing carries over.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.studies import DATA, REAL, known_labels
from ocl_cli.bids import open_study
from ocl_cli.method import fit
from ocl_cli.participant import Labelled
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings

SETS: dict[str, dict[str, Any]] = {
    "memory": REAL["memory"] | {"test_task": "two"},
    "recall": {"task": "film", "test_task": "recall"},
    **{name: {} for name in ("fingers", "hands", "cerebellum", "episodes")},
}
FOLDS = 3


def read(name: str) -> list[Labelled]:
    study, people = open_study(DATA / name, InputSettings(**SETS[name])), []
    for recording in map(study.load, study.names):
        person, runs = recording.participant, np.unique(recording.participant.runs)
        tested = person.runs >= runs[len(runs) // 2] if "test_task" not in SETS[name] else person.tested
        people.append(Labelled(replace(person, tested=tested), recording.labels))
    return people


def changed(one: Labelled, change: str) -> Labelled:
    samples, tested = np.array(one.participant.samples), one.participant.tested
    rows = pd.DataFrame(samples[tested])
    rows -= rows.groupby(one.participant.runs[tested]).transform("mean")
    if change == "weakened":
        rows -= rows.groupby(one.labels[tested]).transform("mean") / 2
    if change == "shuffled":
        scale = rows.std().to_numpy() + 1e-9
        rows = np.random.default_rng(0).permutation(rows / scale, axis=1) * scale
    samples[tested] = rows
    return replace(one, participant=replace(one.participant, samples=samples))


def outcomes(name: str) -> Iterator[dict[str, Any]]:
    """In native space, all labels of the first task are given."""
    people = read(name)
    for fold in range(FOLDS):
        others = [one for index, one in enumerate(people) if index % FOLDS != fold]
        training = [
            Labelled(one.participant.fitted, one.labels[one.participant.fitted_rows]) for one in others
        ]
        model = fit(training, MethodSettings())
        for one in people[fold::FOLDS]:
            scored = one.has_class & one.participant.tested
            known = None if model.space else known_labels(one, one.participant.fitted_rows)
            for change in ("as it is", "weakened", "shuffled"):
                decoding = model.decode(changed(one, change).participant, known)
                yield {
                    "set": name,
                    "second task": change,
                    "accuracy": (decoding.predicted == one.labels)[scored].mean(),
                    "confidence": decoding.confidence[scored].mean(),
                    "unscaled": (decoding.clusters @ decoding.naming).max(1)[scored].mean(),
                }


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    table = pd.DataFrame(row for name in SETS for row in outcomes(name))
    print(table.groupby(["set", "second task"], sort=False).mean().round(2).to_string())

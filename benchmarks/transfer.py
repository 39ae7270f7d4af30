"""Predicting each participant's data from the others': `ocl transfer` beside anatomy and fmralign.

All get the same arrays and one thread, and are timed from those to everybody's prediction. The distances
of rdms.tsv are then compared with rsatoolbox's. The peers are not dependencies:

    pip install fmralign rsatoolbox
    python -m benchmarks.transfer

Exits with 1 if ocl is behind in correlation or in time, or if the distances differ.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fmralign import GroupAlignment
from rsatoolbox.data import Dataset
from rsatoolbox.rdm import calc_rdm
from threadpoolctl import threadpool_limits

from ocl_cli.bids import open_study
from ocl_cli.evaluation.analyses.rdms import rdms_table
from ocl_cli.evaluation.reading import as_scorable
from ocl_cli.method.alignment.transfer import Responses, Transfer
from ocl_cli.participant import Array, Stimulus
from ocl_cli.settings.inputs import InputSettings

DATA = Path(os.environ.get("OCL_TEST_DATA", "../shared/data"))


class Group(NamedTuple):
    """Everybody's shared and tested rows, on the same voxels."""

    shared: list[Array]
    tested: list[Array]
    regions: Array
    in_time: bool


def sherlock() -> Group:
    """Fitted on the film's first part, and scored per voxel over the second."""
    study = open_study(DATA / "sherlock", InputSettings(task=("part2",), shared_task="part1", hrf="none"))
    people = [study.load(name).participant for name in study.names]
    shared, tested = (
        [np.asarray(one.shared.samples) for one in people],
        [np.asarray(one.samples) for one in people],
    )
    return Group(shared, tested, np.ones(shared[0].shape[1], int), True)


def cerebellum() -> Group:
    """Fitted on run 1's even rows, and scored per map over run 2's odd rows. Lacking voxels are zero."""
    study = open_study(DATA / "cerebellum", InputSettings(regions=DATA / "cerebellum/atlas_dseg.nii.gz"))
    recordings = [study.load(name) for name in study.names]
    voxels = reduce(np.union1d, [one.participant.voxels for one in recordings])
    group = Group([], [], np.zeros(len(voxels), int), False)
    for one in recordings:
        places = np.searchsorted(voxels, one.participant.voxels)
        values = np.zeros((len(one.participant), len(voxels)), np.float32)
        values[:, places] = one.participant.samples
        group.shared.append(values[one.files[0].rows][::2])
        group.tested.append(values[one.files[1].rows][1::2])
        for name, part in one.regions.items():
            group.regions[places[part.columns]] = 1 + list(recordings[0].regions).index(name)
    return group


def anatomy(group: Group) -> list[Array]:
    total = sum(group.tested)
    return [total - own for own in group.tested]


def ours(group: Group) -> list[Array]:
    predicted, moments = [np.zeros_like(own) for own in group.tested], np.arange(len(group.tested[0]))
    for region in np.unique(group.regions):
        voxels = np.flatnonzero(group.regions == region)
        people = [
            Responses(
                Stimulus(rows[:, voxels], np.arange(len(rows)), group.in_time),
                own[:, voxels],
                moments,
                voxels,
            )
            for rows, own in zip(group.shared, group.tested, strict=True)
        ]
        maps = Transfer(people, common_space=True)
        for one, values in zip(people, predicted, strict=True):
            values[:, voxels] = maps.predicted(one, moments)
    return predicted


def ours_whole(group: Group) -> list[Array]:
    return ours(group._replace(regions=np.ones_like(group.regions)))


def fmralign(group: Group) -> list[Array]:
    """One template for everybody, which is its quickest use. Like ocl's maps, it sees only shared rows."""
    peer = GroupAlignment("procrustes", labels=group.regions).fit(dict(enumerate(group.shared)), "template")
    aligned = peer.transform(dict(enumerate(group.tested)))
    total, predicted = sum(aligned.values()), []
    for index, rows in enumerate(group.shared):
        back = GroupAlignment("procrustes", labels=group.regions).fit({0: peer.template}, rows)
        predicted.append(back.transform({0: total - aligned[index]})[0])
    return predicted


def measure(method: Callable[[Group], list[Array]], group: Group) -> tuple[float, float]:
    """The mean correlation, and the seconds."""
    start = time.process_time()
    predicted = method(group)
    seconds, axis = time.process_time() - start, 1 if group.in_time else 2
    real, predicted = (
        one - np.mean(one, axis, keepdims=True) for one in (np.array(group.tested), np.array(predicted))
    )
    lengths = np.linalg.norm(real, axis=axis) * np.linalg.norm(predicted, axis=axis)
    return float(np.mean(np.sum(real * predicted, axis) / lengths)), seconds


def distance_gap(name: str, inputs: InputSettings) -> float:
    """The largest difference from rsatoolbox's crossnobis, relative to a participant's largest distance."""
    study, gaps = open_study(DATA / name, inputs), []
    for person in study.names:
        one = as_scorable(study.load(person))
        columns = {"class": one.labels.astype(str), "run": one.participant.runs}
        data = Dataset(np.asarray(one.participant.samples, float), obs_descriptors=columns)
        with np.errstate(invalid="ignore"):  # rsatoolbox computes on arrays before it fills them.
            theirs = calc_rdm(data, "crossnobis", "class", cv_descriptor="run").dissimilarities[0]
        gaps.append(np.abs(rdms_table({person: one}).distance - theirs).max() / np.abs(theirs).max())
    return max(gaps)


def main() -> int:
    print("| set | method | correlation | CPU seconds |\n|---|---|---|---|")
    is_behind = False
    for read in (sherlock, cerebellum):
        group, methods = read(), {"the others' mean": anatomy, "fmralign, Procrustes": fmralign, "ocl": ours}
        if len(set(group.regions)) > 1:
            methods["ocl, as one region"] = ours_whole
        with threadpool_limits(1):
            found = {name: measure(method, group) for name, method in methods.items()}
        for name, (correlation, seconds) in found.items():
            print(f"| {read.__name__} | {name} | {correlation:.3f} | {seconds:.1f} |", flush=True)
        own, peer = found["ocl"], found["fmralign, Procrustes"]
        is_behind |= own[0] < peer[0] or own[1] > peer[1]
    gap = max(distance_gap(name, InputSettings()) for name in ("fingers", "cerebellum"))
    print(f"\nThe largest relative gap to rsatoolbox's crossnobis is {gap:.1g}.")
    return int(is_behind or gap > 1e-4)


if __name__ == "__main__":
    sys.exit(main())

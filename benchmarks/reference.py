"""The reference study for timing: 760 volumes of 19,742 voxels per participant, in a common space."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ocl_cli.participant import BACKGROUND, Labelled, Participant, StoredMatrix

PARTICIPANTS, VOLUMES, VOXELS = 10, 760, 19_742
CLASSES, VOLUMES_PER_RUN, REPETITION_TIME = 8, 190, 2.0
BLOCK, REST = 8, 3
SIGNAL = 0.06


def states_of(index: int, volumes: int) -> np.ndarray:
    """Blocks in a participant's own order, with rest (the last state) between them."""
    random = np.random.default_rng([0, index])
    blocks = np.concatenate([random.permutation(CLASSES) for _ in range(volumes // CLASSES // BLOCK + 1)])
    return np.concatenate([[state] * BLOCK + [CLASSES] * REST for state in blocks])[:volumes]


def write_participant(folder: Path, index: int, volumes: int) -> Path:
    """A participant's matrix as a .npy file, written once."""
    path = folder / f"{index}_{volumes}.npy"
    if not path.exists():
        group, random = np.random.default_rng(1), np.random.default_rng([2, index])
        patterns = 0.5 * group.standard_normal((CLASSES, VOXELS)) + random.standard_normal((CLASSES, VOXELS))
        mixing = np.eye(CLASSES) + 0.4 * group.standard_normal((CLASSES, CLASSES))
        design = gaussian_filter1d(np.eye(CLASSES + 1)[states_of(index, volumes), :CLASSES], 1, axis=0)
        nuisance = gaussian_filter1d(random.standard_normal((volumes, 20)), 2, axis=0)
        courses = np.hstack([SIGNAL * design @ mixing, 0.3 * nuisance]).astype(np.float32)
        maps = np.vstack([patterns, random.standard_normal((20, VOXELS))]).astype(np.float32)
        np.save(path, courses @ maps + random.standard_normal((volumes, VOXELS), np.float32))
    return path


def smoothed(study: list[Labelled], folder: Path) -> list[Labelled]:
    """The study with voxels so alike that it has to be factored in double precision."""
    copies = []
    for one in study:
        values, path = np.asarray(one.participant.samples), folder / f"smoothed_{one.participant.name}.npy"
        np.save(path, gaussian_filter1d(values, 3, axis=1) + 3 * values[:, :1])
        copies.append(
            Labelled(replace(one.participant, samples=StoredMatrix(path, values.shape)), one.labels)
        )
    return copies


def reference_study(folder: Path, participants: int = PARTICIPANTS, volumes: int = VOLUMES) -> list[Labelled]:
    """Participants whose matrices stay on disk, as with --work-dir. Beyond ten, the files repeat."""
    names = np.array([f"class{number}" for number in range(CLASSES)] + [BACKGROUND], dtype=object)
    runs, position = np.divmod(np.arange(volumes), VOLUMES_PER_RUN)
    study = []
    for index in range(participants):
        samples = StoredMatrix(write_participant(folder, index % PARTICIPANTS, volumes), (volumes, VOXELS))
        participant = Participant(
            f"{index:03d}",
            samples,
            runs,
            usable=np.ones(volumes, bool),
            voxels=np.arange(VOXELS),
            kind="volumes",
            times=position * REPETITION_TIME,
            space="reference",
        )
        study.append(Labelled(participant, names[states_of(index % PARTICIPANTS, volumes)]))
    return study

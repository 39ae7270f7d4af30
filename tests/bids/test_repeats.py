import re

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from ocl_cli.errors import DataError
from tests.bids.builder import SHAPE, noise

VALUES = noise("first", *SHAPE, 40).round()
COPIES = {
    "exact": (VALUES, 0),
    "as integers": (VALUES.astype(np.int16), 0),
    "rescaled": (0.37 * VALUES[..., 2:] + 11, 0),
    "per cent of each voxel's mean": (100 * VALUES / VALUES.mean(-1, keepdims=True), 0),
    "trimmed": (VALUES[..., 4:], 0),
    "extended": (np.concatenate([VALUES, noise("more", *SHAPE, 60)], axis=-1), 60),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copied_run_is_left_out_however_it_was_saved(tree, copy, caplog):
    values, new = COPIES[copy]
    tree.run("sub-01_task-x_run-1", VALUES)
    tree.events("sub-01_task-x_run-2")
    tree.bold("sub-01_task-x_run-2", values, ending="desc-preproc_bold.nii")
    participant = tree.load().participant
    assert np.bincount(participant.runs, participant.usable).tolist() == [40, new]
    assert re.search(r"volumes of .*run-2.* are also in .*run-1.*remove the copy", caplog.text)


def test_a_copy_gives_no_events(tree):
    for run in "12":
        tree.run(f"sub-01_task-x_run-{run}", VALUES)
    assert tree.load(samples="events").scored.tolist() == [True] * 3 + [False] * 3


def test_a_copy_under_another_task_neither_calibrates_nor_is_scored_after_aligning(tree):
    tree.run("sub-01_task-x", VALUES)
    tree.run("sub-01_task-y", VALUES)
    assert tree.load(task="x", calibration_task="y").participant.usable.tolist() == [True] * 40 + [False] * 40
    with pytest.raises(DataError, match="or are copies"):
        tree.load(task="x", shared_task="y")
    assert tree.load(task="x", shared_task="x").participant.usable.all()


def test_a_run_repeated_within_a_file_of_estimates_is_left_out(tree, caplog):
    rows = [(name, run) for run in ("1", "02", "3") for name in "ab"]
    tree.estimates("sub-01_task-x", rows, ("trial_type", "run"), VALUES[..., [0, 1, 2, 3, 3, 2]])
    assert tree.load().scored.tolist() == [True] * 4 + [False] * 2
    assert re.search(r"2 volumes of run 3 of .* are also in run 2 of", caplog.text)


def test_runs_may_share_blank_volumes_and_a_few_others(tree):
    for run in "12":
        values = noise(run, *SHAPE, 100)
        values[..., :2], values[..., 40:] = VALUES[..., :2], 0
        tree.run(f"sub-01_task-x_run-{run}", values)
    assert tree.load().participant.usable.sum() == 80


def test_a_tiny_region_of_whole_numbers_is_no_copy(tree, caplog):
    for run in "12":
        tree.run(f"sub-01_task-x_run-{run}", (noise(run, 3, 1, 1, 200) / 10).round())
    assert np.ptp(tree.load().participant.samples[200:]) > 0
    assert "also in" not in caplog.text


def write_two_tasks(tree, version, runs="123"):
    """Task y is `version` of each run of x."""
    rows = [(name,) for name in "abc" * 4]
    for run in runs:
        values = noise(run, 4, 5, 5, 12)
        tree.estimates(f"sub-01_task-x_run-{run}", rows, values=values)
        if (other := version(values, run)) is not None:
            tree.estimates(f"sub-01_task-y_run-{run}", rows[: other.shape[-1]], values=other)


VERSIONS = {
    "another model": lambda values, run: values + noise(f"more {run}", *values.shape),
    "smoothed": lambda values, run: gaussian_filter(values, (1, 1, 1, 0)),
    "reordered": lambda values, run: np.roll(3 * values + noise(f"more {run}", *values.shape), 3, -1),
    "one run of three": lambda values, run: (run == "2") * 2 * values + noise(f"more {run}", *values.shape),
    "one estimate per class": lambda values, run: values.reshape(4, 5, 5, 4, 3).mean(3),
}


@pytest.mark.parametrize("flag", ["test_task", "calibration_task", "shared_task"])
@pytest.mark.parametrize("version", VERSIONS)
def test_another_version_of_the_scored_runs_aligns_nobody(tree, version, flag):
    write_two_tasks(tree, VERSIONS[version])
    with pytest.raises(DataError, match="have scans in common"):
        tree.load(task="x", **{flag: "y"})


@pytest.mark.parametrize("samples", ["volumes", "events"])
@pytest.mark.parametrize("flag", ["test_task", "calibration_task", "shared_task"])
def test_smoothed_bold_is_no_other_task(tree, samples, flag):
    values = noise("bold", 4, 5, 5, 40)
    tree.run("sub-01_task-x", values)
    tree.run("sub-01_task-y", gaussian_filter(values, (0.8, 0.8, 0.8, 0)))
    with pytest.raises(DataError, match="have scans in common"):
        tree.load(task="x", samples=samples, **{flag: "y"})


def test_two_tasks_may_share_strong_patterns_and_items(tree):
    rows, items = [(name,) for name in "abc" * 4], 5 * noise("items", 4, 5, 5, 12)
    for stem in (f"sub-01_task-{task}_run-{run}" for task in "xy" for run in "12"):
        tree.estimates(stem, rows, values=items + noise(stem, *items.shape))
    assert tree.load(task="x", test_task="y").scored.sum() == 24

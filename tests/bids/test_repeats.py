import re

import numpy as np
import pytest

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

"""Input that can be read but is not right: each is named by `Study.check`, and healthy input is not."""

import logging

import numpy as np
import pytest
from scipy import ndimage

from ocl_cli.bids import open_study
from ocl_cli.errors import DataError
from ocl_cli.participant import UNKNOWN
from ocl_cli.settings.inputs import InputSettings
from tests.bids.builder import EVENTS, PIPELINE, SHAPE, noise

STEM = "sub-01_task-x"
TRIALS = [(4 + 3 * number, 0.5, "abc"[number // 4 % 3]) for number in range(22)]


def first_voxels(count):
    return (np.arange(24) < count).astype(np.uint8).reshape(SHAPE, order="F")


def head(name, shift=(0, 0, 0), turn=0):
    """A textured ball on a dark background."""
    ball = np.linalg.norm(np.indices((16, 16, 16)) - 7.5, axis=0) < 6
    anatomy = ball * (1000 + 100 * ndimage.gaussian_filter(noise("anatomy", 16, 16, 16) - 1000, 1))
    moved = ndimage.shift(ndimage.rotate(anatomy, turn, reshape=False, order=1), shift, order=1)
    return moved[..., None] + np.abs(noise(name, 16, 16, 16, 40) - 1000)


@pytest.mark.parametrize("samples", ["volumes", "events"])
@pytest.mark.parametrize("extra", ["stimulus", "n/a", None])
@pytest.mark.parametrize("step", [1, -1])
def test_tied_or_repeated_rows_give_the_clean_result_in_any_order(tree, caplog, samples, extra, step):
    tree.run()
    settings = {"samples": samples, "conditions": ["face", "house", "cat"]}
    clean = tree.load(**settings)
    tree.events(STEM, ([(onset + 1e-4, 10, extra or name) for onset, _, name in EVENTS[:2]] + EVENTS)[::step])
    found = tree.load(**settings)
    for name in settings["conditions"]:
        np.testing.assert_allclose(
            *(one.participant.samples[one.scored & (one.labels == name)] for one in (found, clean)), atol=1e-3
        )
    assert (f"2 events of {extra} are tied" if extra else "2 events are repeated") in caplog.text


@pytest.mark.parametrize(("samples", "count"), [("volumes", 5), ("events", 2)])
def test_two_classes_in_a_tie_leave_it_unlabelled(tree, caplog, samples, count):
    tree.bold(STEM)
    tree.events(STEM, [*EVENTS, (4, 10, "dog")])
    labels = tree.load(samples=samples).labels
    assert not {"dog", "face"} & set(labels) and np.count_nonzero(labels == UNKNOWN) == count
    assert f"{count} {samples} are left unlabelled, as events of the classes face, dog" in caplog.text


def test_overlapping_boxcars_tie_whatever_their_order(tree):
    tree.bold(STEM)
    for step in (1, -1):
        tree.events(STEM, [(4, 40, "a"), (24, 40, "b")][::step])
        assert tree.load(hrf="none").labels[[5, 15, 25]].tolist() == ["a", UNKNOWN, "b"]


@pytest.mark.parametrize(
    ("names", "lag", "conditions"),
    [(["press"], 1.4, "abc"), (["press"], 1.4, ""), (["left", "right"], 1.4, "abc"), (["cue"], -1.4, "ab")],
)
def test_rows_that_take_the_trials_volumes_are_blamed(tree, caplog, names, lag, conditions):
    tree.bold(STEM)
    tree.events(STEM, TRIALS + [(row[0] + lag, 0, names[n % len(names)]) for n, row in enumerate(TRIALS)])
    tree.open(conditions=list(conditions), ignore_conditions=names)
    assert not caplog.text
    tree.open(conditions=list(conditions))
    assert f"add --ignore-conditions {' '.join(names)}." in caplog.text


@pytest.mark.parametrize(
    ("scale", "cause"), [(1 / 2, "probably in volumes"), (1 / 60, "in minutes"), (1 / 5, "cut short")]
)
def test_events_that_cover_little_of_their_run_are_named(tree, caplog, scale, cause):
    tree.bold(STEM)
    path = tree.events(STEM, [(onset * scale, length * scale, name) for onset, length, name in TRIALS])
    tree.open()
    assert str(path) in caplog.text and cause in caplog.text


def test_onsets_in_volumes_overrun_a_fast_acquisition(tree):
    tree.json("bold.json", {"RepetitionTime": 0.5})
    tree.bold(STEM, step=0.5)
    tree.events(STEM, [(2, 4, "a"), (30, 4, "b")])
    with pytest.raises(DataError, match="probably in volumes"):
        tree.open()


@pytest.mark.parametrize(
    ("rows", "is_named"),
    [
        ([(onset + 0.3, *rest) for onset, *rest in EVENTS] + [(17, 0, "press")], False),
        ([(4, 10, "house"), (24, 10, "face"), (44, 10, "cat")], True),
        ([(onset + 8, *rest) for onset, *rest in EVENTS], True),
    ],
)
def test_a_shared_task_in_another_order_is_named(tree, caplog, rows, is_named):
    for name in ("01", "02", "03"):
        tree.run(f"sub-{name}_task-x")
        tree.run(f"sub-{name}_task-film")
    tree.events("sub-01_task-film", rows)
    tree.open(shared_task="film")
    assert ("another order or timing in sub-01 than in" in caplog.text) == is_named


@pytest.mark.parametrize("other", ["big house ", " big house", "big  house", "big\xa0house"])
def test_labels_that_differ_in_white_space_merge_with_a_warning(tree, caplog, other):
    for name, label in (("01", "big house"), ("02", other)):
        tree.estimates(f"sub-{name}_task-x", [[label], ["face"]])
    assert list(tree.open().describe("02").classes) == ["big house", "face"]
    assert "differ only in white space" in caplog.text and repr(other) in caplog.text


def test_a_continuous_label_column_is_named_and_numbered_scenes_are_not(tree, caplog):
    def open_with(labels):
        for number in range(3):
            tree.estimates(f"sub-0{number}_task-x", [[label] for label in labels(number)])
        return tree.open()

    open_with(lambda _: range(50))
    assert not caplog.text
    open_with(lambda _: np.arange(32) * 11.25)
    assert "32 distinct numbers" in caplog.text
    for count in (20, 60):
        with pytest.raises(DataError, match=f"{3 * count} distinct numbers.*continuous"):
            open_with(lambda number, count=count: noise(str(number), count))


@pytest.mark.parametrize(("unit", "labels"), [("participant", ("aaaa", "bbbb")), ("run", ("aabb", "bbaa"))])
def test_one_class_per_participant_or_run_is_refused(tree, caplog, unit, labels):
    for name, classes in zip(("01", "02"), labels, strict=True):
        tree.estimates(f"sub-{name}_task-x", list(zip(classes, "1122", strict=True)), ("trial_type", "run"))
    with pytest.raises(DataError, match=f"one class per {unit} in sub-01, sub-02. Centring"):
        tree.open()
    tree.estimates("sub-02_task-x", list(zip("abab", "1122", strict=True)), ("trial_type", "run"))
    tree.open()
    assert f"one class per {unit} in sub-01. " in caplog.text


def test_a_failed_brain_mask_is_named_with_the_voxels_lost(tree, caplog):
    for run, count in ((1, 20), (2, 3), (3, 21)):
        tree.run(f"{STEM}_run-{run}")
        tree.image(f"{STEM}_run-{run}_desc-brain_mask.nii.gz", first_voxels(count), PIPELINE)
    caplog.set_level(logging.INFO)
    tree.open()
    assert "run-2_desc-brain_mask.nii.gz loses 17. " in caplog.text and "sub-01 has 3 voxels" in caplog.text


@pytest.mark.parametrize(("space", "message"), [("MNI", "loses 18"), ("T1w", "has 2 voxels")])
def test_a_participant_whose_only_mask_failed_is_named(tree, caplog, space, message):
    for name, count in (("01", 20), ("02", 2), ("03", 21)):
        tree.run(f"sub-{name}_task-x", space=space)
        tree.image(f"sub-{name}_task-x_space-{space}_desc-brain_mask.nii.gz", first_voxels(count), PIPELINE)
    tree.open()
    assert f"sub-02_task-x_space-{space}_desc-brain_mask.nii.gz) {message}" in caplog.text


def test_a_run_that_lacks_most_voxels_is_named(tree, caplog):
    tree.run(f"{STEM}_run-1")
    path = tree.run(f"{STEM}_run-2", noise("b", *SHAPE, 40) * first_voxels(4)[..., None])
    tree.load()
    assert f"20 of them in {path.name}" in caplog.text


@pytest.mark.parametrize("has_brain_mask", [False, True])
def test_a_mask_outside_the_brain_is_named(tree, caplog, has_brain_mask):
    values = head("a")
    tree.run(STEM, values, space="MNI")
    if has_brain_mask:
        tree.image(f"{STEM}_space-MNI_desc-brain_mask.nii.gz", (values[..., 0] > 200).astype("u1"), PIPELINE)
    for start in (6, 0):
        assert not caplog.text
        tree.open(mask=tree.image("roi.nii.gz", np.pad(np.ones((3, 3, 3), "u1"), (start, 13 - start))))
    assert "27 of the 27 voxels of the mask" in caplog.text and "outside the brain" in caplog.text


@pytest.mark.parametrize(
    ("motion", "is_named"),
    [({"shift": (0.1, 0, 0.1)}, False), ({"shift": (0, 0.7, 0)}, True), ({"shift": (4, 3, 0)}, True),
     ({"turn": 15}, True)],
)  # fmt: skip
@pytest.mark.parametrize("space", ["", "T1w"])
def test_runs_out_of_register_are_named(tree, caplog, motion, is_named, space):
    for run in (1, 2, 3):
        tree.run(f"{STEM}_run-{run}", run * head(str(run), **(motion if run == 1 else {})), space)
    study = tree.open()
    if space:
        study.load("01")
    assert ("out of register" in caplog.text) == is_named
    assert not is_named or caplog.text.count("_bold.nii.gz (") == caplog.text.count("run-1") == 1


@pytest.mark.parametrize(
    ("changes", "inputs"),
    [
        ({"film": 30, "voxels": 20}, {"shared_task": "film"}),
        ({"design": "fast", "trials": 8}, {"conditions": ["class01", "class02", "class03"]}),
        ({"design": "fast", "trials": 1, "anatomy": "common"}, {"samples": "events"}),
    ],
)
def test_simulated_studies_get_no_warning(simulated, caplog, changes, inputs):
    folder = simulated(participants=2, **changes)
    mask = folder / "derivatives/masks/sub-{subject}/anat/sub-{subject}_space-T1w_desc-planted_mask.nii.gz"
    study = open_study(folder, InputSettings(mask=None if "anatomy" in changes else mask, **inputs))
    study.check()
    study.load("01")
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "task"),
    [("fingers", ()), ("hands", ()), ("haxby", ()), ("sherlock", "part2"), ("cerebellum", ()),
     ("episodes", ()), ("memory", "one"), ("recall", "recall")],
)  # fmt: skip
def test_the_real_sets_get_no_warning(real_data, caplog, name, task):
    study = open_study(real_data / name, InputSettings(task=task))
    study.check()
    study.load(study.names[0])
    assert not caplog.text

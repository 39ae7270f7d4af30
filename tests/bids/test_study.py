import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ocl_cli import limits
from ocl_cli.bids import open_study
from ocl_cli.errors import DataError, MissingInputError, NoMatchError, UsageError
from ocl_cli.imaging import images
from ocl_cli.participant import BACKGROUND, UNKNOWN
from ocl_cli.settings.inputs import InputSettings
from tests.bids.builder import PIPELINE, SHAPE, Tree, columns, noise

ROWS = [("a", "02", "x"), ("b", 1, "y"), ("n/a", 2, "z"), ("b", "10", "x"), ("a", "1.0", "y"), ("a", 10, "z")]


def test_estimates_come_as_stored_and_a_run_column_splits_them(tree):
    values = noise("a", *SHAPE, 6)
    tree.estimates("sub-01_task-x", ROWS, ("trial_type", "run", "speed"), values)
    recording = tree.load(calibration_run=2, confounds="motion", samples="events")
    participant = recording.participant
    np.testing.assert_array_equal(participant.samples, columns(values))
    assert (participant.kind, participant.times, participant.noise_scale) == ("estimates", None, None)
    assert participant.runs.tolist() == [1, 0, 1, 2, 0, 2]
    assert recording.known.tolist() == ["a", *[UNKNOWN] * 5]
    assert recording.scored.tolist() == [False, True, False, True, True, True]
    assert recording.files[0].table.speed.tolist() == list("xyzxyz")


def test_estimates_that_are_blank_unlabelled_or_miscounted(tree):
    values = noise("a", *SHAPE, 3)
    values[..., 1] = np.nan
    tree.estimates("sub-01_task-x", [["a"], ["b"]], values=values)
    with pytest.raises(DataError, match=r"2 rows.*3 volumes"):
        tree.open()
    tree.path("sub-01_task-x_betaseries.tsv", PIPELINE).unlink()
    recording = tree.load()
    assert set(recording.labels) == {UNKNOWN}
    assert recording.participant.usable.tolist() == [True, False, True]
    assert np.isfinite(recording.participant.samples).all()


def test_participants_may_differ_and_never_affect_each_other(tree):
    tree.run()
    alone = tree.load().participant.samples
    for run in (1, 2):
        tree.bold(f"sub-02_task-x_run-{run}", noise("b", 5, 3, 2, 25 + run))
        tree.events(f"sub-02_task-x_run-{run}", [(4, 10, "face")])
    study = tree.open()
    summary = study.describe("02")
    assert (summary.runs, summary.volumes, summary.voxels, summary.classes) == (2, 53, 30, {"face": 10})
    assert study.load("02").participant.samples.shape == (53, 30)
    np.testing.assert_array_equal(study.load("01").participant.samples, alone)


def test_problems_of_all_kinds_are_listed_at_once(tree):
    tree.run("sub-01_task-x")
    tree.confounds("sub-01_task-x", count=39)
    tree.events("sub-01_task-x", [(500, 1, "a")])
    tree.run("sub-02_task-x").write_bytes(b"")
    with pytest.raises(MissingInputError, match=r"(?s)4 problems.*39 rows.*past the end.*roi.nii.*0 bytes"):
        tree.open(mask=tree.root / "roi.nii")


@pytest.mark.parametrize(
    ("limit", "remedy"),
    [("MAX_VOXELS", "--mask"), ("MAX_SAMPLES", "--samples events"), ("MAX_VALUES", "--resample"),
     ("MAX_CLASSES", "--conditions")],
)  # fmt: skip
def test_input_past_a_limit_is_refused_before_reading(tree, monkeypatch, limit, remedy):
    tree.run()
    monkeypatch.setattr(limits, limit, 2)
    monkeypatch.delattr(images.ImageSeries, "read")
    with pytest.raises(DataError, match=f"limit is 2.*{remedy}"):
        tree.open()


def test_calibration_runs_by_number_or_by_entities(tree):
    for stem in ("ses-01_task-x_run-01", "ses-02_task-x_run-01", "ses-02_task-x_run-02"):
        tree.run(f"sub-01_{stem}")
    with pytest.raises(UsageError, match="ses-01_task-x_run-01, ses-02_task-x_run-01"):
        tree.open(calibration_run=1)
    with pytest.raises(NoMatchError, match="--calibration-run 7"):
        tree.open(calibration_run=7)
    assert tree.load().known is None
    for wanted, run in (("ses-02_run-1", 1), ("2", 2)):
        recording = tree.load(calibration_run=wanted)
        inside = recording.participant.runs == run
        np.testing.assert_array_equal(recording.calibration, inside)
        np.testing.assert_array_equal(recording.known, np.where(inside, recording.labels, UNKNOWN))
        assert not recording.scored[inside].any()
    assert tree.load(calibration_run=2, rest_as_class=True).scored.sum() == 80


def test_a_localiser_gives_further_rows_even_from_another_session(tree):
    tree.run("sub-01_ses-a_task-x")
    tree.run("sub-01_ses-b_task-loc")
    recording = tree.load(calibration_task="loc", session_label="a")
    assert [file.entities["task"] for file in recording.files] == ["x", "loc"]
    assert recording.calibration.tolist() == [False] * 40 + [True] * 40
    with pytest.raises(NoMatchError, match="--calibration-task"):
        tree.open(task="x", calibration_task="other")


def test_answers_come_back_and_their_events_are_never_scored(tree):
    for run in (1, 2):
        tree.run(f"sub-01_task-x_run-{run}")
    before = tree.load()
    questions = before.questions(np.array([46, 0, 17]))
    assert questions.row.tolist() == [7, 1, 18]
    questions["trial_type"] = ["face", "background", "n/a"]
    questions.to_csv(path := tree.path("code/sub-01/sub-01_suggestions.tsv"), sep=";", encoding="utf-16")
    for source in (path, tree.root / "code"):
        after = tree.load(calibration_labels=source)
        assert {row: label for row, label in enumerate(after.known) if label != UNKNOWN} == {
            0: BACKGROUND,
            46: "face",
        }
        assert np.flatnonzero(after.calibration).tolist() == [0, 46]
        np.testing.assert_array_equal(after.scored, before.scored & (before.events != before.events[46]))
    for change, message in (
        ({"row": 41}, "from 1 to 40"),
        ({"file": "x.nii"}, "no selected file"),
        ({"row": 1, "file": questions.file[0]}, "another label"),
    ):
        questions.assign(**change).to_csv(path)
        with pytest.raises(DataError, match=message):
            tree.open(calibration_labels=path)


def test_the_shared_task_is_scaled_apart_and_pairs_runs_by_number(tree):
    tree.run()
    expected = tree.load().participant.samples
    tree.run("sub-02_task-x")
    for stem in ("sub-01_task-film_run-1", "sub-01_task-film_run-2", "sub-02_task-film_run-02"):
        tree.run(stem, 5 * noise(stem, *SHAPE, 40))
    first = tree.load("01", shared_task="film").participant
    second = tree.load("02", shared_task="film", dummy_scans=3).participant
    np.testing.assert_array_equal(first.samples, expected)
    np.testing.assert_allclose(first.shared.samples.std(axis=0), 1, rtol=1e-4)
    assert (np.diff(first.shared.moments) > 0).all()
    np.testing.assert_array_equal(second.shared.moments, first.shared.moments[43:])


@pytest.mark.parametrize("settings", [{}, {"task": "film", "samples": "events"}])
def test_a_film_alone_gives_unlabelled_volumes(tree, settings):
    tree.run("sub-01_task-film")
    recording = tree.load(shared_task="film", **settings)
    assert (recording.participant.kind, set(recording.labels)) == ("volumes", {UNKNOWN})
    np.testing.assert_array_equal(recording.participant.samples, recording.participant.shared.samples)


def test_a_shared_step_pairs_different_repetition_times(simulated, caplog):
    folder = simulated(participants=2, sites=2, film=300, runs=1, data="betaseries", signal=10)
    study = open_study(folder, InputSettings(shared_task="film"))
    study.check()
    assert "--shared-step 2" in caplog.text
    study = study.with_settings(shared_step=2)
    first, second = (study.load(name).participant.shared for name in study.names)
    np.testing.assert_array_equal(first.moments, second.moments)
    ours, theirs = (one.samples @ one.samples.T for one in (first, second))
    pairs = np.triu_indices(299, 3)
    agreement = [np.corrcoef(ours[pairs], np.roll(theirs, lag, (0, 1))[pairs])[0, 1] for lag in (-1, 0, 1)]
    assert agreement[1] > max(0.4, agreement[0], agreement[2])


def test_noise_replaces_everything_but_the_design(tree):
    for name in ("01", "02"):
        tree.run(f"sub-{name}_task-x")
        tree.bold(f"sub-{name}_task-film")
    study = tree.open(shared_task="film")
    real, first, other = study.load("01"), study.load("01", 1).participant, study.load("02", 1).participant
    np.testing.assert_array_equal(study.load("01", 1).labels, real.labels)
    unrelated = [real.participant, other, study.load("01", 2).participant]
    matrices = [
        one.ravel() for person in (first, *unrelated) for one in (person.samples, person.shared.samples)
    ]
    assert np.abs(np.corrcoef(matrices) - np.eye(8)).max() < 0.15
    assert np.abs(np.arange(40) @ first.samples).max() < 1e-2
    tree.run("sub-01_task-x", noise("other", *SHAPE, 40))
    np.testing.assert_array_equal(study.load("01", 1).participant.samples, first.samples)


def test_sites_from_a_column(tree):
    for name in ("01", "02"):
        tree.run(f"sub-{name}_task-x")
    with pytest.raises(MissingInputError, match=r"participants\.tsv"):
        tree.open(site_column="site")
    tree.path("participants.tsv").write_text(
        "Participant ID;Site\r\n1;Zürich\r\nsub-02;n/a\r\n", encoding="cp1252"
    )
    assert tree.open(["01"], site_column="site").load("01").participant.site == "Zürich"
    with pytest.raises(DataError, match="no value of site for sub-02"):
        tree.open(site_column="site")
    with pytest.raises(DataError, match="no column centre"):
        tree.open(site_column="centre")


def test_sites_from_several_data_sets_with_other_names(tree, tmp_path):
    tree.run()
    other = Tree(tmp_path / "other")
    other.bold("sub-01_task-y")
    other.events("sub-01_task-y", [(4, 10, "Gesicht"), (24, 10, "cat")])
    settings = {
        "dataset": [f"B={other.root}", f"A={tree.root}"],
        "condition_map": ["Gesicht=face", "B:cat=dog"],
    }
    study = tree.open(**settings)
    assert [
        (name, study.describe(name).site, list(study.describe(name).classes)) for name in study.names
    ] == [
        ("01", "A", ["cat", "face", "house"]),
        ("B01", "B", ["dog", "face"]),
    ]
    assert tree.open(["B01"], **settings).load("B01").files[0].entities["sub"] == "B01"
    assert list(study.links) == ["preproc", "raw", "Bpreproc", "Braw"]
    with pytest.raises(UsageError, match="repeats"):
        tree.open(dataset=[f"B={other.root}", f"C={other.root}"])


def test_a_fingerprint_follows_content_and_settings_but_not_place(tree, tmp_path):
    image = tree.run()
    first = tree.open().fingerprint("01")
    tree.run("sub-02_task-x")
    os.utime(image, (0, 0))
    copy = shutil.copytree(tree.root, tmp_path / "copy")
    assert pickle.loads(pickle.dumps(open_study(copy, InputSettings()))).fingerprint("01") == first
    seen = {first, tree.open().with_settings(onset_shift=1).fingerprint("01")}
    for change in (
        lambda: tree.events("sub-01_task-x", [(4, 10, "a")]),
        lambda: tree.bold("sub-01_task-x", noise("new", *SHAPE, 40)),
        lambda: tree.confounds("sub-01_task-x"),
        lambda: tree.json("bold.json", {"RepetitionTime": 2.5}),
    ):
        change()
        seen.add(tree.open().fingerprint("01"))
    assert len(seen) == 6


@pytest.mark.parametrize(
    "settings",
    [{"mask_label": 1}, {"confounds": ["none", "csf"]}, {"rest_as_class": True, "samples": "events"},
     {"condition_map": "a"}, {"shared_step": 2}],
)  # fmt: skip
def test_settings_that_contradict_each_other(settings):
    with pytest.raises(UsageError, match="--"):
        InputSettings(**settings)


def test_reading_estimates_imports_no_heavy_library(estimates_study):
    code = (
        "import sys; from ocl_cli.bids import open_study; from ocl_cli.settings.inputs import InputSettings;"
        "open_study(sys.argv[1], InputSettings()).load('01');"
        "print({'nilearn', 'torch', 'bids', 'sklearn', 'scipy.ndimage'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, estimates_study], text=True).strip() == "set()"
    )


@pytest.mark.parametrize(
    ("name", "settings", "participants", "scored"),
    [
        ("fingers", {}, 7, 265),
        ("hands", {"calibration_run": 1}, 12, 840),
        ("haxby", {"onset_shift": -5, "confounds": "none"}, 3, 1032),
        (
            "sherlock",
            {"task": "part2", "shared_task": "part1", "samples": "events", "hrf": "none"},
            9,
            9 * 23 - 1,
        ),
    ],
)
def test_the_real_sets(real_data, name, settings, participants, scored):
    study = open_study(real_data / name, InputSettings(**settings))
    study.check()
    recordings = [study.load(name) for name in study.names]
    assert (len(recordings), sum(one.scored.sum() for one in recordings)) == (participants, scored)
    assert all(np.isfinite(one.participant.samples).all() for one in recordings)


@pytest.mark.parametrize(("samples", "row"), [("volumes", 8), ("events", 2)])
def test_an_answer_takes_its_whole_block_out_of_the_score(tree, samples, row):
    image = tree.bold("sub-01_task-x")
    trials = [(start + 4 * i, 4, name) for start, name in ((4, "face"), (40, "house")) for i in range(4)]
    tree.events("sub-01_task-x", trials)
    header = ("participant_id", "file", "row", "trial_type")
    answers = tree.table("answers.tsv", header, [("sub-01", image.name, row, "face")])
    recording = tree.load(samples=samples, calibration_labels=answers)
    assert set(recording.labels[recording.scored]) == {"house"}

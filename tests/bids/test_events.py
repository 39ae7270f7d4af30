import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from ocl_cli.bids import open_study
from ocl_cli.errors import DataError, NoMatchError
from ocl_cli.participant import BACKGROUND, UNKNOWN
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.signal.cleaning import make_cleaner
from ocl_cli.signal.design import design_matrix
from ocl_cli.signal.estimates import estimate_events, least_squares_weights, with_whole_responses
from ocl_cli.signal.noise import noise_scale
from tests.bids.builder import EVENTS, PIPELINE

STEM = "sub-01_task-x"


def rows_of(recording, label):
    return np.flatnonzero(recording.labels == label).tolist()


def plain_cleaner(count):
    return make_cleaner(np.empty((count, 0)), np.ones(count, bool), 2, None)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("duration", [0, 0.5, 4, 30])
def test_responses_equal_nilearns(duration):
    from nilearn.glm.first_level import compute_regressor

    times = np.arange(0, 80, 0.25)
    theirs = compute_regressor(([10.0], [duration], [1.0]), "spm", times, oversampling=25)[0]
    ours = design_matrix(times, 0.25, np.array([10.0]), np.array([duration]), "spm")
    np.testing.assert_allclose(ours, theirs / theirs.max(), atol=0.01)


def test_a_volume_takes_the_largest_response_over_half_its_peak(tree, caplog):
    caplog.set_level(logging.INFO)
    tree.bold(STEM)
    tree.events(STEM, [(4, 20, "block"), (40, 0, "a"), (43, "n/a", "b"), (60, 1, "n/a"), (79, 30, "late")])
    recording = tree.load()
    assert rows_of(recording, "block") == list(range(5, 15))
    assert (rows_of(recording, "a"), rows_of(recording, "b")) == ([22, 23], [24, 25])
    assert rows_of(recording, UNKNOWN) == [32, 33, 34]
    assert recording.events[[0, 5, 22, 24, 32]].tolist() == [-1, 0, 1, 2, 3]
    assert set(recording.files[0].table.trial_type) == {"block", "a", "b", "n/a"}
    assert "1 of the 5 events" in caplog.text


def test_without_an_hrf_events_are_half_open_and_brief_ones_take_the_nearest_volume(tree):
    tree.bold(STEM)
    tree.events(STEM, [(-3, 4, "early"), (4, 4, "a"), (8, 4, "b"), (21.5, 0, "c"), (76, 30, "overrun")])
    recording = tree.load(hrf="none")
    assert [rows_of(recording, name) for name in ("early", "a", "b", "c", "overrun")] == [
        [0], [2, 3], [4, 5], [11], [38, 39]
    ]  # fmt: skip
    assert rows_of(tree.load(hrf="none", onset_shift=-2), "a") == [1, 2]


def test_volume_times_include_the_start_time(tree):
    tree.bold(STEM)
    tree.events(STEM, [(4.5, 4, "a")])
    assert rows_of(tree.load(hrf="none"), "a") == [3, 4]
    tree.json(f"{STEM}_desc-preproc_bold.json", {"SliceTimingCorrected": True, "StartTime": 0.96}, PIPELINE)
    recording = tree.load(hrf="none")
    assert rows_of(recording, "a") == [2, 3]
    assert recording.files[0].table.onset[:2].tolist() == [0.96, 2.96]


@pytest.mark.parametrize("step", [0, 1, 1000])
def test_the_json_wins_over_the_header_with_a_warning(tree, caplog, step):
    tree.bold(STEM, step=step)
    assert tree.load().files[0].repetition_time == 2
    assert f"has a TR of {step}" in caplog.text


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [({}, "RepetitionTime.*task-x_bold.json"), ({"RepetitionTime": 2000}, "milliseconds"),
     ({"RepetitionTime": "soon"}, "in seconds"), ({"RepetitionTime": 0}, "in seconds")],
)  # fmt: skip
def test_a_repetition_time_that_cannot_be_right(tree, sidecar, message):
    tree.run()
    tree.json("bold.json", sidecar)
    with pytest.raises(DataError, match=message):
        tree.open()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(4000, 500, "a"), (50000, 500, "b")], "line 2.*milliseconds"),
        ([(4, 500, "a"), (50, 500, "b")], "duration 500.*milliseconds"),
        ([(4, 5, "a"), (95, 5, "b")], "line 3.*past the end.*80 s.*belongs to this run"),
        ([(4, -5, "a")], "negative"),
    ],
)
def test_timing_that_cannot_be_right(tree, rows, message):
    tree.bold(STEM)
    tree.events(STEM, rows)
    with pytest.raises(DataError, match=message):
        tree.open()


@pytest.mark.parametrize("samples", ["volumes", "events"])
def test_samples_never_depend_on_labels(tree, samples):
    tree.run()
    tree.confounds(STEM)
    expected = tree.load(samples=samples).participant
    others = [
        tree.load(samples=samples, conditions="cat"),
        tree.load(samples=samples, ignore_conditions="cat"),
    ]
    for rows in ([(*row[:2], "n/a") for row in EVENTS], [(*row[:2], "same") for row in EVENTS]):
        tree.events(STEM, rows)
        others.append(tree.load(samples=samples))
    tree.events(STEM, [row[:2] for row in EVENTS], header=("onset", "duration"))
    others.append(tree.load(samples=samples))
    assert set(others[2].labels) == set(others[4].labels) == {UNKNOWN}
    for other in others:
        for name in ("samples", "usable", "runs", "times", "noise_scale"):
            np.testing.assert_array_equal(getattr(other.participant, name), getattr(expected, name))


def test_without_an_events_file_volumes_stand_in_for_events(tree):
    tree.bold(f"{STEM}_run-1")
    recording = tree.load(samples="events")
    assert (recording.participant.kind, set(recording.labels)) == ("events", {UNKNOWN})
    assert recording.participant.usable.sum() == len(recording.participant.noise_scale) == 40
    tree.run(f"{STEM}_run-2")
    assert tree.load(samples="events").participant.usable.tolist() == [False] * 40 + [True] * 3


def test_event_rows_are_the_files_rows(tree):
    tree.bold(STEM)
    rows = [(44, 10, "x", 1.0, "old"), ("n/a", 1, "x", 2, "old"), (4, 10, "y", "n/a", "=1+1")]
    tree.events(STEM, rows, header=("Onset", "duration", "trial_type", "code", "confidence"))
    recording = tree.load(samples="events", label_column="code")
    table = recording.files[0].table
    assert table.trial_type.tolist() == ["1", "2", "n/a"]
    assert table.source_confidence.tolist() == ["old", "old", "=1+1"]
    np.testing.assert_array_equal(table.onset, [44, np.nan, 4])
    assert recording.scored.tolist() == [True, False, False]


def test_conditions_rest_and_ignored_events(tree):
    tree.bold(STEM)
    tree.events(STEM, [*EVENTS, (8, 0, "press")])
    assert set(tree.load(conditions=["face", "cat"]).labels) == {"face", "cat", BACKGROUND}
    assert len(rows_of(tree.load(ignore_conditions="press"), "face")) > len(rows_of(tree.load(), "face"))
    recording = tree.load(conditions=["face", "cat"], rest_as_class=True)
    assert rows_of(recording, "rest") == rows_of(tree.load(), BACKGROUND)
    assert len(set(recording.events[recording.labels == "rest"])) == 4
    with pytest.raises(NoMatchError, match="dog, only cat, face"):
        tree.open(conditions=["face", "dog"])


def test_labels_that_look_alike_are_pointed_out(tree, caplog):
    tree.bold(STEM)
    tree.events(STEM, [(4, 10, "face"), (24, 10, "Face."), (44, 10, "NA")])
    assert list(tree.open().describe("01").classes) == ["Face.", "NA", "face"]
    assert "Face., face are different classes" in caplog.text
    assert "NA is taken as a class" in caplog.text
    assert list(tree.open(condition_map=["Face.=face", "NA=n/a"]).describe("01").classes) == ["face"]


@given(st.lists(st.integers(1, 12), min_size=1, max_size=8), st.integers(0, 1), st.integers(0, 100))
def test_least_squares_equal_plain_means_where_events_do_not_overlap(lengths, gap, seed):
    rng, lengths = np.random.default_rng(seed), np.array(lengths)
    starts = np.cumsum(lengths + gap) - lengths
    count = starts[-1] + lengths[-1] + 6
    usable = (rng.random(count) > 0.2) | (np.arange(count) >= count - 6)
    cleaner = make_cleaner(np.empty((count, 0)), usable, 2, None)
    cleaned = cleaner.clean(rng.standard_normal((count, 3)))
    responses = design_matrix(2.0 * np.arange(count), 2, 2.0 * starts, 2.0 * lengths, "none")
    inside = [
        cleaned[start:stop][usable[start:stop]] for start, stop in zip(starts, starts + lengths, strict=True)
    ]
    for method in ("least-squares", "mean"):
        estimates, observed, _ = estimate_events(cleaned, responses, cleaner, method, "none")
        assert observed.tolist() == [len(rows) > 0 for rows in inside]
        np.testing.assert_allclose(
            estimates, [rows.sum(axis=0) / max(len(rows), 1) for rows in inside], atol=1e-5
        )


def test_overlapping_responses_are_told_apart_exactly():
    onsets, amplitudes = 10.0 + 7 * np.arange(12), np.random.default_rng(0).standard_normal((12, 4))
    responses, cleaner = (
        design_matrix(2.0 * np.arange(120), 2, onsets, np.ones(12), "spm"),
        plain_cleaner(120),
    )
    cleaned = cleaner.clean(responses @ amplitudes + 100 + np.arange(120)[:, None])
    np.testing.assert_allclose(
        estimate_events(cleaned, responses, cleaner, "least-squares", "spm")[0], amplitudes, atol=1e-5
    )


def test_slow_confounds_are_removed_without_spreading_a_response_to_earlier_times():
    rng = np.random.default_rng(0)
    responses = design_matrix(2.0 * np.arange(150), 2, 30 + 20.0 * np.arange(12), np.full(12, 4.0), "spm")
    motion, signal = rng.standard_normal((150, 3)).cumsum(axis=0), responses @ rng.standard_normal((12, 5))
    cleaner = make_cleaner(motion, np.ones(150, bool), 2, None)
    cleaned = cleaner.clean(signal + motion @ rng.standard_normal((3, 5)))
    assert np.abs(cleaned[:15]).max() > 0.05
    np.testing.assert_allclose(with_whole_responses(cleaned, responses, cleaner), signal, atol=1e-4)


@given(st.lists(st.floats(0, 30), min_size=2, max_size=60))
def test_collinear_events_do_not_blow_up_the_noise(onsets):
    onsets = np.array([*onsets, onsets[0]])
    responses = design_matrix(2.0 * np.arange(40), 2, onsets, np.ones(len(onsets)), "spm")
    weights = least_squares_weights(responses, np.ones(40, bool), plain_cleaner(40))
    assert (np.linalg.norm(weights, axis=1) * np.linalg.norm(responses, axis=0) < np.sqrt(5) + 1e-6).all()
    np.testing.assert_allclose(weights[0], weights[-1], atol=1e-9)


def test_least_squares_decode_a_fast_design_better_than_means(simulated):
    def accuracy(method):
        folder = simulated(participants=1, design="fast", trials=12, runs=4, classes=4, voxels=200)
        recording = open_study(folder, InputSettings(samples="events", event_estimates=method)).load("01")
        samples, labels, late = (
            recording.participant.samples,
            recording.labels,
            recording.participant.runs > 1,
        )
        classes = np.unique(labels)
        means = np.array([samples[~late & (labels == name)].mean(axis=0) for name in classes])
        distances = np.linalg.norm(samples[late, None] - means, axis=2)
        return np.mean(classes[distances.argmin(axis=1)] == labels[late])

    assert accuracy("least-squares") > max(0.85, accuracy("mean") + 0.1)


@pytest.mark.parametrize("memory", [0, 0.7])
@pytest.mark.parametrize(("hrf", "censored"), [("none", 0), ("spm", 0.15)])
def test_the_noise_scale_is_that_of_the_true_covariance_passed_through_the_cleaning(memory, hrf, censored):
    rng = np.random.default_rng(0)
    cleaner = make_cleaner(rng.standard_normal((100, 6)).cumsum(axis=0), rng.random(100) >= censored, 2, None)
    cleaned = cleaner.clean(lfilter([1], [1, -memory], rng.standard_normal((130, 3000)), axis=0)[30:])
    onsets, durations = np.array([0.0, 40, 60, 90, 170]), np.array([30.0, 4, 20, 70, 10])
    weights = least_squares_weights(
        design_matrix(2.0 * np.arange(100), 2, onsets, durations, hrf), cleaner.usable, cleaner
    )
    residual = cleaner.clean(np.eye(100))
    covariance = residual @ toeplitz(memory ** np.arange(100)) @ residual.T
    expected = np.diag(weights @ covariance @ weights.T) / np.diag(covariance)[cleaner.usable].mean()
    np.testing.assert_allclose(noise_scale(weights, cleaned, cleaner), np.sqrt(expected), rtol=0.03)

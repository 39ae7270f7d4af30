from dataclasses import replace

import numpy as np
import pytest

from ocl_cli.evaluation.baselines.voxels import Voxels
from ocl_cli.evaluation.statistics import controls
from ocl_cli.evaluation.statistics.controls import ALARM_LEVEL, permuted
from ocl_cli.participant import BACKGROUND, UNKNOWN
from ocl_cli.settings.evaluation import TrialSettings
from tests.evaluation.helpers import scorable


def above_chance(people, predictions, control, seed):
    return controls.above_chance(list(zip(people, predictions, strict=True)), control, seed)


def blocks(name="01", runs=3, length=6):
    """Runs of one block of each of four classes, with rest between them."""
    run = [label for block in "abcd" for label in [block] * length + [BACKGROUND]]
    labels = np.array(run * runs, dtype=object)
    events = np.where(labels == BACKGROUND, -1, np.arange(len(labels)) // (length + 1))
    return scorable(labels, np.repeat(range(runs), len(run)), events, name, "volumes")


def test_labels_move_by_whole_events_within_runs_and_differently_for_everybody():
    original = blocks()
    changed = permuted(original, 0)
    assert (changed.labels != original.labels).any()
    assert (changed.labels != permuted(blocks("02"), 0).labels).any()
    assert (changed.labels == permuted(original, 0).labels).all()
    assert ((changed.labels == BACKGROUND) == (original.labels == BACKGROUND)).all()
    assert all(len(set(changed.labels[original.events == event])) == 1 for event in range(12))
    for run in range(3):
        assert sorted(changed.labels[original.in_runs([run])]) == sorted(original.labels[:28])


def test_calibration_labels_are_permuted_along_with_the_rest():
    original = blocks()
    first = original.in_runs([0])
    calibrated = replace(
        original, known=np.where(first, original.labels, UNKNOWN), scored=original.scored & ~first
    )
    changed = permuted(calibrated, 1)
    assert (changed.known[first] == changed.labels[first]).all() and (changed.known[~first] == UNKNOWN).all()
    assert (changed.known != calibrated.known).any()


@pytest.mark.parametrize("control", ["noise", "permuted"])
def test_guesses_that_last_a_block_raise_no_more_alarms_than_they_should(control):
    generator, people = np.random.default_rng(0), [blocks(name, length=12) for name in "123"]
    p_values = [
        above_chance(people, [generator.choice(list("abcd"), 12).repeat(12) for _ in people], control, 0)[1]
        for _ in range(150)
    ]
    assert np.mean(np.array(p_values) < 0.05) <= 0.05
    assert min(p_values) > ALARM_LEVEL / 12


def test_cross_validation_on_noise_raises_no_more_alarms_than_it_should():
    generator, labels, p_values = np.random.default_rng(0), list("ab") * 10, []
    for _ in range(60):
        people = [scorable(labels, samples=generator.standard_normal((20, 8), np.float32)) for _ in range(3)]
        predictions = [
            Voxels([other for other in people if other is not one], TrialSettings()).predict(one.participant)
            for one in people
        ]
        p_values.append(above_chance(people, predictions, "noise", 0)[1])
    assert np.mean(np.array(p_values) < 0.05) <= 0.07


@pytest.mark.parametrize("control", ["noise", "permuted"])
def test_a_method_that_knows_the_labels_is_caught_among_many(control):
    people = [blocks(name) for name in "123"]
    expected, p = above_chance(people, [one.truth for one in people], control, 0)
    assert expected == pytest.approx(0.25, abs=0.02)
    assert p < ALARM_LEVEL / 16


def test_always_guessing_the_commonest_class_is_at_chance():
    people = [scorable(["a"] * 18 + ["b"] * 2)] * 5
    assert above_chance(people, [np.array(["a"] * 20)] * 5, "noise", 0) == (0.5, 1)


def test_with_one_class_in_each_run_only_noise_can_show_a_leak():
    people = [scorable(np.repeat(list("abcabc"), 5), np.repeat(range(6), 5))] * 4
    right = [one.truth for one in people]
    assert above_chance(people, right, "permuted", 0) == (1, 1)
    assert above_chance(people, right, "noise", 0)[1] < 1e-6

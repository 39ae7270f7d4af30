import gc
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from ocl_cli.evaluation.baselines import features
from ocl_cli.evaluation.baselines.linear import Linear
from ocl_cli.evaluation.baselines.proportions import balanced_logits
from ocl_cli.evaluation.statistics import balanced_accuracy
from ocl_cli.method.voxels import columns_of, common_voxels
from ocl_cli.participant import UNKNOWN, Labelled, is_class
from ocl_cli.settings.evaluation import TrialSettings
from tests.evaluation.helpers import scorable

COMMON = {"anatomy": "common", "shared_anatomy": 0.9}


def accuracy(people, given=None, **settings):
    """Leaving one out. `given(participant)` marks the calibration samples."""
    scores = []
    for one in people:
        shown = given(one.participant) if given else np.zeros(len(one.labels), bool)
        training, known = (
            [other for other in people if other is not one],
            np.where(shown, one.labels, UNKNOWN),
        )
        predicted = Linear(training, TrialSettings(**settings)).predict(one.participant, known)
        assert is_class(predicted).all()
        scores.append(
            balanced_accuracy(one.labels[one.has_class & ~shown], predicted[one.has_class & ~shown])
        )
    return np.mean(scores)


def first_run(participant):
    return participant.runs == participant.runs[0]


@given(st.integers(0, 99), st.integers(3, 12), st.integers(2, 30))
def test_whitening_follows_its_formula(seed, length, width):
    samples = np.random.default_rng(seed).standard_normal((2, length, width)) * np.arange(1, width + 1) + 50
    rows = np.vstack(samples - samples.mean(axis=1, keepdims=True))
    rows /= np.sqrt(rows.var(axis=0) + rows.var(axis=0).mean() / 10)
    left, singular, right = np.linalg.svd(rows, full_matrices=False)
    expected = left * singular / np.sqrt(singular**2 + np.mean(singular[singular > 1e-8] ** 2) / 2) @ right
    participant = scorable(
        ["a"] * 2 * length, np.repeat([0, 1], length), samples=np.vstack(samples)
    ).participant
    assert np.allclose(
        features.whitened(participant), expected / np.sqrt(np.mean(expected**2) * width), atol=1e-3
    )


def test_a_long_recording_is_whitened_nearly_as_well_from_a_sketch(monkeypatch):
    generator = np.random.default_rng(0)
    samples = generator.standard_normal((300, 5)) @ generator.standard_normal((5, 200))
    samples += generator.standard_normal(samples.shape)
    participant = scorable(["a"] * 300, samples=samples).participant
    exact = features.whiten(participant, samples)
    monkeypatch.setattr(features, "_EXACT_RANK", 100)
    monkeypatch.setattr(features, "_SKETCH_RANK", 40)
    assert 0.98 < np.corrcoef(exact.ravel(), features.whiten(participant, samples).ravel())[0, 1] < 1 - 1e-6


@given(st.integers(0, 99), st.integers(2, 6))
def test_balanced_logits_give_the_shares(seed, count):
    generator = np.random.default_rng(seed)
    scores, shares = generator.standard_normal((90, count)), generator.dirichlet(np.full(count, 5))
    rows = np.arange(90) % 3 > 0
    assert softmax(balanced_logits(scores, rows, shares), axis=1)[rows].mean(axis=0) == pytest.approx(
        shares, abs=0.01
    )


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.sampled_from([1, 201]))
def test_pairs_from_one_run_count_for_nothing(runs, repeats):
    runs = np.resize(runs, max(len(runs), repeats))
    samples, values = np.random.default_rng(0).standard_normal((2, len(runs), 4))
    expected = (samples @ samples.T * (runs[:, None] != runs)) @ values
    assert np.allclose(features.across_runs(samples, runs)(values), expected)


def test_folds_share_products_although_their_voxels_differ():
    generator, people = np.random.default_rng(0), []
    for lacking in range(4):
        one = scorable(list("abc") * 2, samples=generator.standard_normal((6, 39), np.float32)).participant
        people.append(replace(one, voxels=generator.permutation(np.delete(np.arange(40), lacking))))
    for fold in (people[1:], people[:3], people[::-1]):
        voxels, rows = common_voxels(fold), [np.arange(index % 3, 6) for index in range(len(fold))]
        pooled = np.vstack(
            [
                features.whitened(one)[np.ix_(own, columns_of(one, voxels)[0])]
                for one, own in zip(fold, rows, strict=True)
            ]
        )
        assert np.allclose(features.whitened.gram(fold, rows, voxels), pooled @ pooled.T, atol=1e-5)


def test_features_are_kept_within_a_budget_that_participants_give_back(monkeypatch):
    gc.collect()
    monkeypatch.setattr(features.Features, "_free_bytes", 100)
    ones = features.Features(lambda one: np.ones(10))
    first, second = (scorable(["a"]).participant for _ in range(2))
    assert ones(first) is ones(first) and ones(second) is not ones(second)
    del first
    assert ones(second) is ones(second)


def test_volumes_gain_from_smoothing_and_unusable_ones_count_for_nothing(labelled):
    people = labelled(data="bold", **COMMON)
    assert accuracy(people) > accuracy(people, smoothing_width=0.01) + 0.05

    def censored(value):
        for one in people:
            usable = np.arange(len(one.labels)) % 7 > 0
            samples = np.where(usable[:, None], one.participant.samples, np.float32(value))
            yield Labelled(replace(one.participant, samples=samples, usable=usable), one.labels)

    assert accuracy(list(censored(0))) == accuracy(list(censored(1e4))) > 0.7


def test_calibration_adds_to_a_common_space(labelled):
    people = labelled(anatomy="common", shared_anatomy=0.1, trials=4)
    assert accuracy(people, first_run) > accuracy(people) + 0.1


def test_only_the_kept_voxels_of_a_held_out_participant_count(labelled):
    *training, last = labelled(**COMMON, signal=0.7)
    kept = np.isin(last.participant.voxels, features.fold_voxels(training, 12))
    other = replace(last.participant, samples=np.where(kept, last.participant.samples, 0))
    settings = TrialSettings(keep_voxels=12)
    first, second = (Linear(training, settings).predict(one) for one in (last.participant, other))
    assert (first == second).all() and np.mean(first == last.labels) > 0.5


def test_too_many_rows_are_summed_at_little_cost(labelled, monkeypatch):
    people = labelled(**COMMON, trials=8, signal=0.7)
    whole = accuracy(people)
    monkeypatch.setattr(features, "MOST_VALUES", 30 * len(people[0].participant.voxels))
    assert accuracy(people) == pytest.approx(whole, abs=0.06) and whole > 0.6


@pytest.mark.parametrize(
    ("samples", "given"),
    [
        *product(["volumes", "events"], [None, first_run]),
        ("events", lambda one: np.arange(len(one)) % 3 == 0),
    ],
)
def test_noise_in_a_shared_order_scores_chance(labelled, samples, given):
    design = {"data": "bold", "signal": 0, "order": "shared", "participants": 8, "runs": 4}
    assert accuracy(labelled(samples, **COMMON, **design), given) < 1 / 3 + 0.07


def test_an_events_duration_does_not_name_it():
    generator, scale, people = np.random.default_rng(0), np.tile([1.0, 3.0, 9.0], 8), []
    for _ in range(20):
        noise = generator.standard_normal((24, 50)) * scale[:, None]
        one = scorable(list("abc") * 8, np.repeat([0, 1], 12), kind="events", samples=noise)
        people.append(Labelled(replace(one.participant, noise_scale=scale, space="common"), one.labels))
    assert accuracy(people) < 1 / 3 + 0.06

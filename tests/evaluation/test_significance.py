from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_cli.evaluation.cross_validation.folds import progressive_folds
from ocl_cli.evaluation.significance import exchange_test
from ocl_cli.evaluation.statistics import balanced_accuracy, score_interval
from ocl_cli.participant import unknown_labels
from tests.evaluation.helpers import scorable


@given(st.integers(3, 120))
def test_everybody_but_the_first_is_tested_once_and_from_earlier_participants_only(count):
    cohort = {f"{index:03}": scorable(list("ab")) for index in range(count)}
    folds = progressive_folds([], cohort, by_site=False)
    assert [name for fold in folds for name in fold.test] == list(cohort)[1:]
    assert all(max(fold.training) < min(fold.test) for fold in folds) and len(folds) <= 12


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abcd"), st.integers(0, 2)), min_size=1))
def test_the_tested_score_is_the_balanced_accuracy_however_names_are_exchanged(rows):
    labels, predicted, runs = map(np.array, zip(*rows, strict=True))
    one = scorable(labels, runs)
    for person in (one, replace(one, known=unknown_labels(len(rows)))):
        ranked = exchange_test([(person, predicted)], 0)
        score, smallest, p = ranked.score, ranked.smallest_p, ranked.p
        assert score == pytest.approx(balanced_accuracy(labels, predicted)) and smallest <= p <= 1


def test_names_are_exchanged_by_participant_and_with_calibration_by_run():
    one = scorable(list("ab") * 4, np.repeat([0, 1], 4))
    calibrated = replace(one, known=unknown_labels(8))
    plain, by_run = (exchange_test([(person, one.truth)] * 3, 0) for person in (one, calibrated))
    assert (plain.smallest_p, plain.p) == pytest.approx((1 / 8, 1 / 8), abs=0.01)
    assert (by_run.smallest_p, by_run.p) == pytest.approx((1 / 64, 1 / 64), abs=0.005)


def test_classes_that_are_named_by_luck_pass_no_more_often_than_they_should():
    """Everybody's two classes differ in a direction of their own, and a pooled mean names them."""
    generator, people = np.random.default_rng(0), {str(index): scorable(list("ab")) for index in range(10)}
    folds, passed = progressive_folds([], people, by_site=False), 0
    for _ in range(200):
        differences = dict(zip(people, generator.standard_normal((10, 3)), strict=True))
        found = []
        for fold in folds:
            template = sum(differences[name] for name in fold.training)
            for name in fold.test:
                found.append(
                    (people[name], people[name].truth[:: int(np.sign(template @ differences[name]))])
                )
        passed += exchange_test(found, 0).p < 0.05
    assert passed <= 10


def test_an_interval_has_width_without_spread_and_never_lies_below_chance():
    assert score_interval(np.ones(8), 0.5)[0] < 0.9
    assert score_interval(np.zeros(8), 0.5) == (0, 0.5)

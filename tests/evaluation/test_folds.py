import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_cli.errors import DataError, NoMatchError
from ocl_cli.evaluation.cross_validation.folds import Fold, control_folds, inner_folds, outer_folds
from ocl_cli.settings.evaluation import EvaluationSettings
from tests.evaluation.helpers import cohort_of

SITES = {"1": "a", "2": "a", "3": "b", "4": "b", "5": "c", "6": "c"}


def people(count):
    return {f"{number:02}": None for number in range(count)}


@given(st.integers(4, 30), st.sampled_from([None, 2, 3, 4]), st.integers(2, 5))
def test_everybody_is_tested_once_and_inner_folds_never_meet_the_test_set(count, k, inner):
    folds = outer_folds(people(count), EvaluationSettings(folds=k), 0)
    assert sorted(name for fold in folds for name in fold.test) == sorted(people(count))
    for fold in folds:
        assert sorted(fold.training + fold.test) == sorted(people(count))
        if len(fold.training) > 2:
            within = inner_folds(fold, {}, inner)
            assert sorted(name for one in within for name in one.test) == list(fold.training)
            assert all(sorted(one.training + one.test) == list(fold.training) for one in within)
            assert all(len(one.training) >= 2 for one in within)


def test_two_training_participants_are_validated_on_runs_that_were_not_trained_on(labelled):
    cohort = cohort_of(labelled(participants=3, runs=5), calibrated=True)
    tested = []
    for fold in inner_folds(Fold("sub-03", ("01", "02"), ("03",)), cohort, 2):
        training, test = fold.split(cohort)
        assert [one.name for one in training] == [one.name for one in test] == ["01", "02"]
        assert not np.isin(test[0].scored_runs, training[0].participant.runs).any()
        assert test[0].calibration.any()
        tested += list(test[0].scored_runs)
    assert sorted(tested) == list(cohort["01"].scored_runs)


def test_with_too_few_runs_to_halve_two_participants_validate_each_other(labelled):
    folds = inner_folds(Fold("sub-03", ("01", "02"), ("03",)), cohort_of(labelled(runs=2)), 2)
    assert [(fold.training, fold.test) for fold in folds] == [(("02",), ("01",)), (("01",), ("02",))]


def test_each_site_is_held_out():
    folds = outer_folds(SITES, EvaluationSettings(hold_out="site"), 0)
    assert [fold.test for fold in folds] == [("1", "2"), ("3", "4"), ("5", "6")]
    assert (folds[0].name, folds[0].training) == ("b+c to a", ("3", "4", "5", "6"))


def test_chosen_sites_run_in_both_directions():
    there, back = outer_folds(SITES, EvaluationSettings(train_sites="a", test_sites="c"), 0)
    assert (there.training, there.test) == (back.test, back.training) == (("1", "2"), ("5", "6"))


@pytest.mark.parametrize(
    ("sites", "settings", "error", "message"),
    [
        (people(2), {}, DataError, "at least three"),
        (people(3), {"folds": 4}, DataError, "--folds 4"),
        (people(3), {"folds": 2}, DataError, "alone"),
        (people(4), {"hold_out": "site"}, DataError, "--site-column"),
        (dict.fromkeys("1234", "a"), {"hold_out": "site"}, DataError, "It takes two"),
        (SITES, {"train_sites": "x"}, NoMatchError, "The sites are a, b, c"),
    ],
)
def test_impossible_folds_are_refused(sites, settings, error, message):
    with pytest.raises(error, match=message):
        outer_folds(sites, EvaluationSettings(**settings), 0)


@pytest.mark.parametrize(
    ("people", "folds", "joined"), [(3, None, 3), (7, None, 4), (12, None, 2), (30, 3, 2)]
)
def test_the_controls_test_everybody_once_in_a_few_folds(people, folds, joined):
    names = [f"{number:02}" for number in range(people)]
    found = control_folds(outer_folds(dict.fromkeys(names), EvaluationSettings(folds=folds), 0))
    assert len(found) == joined and sorted(name for fold in found for name in fold.test) == names
    assert all(sorted(fold.training + fold.test) == names and len(fold.training) > 1 for fold in found)

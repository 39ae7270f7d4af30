"""The estimator on stacked arrays, inside scikit-learn's tools."""

import warnings

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from ocl_cli import OCL, OCLClassifier
from ocl_cli.errors import DataError
from ocl_cli.warnings import LeakageWarning, OclWarning

pytestmark = pytest.mark.filterwarnings("error::ocl_cli.warnings.OclWarning")
QUICK = {"encoder": "none", "restarts": 5}


@pytest.fixture(autouse=True)
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture(scope="module")
def stacked(labelled):
    """Labels that sort otherwise as numbers than as text, and participants whose rows are mixed."""
    people = labelled(signal=2)
    width = max(one.participant.samples.shape[1] for one in people) + 3
    X = np.concatenate(
        [np.pad(s := one.participant.samples, ((0, 0), (0, width - s.shape[1]))) for one in people]
    )
    y = np.unique(np.concatenate([one.labels for one in people]), return_inverse=True)[1] * 5
    groups = np.concatenate([[one.participant.name] * len(one.labels) for one in people])
    runs = np.concatenate([one.participant.runs for one in people])
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order], groups[order], runs[order]


def test_cross_validating_a_pipeline_gives_the_scores_of_ocl(stacked):
    X, y, groups, runs = stacked
    pipeline = make_pipeline(FunctionTransformer(), OCLClassifier(settings=QUICK))
    scores = cross_val_score(pipeline, X, y, cv=LeaveOneGroupOut(), params={"groups": groups, "runs": runs})
    first, *others = (groups == name for name in np.unique(groups))
    model = OCL(settings=QUICK).fit(
        [X[rows] for rows in others], [y[rows] for rows in others], runs=[runs[rows] for rows in others]
    )
    assert scores[0] == model.score(X[first], y[first], runs=runs[first]) and scores.mean() > 0.6


def test_a_grid_search_never_scores_calibration_labels(stacked):
    X, y, groups, runs = stacked
    training, known = groups != "01", np.where(runs == 0, y, None)
    search = GridSearchCV(
        OCLClassifier(settings=QUICK), {"alpha": [0.25, 1]}, cv=LeaveOneGroupOut(), error_score="raise"
    )
    search.fit(X[training], y[training], groups=groups[training], runs=runs[training], known=known[training])
    assert search.best_score_ > 0.8
    best, new, given = (
        search.best_estimator_,
        X[~training],
        {"runs": runs[~training], "known": known[~training]},
    )
    right = best.predict(new, **given) == y[~training]
    assert best.classes_.tolist() == [0, 5, 10]
    assert best.score(new, np.where(runs == 0, 99, y)[~training], **given) == right[given["runs"] > 0].mean()


def test_a_continuous_y_is_refused(stacked):
    X, y, groups, runs = stacked
    with pytest.raises(ValueError, match="continuous"):
        OCLClassifier().fit(X, np.linspace(0, 1, len(y)), groups=groups, runs=runs)
    with pytest.raises(DataError, match="continuous variable"):
        OCLClassifier().fit(X, np.arange(len(y)), groups=groups, runs=runs)


def test_noise_scores_chance(stacked):
    X, y, groups, runs = stacked
    noise, params = np.random.default_rng(0).normal(size=X.shape), {"groups": groups, "runs": runs}
    scores = cross_val_score(OCLClassifier(settings=QUICK), noise, y, cv=LeaveOneGroupOut(), params=params)
    assert abs(scores.mean() - 1 / 3) < 0.15


def test_forgotten_groups_are_pointed_out(stacked):
    X, y, _, runs = stacked
    with pytest.raises(OclWarning, match="enable_metadata_routing"):
        OCLClassifier().fit(X, y, runs=runs)
    with pytest.raises(DataError, match="OCLClassifier"):
        OCL().fit(X, y)


def test_a_participant_on_both_sides_of_a_split_is_pointed_out(stacked):
    X, y, groups, runs = stacked
    model = OCLClassifier(settings=QUICK).fit(X[runs > 0], y[runs > 0], groups[runs > 0], runs[runs > 0])
    with pytest.raises(LeakageWarning, match="LeaveOneGroupOut"):
        model.predict(X[runs == 0], groups[runs == 0], runs[runs == 0])


def test_the_order_of_samples_changes_only_rounding(stacked):
    X, y, groups, runs = stacked
    new = groups == "01"
    model = OCLClassifier(settings=QUICK).fit(X[~new], y[~new], groups[~new], runs[~new])
    forwards, backwards = (model.predict_proba(X[new][::step], runs=runs[new][::step]) for step in (1, -1))
    np.testing.assert_allclose(forwards, backwards[::-1], atol=1e-4)


NOT_APPLICABLE = {
    "check_methods_subset_invariance": "A participant is aligned on all their samples at once.",
    "check_methods_sample_order_invariance": "It asks for more digits than float32 has; see the test above.",
}


@parametrize_with_checks(
    [OCLClassifier(common_space=True, settings=QUICK)], expected_failed_checks=lambda _: NOT_APPLICABLE
)
def test_scikit_learn_s_checks(estimator, check):
    with warnings.catch_warnings(action="ignore", category=OclWarning):  # They give no groups.
        check(estimator)

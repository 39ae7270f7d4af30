import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.svm import NuSVC

from ocl_cli.method.constants import Constants
from ocl_cli.method.numerics.svm import feasible_nu, fit_classifier, fit_on_evidence
from ocl_cli.settings.method import MethodSettings


@given(st.integers(2, 5), st.sampled_from(["linear", "rbf"]), st.integers(0, 99))
def test_stored_arrays_predict_as_scikit_learn_does(count, kernel, seed):
    random = np.random.default_rng(seed)
    classes = np.arange(20 * count) % count
    rows, new = 7 * (2 * np.eye(6)[classes] + random.normal(size=(2, len(classes), 6)))
    ours = fit_classifier(rows, classes, MethodSettings(preset="paper", kernel=kernel), Constants())
    theirs = NuSVC(kernel=kernel, gamma=1 / rows.var(0).sum(), break_ties=True, tol=1e-4).fit(rows, classes)
    assert (ours.scores(new).argmax(1) == theirs.predict(new)).mean() > 0.97


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.floats(0.05, 1))
def test_the_chosen_nu_is_feasible_for_every_pair(counts, nu):
    chosen = feasible_nu(counts, nu)
    assert 0 < chosen <= nu
    assert all(chosen <= 2 * min(a, b) / (a + b) for a in counts for b in counts)


def test_constant_embeddings_are_a_collapse():
    assert fit_classifier(np.ones((20, 2)), np.arange(20) % 2, MethodSettings(), Constants()) is None


@pytest.mark.parametrize("nu", [0.1, 0.5])
def test_overlapping_classes_lose_nothing_in_the_svm(nu):
    random = np.random.default_rng(0)
    classes = np.arange(3000) % 6
    rows, new = softmax((0.6 * np.eye(6)[classes] + random.normal(size=(2, 3000, 6))) / 2, axis=2)
    predicted = (
        fit_on_evidence(rows[:90], classes[:90], MethodSettings(nu=nu), Constants()).scores(new).argmax(1)
    )
    assert (predicted == classes).mean() > (new.argmax(1) == classes).mean() - 0.02


def test_the_svm_sees_a_bounded_number_of_rows():
    random = np.random.default_rng(0)
    classes = np.arange(50_000) % 3
    fitted = fit_classifier(
        np.eye(3)[classes] + random.normal(size=(50_000, 3)), classes, MethodSettings(), Constants()
    )
    assert len(fitted.support_vectors) <= Constants.svm_rows

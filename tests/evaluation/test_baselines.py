from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

from ocl_cli.evaluation.baselines import BASELINES, own, templates
from ocl_cli.evaluation.baselines.procrustes import procrustes_template
from ocl_cli.evaluation.baselines.srm import srm_template
from ocl_cli.evaluation.baselines.svm import fit_svm
from ocl_cli.evaluation.cross_validation.folds import Fold
from ocl_cli.evaluation.cross_validation.tasks import FoldTask, run_task
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings
from tests.evaluation.helpers import cohort_of, scorable

FOLD = Fold("sub-04", ("01", "02", "03"), ("04",))
CALIBRATED = ["linear", "srm", "procrustes", "self-training"]


def obstacle(method, *arguments):
    return BASELINES[method].obstacle(*arguments)


def prediction(method, cohort, fold=FOLD, **settings):
    return run_task(FoldTask(method, fold, TrialSettings(**settings)), cohort, "cpu").predictions[
        fold.test[0]
    ]


def accuracy(*arguments, **settings):
    found = prediction(*arguments, **settings)
    return np.mean(found.truth == found.predicted[0])


@given(st.integers(0, 999), st.integers(2, 8))
def test_the_orthogonal_map_is_scipys(seed, width):
    rows, template = np.random.default_rng(seed).standard_normal((2, 20, width))
    assert np.allclose(
        templates.orthogonal_map(rows, template), orthogonal_procrustes(rows, template)[0], atol=1e-6
    )


@pytest.mark.parametrize("voxels", [10, 90])
@pytest.mark.parametrize(
    "fit",
    [lambda rows: srm_template(rows, 4), lambda rows: procrustes_template(rows, False)],
)
def test_templates_undo_rotations_of_any_width(fit, voxels):
    response = np.random.default_rng(0).standard_normal((40, 4))
    views = [response @ ortho_group.rvs(voxels + seed, random_state=seed)[:4] for seed in range(4)]
    template = fit(views[:3])
    new, old = (view @ templates.orthogonal_map(view, template) for view in (views[3], views[0]))
    assert np.allclose(new, old, atol=1e-5)
    assert np.allclose(new @ new.T, response @ response.T, atol=1e-4)


@pytest.mark.parametrize("method", [*CALIBRATED, "own"])
def test_baselines_decode_in_native_space(method, labelled):
    assert accuracy(method, cohort_of(labelled(signal=3), calibrated=True)) > 0.8


def test_voxels_decode_where_anatomy_is_shared_also_from_the_best_few(labelled):
    cohort = cohort_of(labelled(anatomy="common", shared_anatomy=0.9, signal=3))
    assert accuracy("voxels", cohort) > 0.8 and accuracy("voxels", cohort, keep_voxels=12) > 0.7


@pytest.mark.parametrize("method", ["srm", "procrustes"])
def test_a_film_aligns_without_any_label(method, labelled):
    cohort = cohort_of(labelled("events", data="bold", film=200, signal=3))
    assert obstacle(method, cohort["04"], list(cohort.values())) is None
    assert accuracy(method, cohort) > 0.75


@pytest.mark.parametrize("method", [*CALIBRATED, "voxels"])
def test_scored_labels_change_no_prediction(method, labelled):
    cohort = cohort_of(labelled(), calibrated=True)
    held_out = cohort["04"]
    wrong = np.where(held_out.scored, np.roll(held_out.labels, 1), held_out.labels)
    changed = prediction(method, cohort | {"04": replace(held_out, labels=wrong)})
    assert (changed.predicted == prediction(method, cohort).predicted).all()


@pytest.mark.parametrize("method", [*CALIBRATED, "voxels", "own"])
def test_noise_in_a_shared_order_scores_chance(method, labelled):
    cohort = cohort_of(labelled(signal=0, order="shared", runs=6, trials=6), calibrated=True)
    folds = [Fold(name, tuple(sorted(set(cohort) - {name})), (name,)) for name in cohort]
    assert np.mean([accuracy(method, cohort, fold) for fold in folds]) < 1 / 3 + 0.08


def test_an_infeasible_nu_is_lowered(labelled):
    people = labelled(anatomy="common", shared_anatomy=0.9, signal=3, trials=8)
    rare = [one.take((one.labels != "class01") | (np.cumsum(one.labels == "class01") < 3)) for one in people]
    assert accuracy("voxels", cohort_of(rare), nu=1.0) > 0.6


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("method", ["linear", "voxels", "srm", "procrustes"])
def test_the_training_proportions_are_expected_unless_they_are_free(method, classes, labelled):
    people = labelled(anatomy="common", shared_anatomy=0.9, signal=3, classes=classes, trials=8)
    cohort = cohort_of(people, calibrated=method in ("srm", "procrustes"))
    assert accuracy(method, cohort) > 0.85
    last = cohort["04"]
    cohort["04"] = last.take(
        last.calibration | (last.labels != "class01") | (np.arange(len(last.labels)) % 4 == 0)
    )
    expected, free = (prediction(method, cohort, proportions=name) for name in ("training", "free"))
    assert np.mean(free.predicted == "class01") < np.mean(expected.predicted == "class01")


@pytest.mark.parametrize("broken", ["fit_ridge", "fit_svm"])
def test_own_takes_the_decoder_that_wins_on_its_training_runs(broken, labelled, monkeypatch):
    fit = getattr(own, broken)
    monkeypatch.setattr(own, broken, lambda rows, labels, *nu: fit(rows, np.roll(labels, 1, axis=0), *nu))
    assert accuracy("own", cohort_of(labelled(signal=3, runs=4, trials=4))) > 0.9


def test_own_predicts_a_run_without_its_labels(labelled):
    one = labelled(runs=4, signal=0.5)[0]
    first, method = one.participant.runs == one.participant.runs[0], own.Own([], TrialSettings())
    wrong = np.where(first, np.roll(one.labels, 1), one.labels)
    assert (method.predict(one.participant, wrong) == method.predict(one.participant, one.labels))[
        first
    ].all()


def test_the_flag_offers_every_baseline():
    assert tuple(BASELINES) == EvaluationSettings().baselines


def test_obstacles_name_the_remedy():
    one_run = scorable(list("abab"))
    assert "--shared-task" in obstacle("srm", one_run, [one_run])
    assert "--calibration-run" in obstacle("self-training", one_run, [])
    assert "common space" in obstacle("linear", one_run, [one_run])
    assert "two or more" in obstacle("own", one_run, [])
    assert obstacle("own", scorable(list("abab"), runs=[0, 0, 1, 1]), []) is None


@pytest.mark.parametrize(("distance", "is_raised"), [(0.5, True), (6.0, False)])
def test_the_svm_gets_a_larger_nu_only_where_classes_overlap(distance, is_raised):
    labels = np.arange(1000) % 2
    samples = np.random.default_rng(0).standard_normal((1000, 50))
    samples[:, 0] += distance * labels
    fitted = fit_svm(samples @ samples.T, labels, 0.5)
    assert (fitted.nu > 0.5) == is_raised and not fitted.fit_status_
    assert (fitted.predict(samples @ samples.T) == labels.astype(str)).mean() > 0.6

"""The aligning baselines on a person who has labelled only some classes, or has only rested."""

from dataclasses import replace

import numpy as np
import pytest

from ocl_cli.errors import DataError
from ocl_cli.evaluation.baselines import BASELINES
from ocl_cli.evaluation.schedule import Schedule
from ocl_cli.evaluation.statistics import ranks
from ocl_cli.participant import UNKNOWN, Connectivity
from ocl_cli.report.methods import REFERENCES
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings
from tests.evaluation.helpers import scorable

CLASSES, TARGETS, RANK = 24, 30, 4
CONNECTIVITY = BASELINES["connectivity"]


def study(seed=0, signal=1.0, runs=4, repeats=1, voxels=40):
    """Five people, with each class in a random run. Each lacks another target and has other voxels."""
    random, people = np.random.default_rng(seed), []
    classes, targets = (random.standard_normal((count, RANK)) for count in (CLASSES, TARGETS))
    for index in range(5):
        basis = signal * random.standard_normal((RANK, voxels + index))
        order = np.concatenate([random.permutation(CLASSES) for _ in range(repeats)])
        own = np.delete(np.arange(TARGETS), index)
        samples, profiles = (
            (rows @ basis + random.standard_normal((len(rows), voxels + index))).astype(np.float32)
            for rows in (classes[order], targets[own])
        )
        labels, numbers = [f"{place:02}" for place in order], np.arange(len(order)) * runs // len(order)
        one = scorable(labels, numbers, name=str(index), samples=samples)
        people.append(with_rest(one, Connectivity(profiles, own, np.full(voxels + index, -1))))
    return people


def with_rest(one, rest):
    return replace(one, participant=replace(one.participant, rest=rest))


def rank(name, people, given=None, **settings):
    """The last person's mean rank in the samples whose labels are not given."""
    *training, one = people
    scored = one.scored if given is None else ~given
    known = None if given is None else np.where(given, one.labels, UNKNOWN)
    method = BASELINES[name](training, TrialSettings(**settings), known is not None)
    answer = method.answer(one.participant, known)
    assert len(answer.classes) == CLASSES
    return ranks(one.labels[scored], answer.classes, answer.scores[scored]).mean()


@pytest.mark.parametrize("name", ["srm", "procrustes"])
def test_some_classes_align_a_person_for_all_the_others(name):
    assert rank(name, study(), np.arange(CLASSES) < 12) > 0.85


@pytest.mark.parametrize("name", ["srm", "procrustes"])
@pytest.mark.parametrize("runs", [1, 4], ids=["part of a run", "a whole run"])
@pytest.mark.parametrize("proportions", ["training", "free"])
def test_noise_does_not_tell_that_a_class_was_left_unlabelled(name, runs, proportions):
    given, studies = np.arange(CLASSES) < 6, (study(seed, 0, runs, voxels=600) for seed in range(30))
    found = [rank(name, people, given, proportions=proportions) for people in studies]
    assert np.mean(found) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("name", ["srm", "procrustes", "connectivity"])
@pytest.mark.parametrize("labelled_rows", [8, 24])
def test_a_frozen_map_infers_nothing_from_the_tested_samples(name, labelled_rows):
    *training, one = study(runs=3, repeats=3)
    runs, changed = one.participant.runs, np.array(one.participant.samples)
    changed[runs == 2] = 30 * np.random.default_rng(0).standard_normal(changed[runs == 2].shape)
    known = np.where(np.arange(len(runs)) < labelled_rows, one.labels, UNKNOWN)
    method, participant = (
        BASELINES[name](training, TrialSettings(), True),
        replace(one.participant, tested=runs > 0),
    )
    before, after = (
        method.answer(other, known) for other in (participant, replace(participant, samples=changed))
    )
    assert after.scores[runs == 1] == pytest.approx(before.scores[runs == 1], abs=2e-3)
    assert ranks(one.labels, before.classes, before.scores)[runs > 0].mean() > 0.8


@pytest.mark.parametrize("name", ["srm", "procrustes"])
def test_a_frozen_map_of_some_classes_still_predicts_those(name):
    *training, one = study(runs=8, repeats=2)
    one = one.take(~one.in_runs([2, 3]))
    tested = one.participant.runs > 1
    participant, known = replace(one.participant, tested=tested), np.where(tested, UNKNOWN, one.labels)
    predicted = BASELINES[name](training, TrialSettings(), True).predict(participant, known)[tested]
    assert 0.3 < np.isin(predicted, known).mean() < 0.8


def test_rest_aligns_people_whose_targets_and_voxels_differ():
    assert rank("connectivity", study()) > 0.9


def test_noise_as_rest_aligns_nobody():
    found = [
        rank(
            "connectivity",
            [
                with_rest(one, noise.participant.rest)
                for one, noise in zip(study(seed), study(seed + 99, signal=0), strict=True)
            ],
        )
        for seed in range(30)
    ]
    assert np.mean(found) == pytest.approx(0.5, abs=0.05)


def test_a_training_participant_without_rest_is_left_out():
    first, *others = study()
    people = [with_rest(first, None), *others]
    assert CONNECTIVITY.obstacle(people[-1], people[:-1]) is None
    assert rank("connectivity", people) == rank("connectivity", others)


def test_connectivity_needs_rest_on_both_sides_and_targets_outside_the_region():
    one, other, *_ = study()
    rest = one.participant.rest
    covered = with_rest(one, replace(rest, inside=np.resize(rest.targets, len(rest.inside))))
    for held_out, trained in ((with_rest(one, None), other), (other, with_rest(one, None)), (covered, other)):
        assert "--connectivity-task" in CONNECTIVITY.obstacle(held_out, [trained])


def test_somebody_with_other_targets_is_refused():
    *training, one = study()
    rest = one.participant.rest
    with pytest.raises(DataError, match="sub-4 shares no"):
        rank("connectivity", [*training, with_rest(one, replace(rest, targets=rest.targets + TARGETS))])


@pytest.mark.parametrize("rested", [0, 1])
def test_connectivity_is_scheduled_only_if_somebody_has_rest(rested):
    cohort = {one.name: one if index < rested else with_rest(one, None) for index, one in enumerate(study())}
    schedule = Schedule(cohort, [], TrialSettings(), EvaluationSettings())
    assert ("connectivity" in schedule._methods) == bool(rested)


def test_every_baseline_that_cites_a_paper_has_its_reference():
    assert {kind.citation for kind in BASELINES.values()} - {""} <= set(REFERENCES)

"""The same data are known again, and nobody else's are."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_cli.bids import open_study
from ocl_cli.errors import DataError
from ocl_cli.method import fit, load_model, merge, save_model
from ocl_cli.method.recognition import copies, fingerprints_of, recognised, twins
from ocl_cli.participant import Labelled, Participant, Stimulus
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.warnings import LeakageWarning

pytestmark = pytest.mark.filterwarnings("error::ocl_cli.warnings.OclWarning")

QUICK = MethodSettings(restarts=4, iterations=0)


def shuffled(count):
    return np.random.default_rng(0).permutation(count)


def z_scored(values):
    return (values - values.mean(0)) / values.std(0)


def changed(person, samples):
    return replace(person, name="new", samples=np.asarray(samples, np.float32))


def with_columns(person, columns):
    return replace(changed(person, person.samples[:, columns]), voxels=person.voxels[columns])


def as_array(person):
    return replace(person, voxels=np.arange(len(person.voxels)))


CHANGES = {
    "half precision": lambda p: changed(p, p.samples.astype(np.float16)),
    "scaled integers": lambda p: changed(p, np.rint(1000 * p.samples + 5000)),
    "coarsely rounded": lambda p: changed(p, np.rint(5 * p.samples)),
    "z-scored": lambda p: changed(p, z_scored(p.samples)),
    "rows reordered": lambda p: p.take(shuffled(len(p))),
    "one run": lambda p: p.take(p.runs == 1),
    "runs forgotten": lambda p: replace(p, runs=0 * p.runs),
    "a smaller mask": lambda p: with_columns(p, np.sort(shuffled(len(p.voxels))[30:])),
    "a plain array": as_array,
    "other cleaning": lambda p: changed(
        p, p.samples + 0.3 * p.samples.std() * np.random.default_rng(0).normal(size=p.samples.shape)
    ),
}


@pytest.fixture(scope="module", params=["betaseries", "bold"])
def study(request, labelled):
    return labelled(data=request.param, voxels=200, anatomy="common", order="shared")


def names_of(person, training):
    return [one["name"] for one in recognised(person, fingerprints_of(training))]


@pytest.mark.parametrize("change", CHANGES)
def test_the_same_data_are_known_again_and_others_are_not(study, change):
    assert names_of(CHANGES[change](study[1].participant), study[:3]) == ["02"]
    assert names_of(CHANGES[change](study[3].participant), study[:3]) == []


def test_estimates_are_known_in_any_order_of_the_columns(labelled):
    study = labelled(voxels=200)
    person = study[1].participant
    assert names_of(as_array(with_columns(person, shuffled(len(person.voxels)))), study) == ["02"]


def test_other_runs_of_one_person_are_not_the_same_data(labelled):
    study = labelled(runs=4, signal=10)
    halves = [one.take(one.participant.runs < 2) for one in study]
    assert [names_of(one.participant.take(one.participant.runs >= 2), halves) for one in study] == [[]] * 4


@given(
    seed=st.integers(0, 1000),
    voxels=st.sampled_from([12, 64, 300]),
    noise=st.sampled_from([0.1, 0.3, 1, 100]),
    design=st.sampled_from([(4, 10, 4), (40, 1, 1), (2, 1, 8), (5, 1, 6)]),
    people=st.integers(2, 5),
)
def test_a_shared_signal_makes_no_twins_and_no_copies(seed, voxels, noise, design, people):
    (classes, trials, runs), random = design, np.random.default_rng(seed)
    signal = np.tile(random.normal(size=(classes, voxels)), (trials * runs, 1))
    draws = (signal + noise * random.normal(size=(people, 2, *signal.shape))).astype(np.float32)
    parts = np.repeat(range(runs), classes * trials), np.ones(len(signal), bool), np.arange(voxels)
    moments = np.arange(len(signal))
    group = [Participant("", own, *parts, shared=Stimulus(film, moments)) for own, film in draws]
    assert twins(group) == []
    assert not any(map(copies, group))


def test_voxels_that_follow_two_components_make_no_twins():
    random, parts = np.random.default_rng(0), (np.arange(81) // 9, np.ones(81, bool), np.arange(200))
    for _ in range(20):
        draws = random.normal(size=(3, 81, 2)) @ random.normal(size=(2, 200)) + 0.1 * random.normal(
            size=(3, 81, 200)
        )
        assert twins([Participant("", samples.astype(np.float32), *parts) for samples in draws]) == []


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("fingers", "hands", "haxby", "cerebellum", "episodes", "pictures")),
        ("memory", {"task": ("one",)}),
        ("recall", {"task": ("film",)}),
        ("sherlock", {"task": ("part2",), "shared_task": "part1", "hrf": "none"}),
    ],
)
def test_real_people_are_neither_twins_nor_copies(real_data, name, settings):
    study = open_study(real_data / name, InputSettings(**settings))
    people = [study.load(name).participant for name in study.names[:8]]
    assert twins([*people, replace(people[1], name="again")]) == [("again", people[1].name)]
    assert not any(map(copies, people))


def test_a_fingerprint_is_small_and_holds_nothing_about_a_single_sample(study):
    [stored] = fingerprints_of(study[:1])
    assert len(json.dumps(stored)) < 400 * 4
    [reordered] = fingerprints_of([study[0].take(shuffled(len(study[0].labels)))])
    assert np.mean([a == b for a, b in zip(stored["bits"], reordered["bits"], strict=True)]) > 0.98


def test_a_saved_model_warns_of_those_it_saw(labelled, tmp_path):
    *training, new = labelled()
    save_model(fit(training, QUICK), tmp_path)
    model = load_model(tmp_path)
    model.decode(replace(new.participant, name="01"))
    with pytest.warns(LeakageWarning, match="as sub-02"):
        model.decode(CHANGES["scaled integers"](training[1].participant))
    with pytest.raises(DataError, match="damaged"):
        replace(model, fingerprints=[{"name": "01", "bits": "AAAA"}]).decode(new.participant)


def test_nobody_trains_twice_unannounced(labelled):
    study = labelled()
    twin = Labelled(CHANGES["z-scored"](study[0].participant), study[0].labels)
    with pytest.warns(LeakageWarning, match="sub-new has the same images as sub-01"):
        fit([*study[:2], twin], QUICK)
    first = fit(study[:2], QUICK)
    assert len(merge([first, fit(study[2:], QUICK)]).fingerprints) == 4
    with pytest.warns(LeakageWarning, match="Models 1 and 2 .* sub-new"):
        merge([first, fit([study[2], twin], QUICK)])


@pytest.mark.parametrize("copy", [lambda run: run[::-1], lambda run: 3 * run + 1, z_scored])
def test_a_copied_run_is_named(labelled, copy):
    study = labelled()
    person = study[0].participant
    samples, rows = person.samples.copy(), np.flatnonzero(person.runs == 2)
    samples[rows] = copy(samples[person.runs == 0])
    with pytest.warns(LeakageWarning, match=f"{len(rows)} samples of sub-new, from row {rows[0]} on"):
        fit(study[1:], QUICK).decode(changed(person, samples))


@pytest.mark.parametrize(
    "film",
    [
        lambda samples: samples,
        lambda samples: z_scored(samples),
        lambda samples: z_scored(samples[2 : len(samples) // 2]),
        lambda samples: 5 * samples[::-2],
        lambda samples: np.concatenate([np.random.default_rng(0).normal(size=samples.shape), samples]),
    ],
)
def test_a_shared_stimulus_that_is_the_samples_is_named(study, film):
    person = study[0].participant
    shared = film(person.samples).astype(np.float32)
    [sentence] = copies(replace(person, shared=Stimulus(shared, np.arange(len(shared)))))
    assert "shared stimulus" in sentence

"""The same scans are known by their noise, and shared signal is never taken for it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from ocl_cli.analysis.identity import refuse_twins
from ocl_cli.bids import open_study
from ocl_cli.participant import Labelled, Participant
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.shared_noise import twins_by_noise


def person(random, signal=0, classes=4, trials=3, runs=4):
    labels = np.tile([f"c{code}" for code in range(classes)], trials * runs).astype(object)
    samples = (signal + random.normal(size=(len(labels), 100))).astype(np.float32)
    parts = np.repeat(range(runs), classes * trials), np.ones(len(labels), bool), np.arange(100)
    return Labelled(Participant("", samples, *parts), labels)


def changed(one, samples):
    return Labelled(replace(one.participant, samples=samples.astype(np.float32)), one.labels)


def noisy(one, random, size):
    return changed(one, one.participant.samples + size * random.normal(size=one.participant.samples.shape))


def smoothed(one, width):
    volumes = one.participant.samples.reshape(-1, 4, 5, 5)
    return changed(one, gaussian_filter(volumes, width, axes=(1, 2, 3)).reshape(-1, 100))


def masked(one):
    participant = replace(one.participant, samples=one.participant.samples[:, 30:], voxels=np.arange(30, 100))
    return Labelled(participant, one.labels)


VERSIONS = {
    "as much noise again": lambda one, random: noisy(one, random, 1),
    "rescaled": lambda one, random: changed(one, one.participant.samples * random.uniform(1, 9, 100) + 50),
    "reordered": lambda one, random: noisy(one, random, 0.5).take(random.permutation(len(one.labels))),
    "one run": lambda one, random: noisy(one, random, 0.5).take(one.participant.runs == 0),
    "smoothed": lambda one, random: smoothed(one, 1),
    "a smaller mask": lambda one, random: masked(noisy(one, random, 0.5)),
}


def pairs(people):
    return {tuple(sorted(pair)) for pair in twins_by_noise(people, range(len(people)))}


@pytest.mark.parametrize("design", [(4, 3, 4), (5, 1, 6), (40, 1, 1)])
@pytest.mark.parametrize("version", VERSIONS)
def test_another_version_of_the_same_scans_is_found(version, design):
    random = np.random.default_rng(0)
    people = [person(random, 0, *design) for _ in range(12)]
    assert pairs([*people, VERSIONS[version](people[3], random)]) == {(3, 12)}


def test_everybody_may_be_a_version_of_one_person():
    random = np.random.default_rng(0)
    one = person(random)
    assert len({index for pair in pairs([noisy(one, random, 0.2) for _ in range(6)]) for index in pair}) == 6


@given(
    seed=st.integers(0, 1000),
    strength=st.sampled_from([0, 1, 3, 30]),
    design=st.sampled_from([(4, 3, 4), (40, 1, 1), (2, 1, 2), (5, 1, 6), (2, 8, 1)]),
    count=st.integers(2, 6),
)
def test_shared_patterns_make_no_twins(seed, strength, design, count):
    random, (classes, trials, runs) = np.random.default_rng(seed), design
    signal = strength * np.tile(random.normal(size=(classes, 100)), (trials * runs, 1))
    assert not pairs([person(random, signal, *design) for _ in range(count)])


@pytest.mark.parametrize(("strength", "repeats"), [(1.5, 1), (10, 4)])
def test_items_that_everybody_sees_in_one_order_make_no_twins(strength, repeats):
    random = np.random.default_rng(0)
    signal = strength * np.tile(random.normal(size=(48 // repeats, 100)), (repeats, 1))
    assert not pairs([person(random, signal) for _ in range(4)])


@pytest.mark.parametrize("data", ["bold", "betaseries"])
@pytest.mark.parametrize("runs", [1, 3])
def test_a_strong_simulated_signal_makes_no_twins(labelled, data, runs):
    assert not pairs(
        labelled(data=data, runs=runs, signal=30, anatomy="common", shared_anatomy=1, order="shared")
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("hands", "cerebellum", "pictures", "matching")),
        ("memory", {"task": ("one",), "test_task": "two"}),
        ("recall", {"task": ("film",), "test_task": "recall"}),
        ("sherlock", {"task": ("part2",), "shared_task": "part1", "hrf": "none"}),
    ],
)
def test_real_people_share_no_noise(real_data, name, settings):
    study = open_study(real_data / name, InputSettings(**settings))
    recordings = {name: study.load(name) for name in study.names[:4]}
    refuse_twins(recordings)
    people = [Labelled(one.participant, one.labels) for one in recordings.values()]
    again = noisy(people[1], np.random.default_rng(0), 0.3 * np.median(people[1].participant.samples.std(0)))
    assert pairs([*people, again]) == {(1, 4)}

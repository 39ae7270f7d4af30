"""Cross-decoding: every method that can be frozen decodes, with a confidence that suits the second task."""

from dataclasses import replace

import numpy as np
import pytest

from ocl_cli import OCL
from ocl_cli.method import fit
from ocl_cli.participant import UNKNOWN
from ocl_cli.settings.method import MethodSettings

COMMON = {"anatomy": "common", "shared_anatomy": 0.8, "runs": 6, "trials": 4, "classes": 4}


def crossed(model, one, change=None, first_runs=3, calibrated=False):
    """The accuracy and the mean confidence on the later runs."""
    participant, tested = one.participant, one.participant.runs >= first_runs
    samples = np.array(participant.samples)
    if change:
        samples[tested] = change(samples[tested])
    known = np.where(tested, UNKNOWN, one.labels) if calibrated else None
    decoding = model.decode(replace(participant, samples=samples, tested=tested), known)
    assert decoding.embedding.shape == (len(participant), len(model.dimensions))
    scored = tested & one.has_class
    return (decoding.predicted == one.labels)[scored].mean(), decoding.confidence[scored].mean()


@pytest.mark.parametrize("data", ["betaseries", "bold"])
def test_the_repaired_network_cross_decodes(labelled, data):
    *training, new = labelled(**COMMON | {"data": data, "runs": 4, "trials": 2})
    model = fit(training, MethodSettings(preset="repaired", iterations=1, restarts=8))
    assert crossed(model, new)[0] > 0.75


def test_the_repaired_network_freezes(labelled):
    *training, new = labelled(**COMMON)
    arrays = [[np.asarray(one.participant.samples) for one in training], [one.labels for one in training]]
    model = OCL(preset="repaired", iterations=1, common_space=True)
    model.fit(*arrays, runs=[one.participant.runs for one in training])
    samples, early = np.asarray(new.participant.samples), new.participant.runs < 3
    person = model.freeze(samples[early], runs=new.participant.runs[early])
    later = samples[~early]
    assert (person.predict(later, baseline=later.mean(0)) == new.labels[~early]).mean() > 0.75


def test_confidence_follows_what_carries_over(labelled):
    people = labelled(**COMMON | {"participants": 8, "signal": 0.6})
    model, random = fit(people[:4], MethodSettings(restarts=8)), np.random.default_rng(0)
    changes = {
        "whole": None,
        "other voxels": lambda rows: random.permutation(rows, axis=1),
        "loud noise": lambda rows: 10 * rows.std() * random.standard_normal(rows.shape),
    }
    found = {
        name: np.mean([crossed(model, one, change) for one in people[4:]], 0)
        for name, change in changes.items()
    }
    assert found["whole"][0] > 0.7 > 0.4 > found["other voxels"][0]
    assert found["whole"][1] == pytest.approx(found["whole"][0], abs=0.1)
    assert max(found["other voxels"][1], found["loud noise"][1]) < 0.45  # Chance is 0.25.


def test_known_labels_decode_though_the_training_participants_taught_nothing(labelled):
    people = labelled(runs=2, trials=8, classes=2, participants=8)
    model = fit([one.take(one.participant.runs == 0) for one in people[:4]], MethodSettings())
    assert np.mean([crossed(model, one, first_runs=1, calibrated=True)[0] for one in people[4:]]) > 0.85

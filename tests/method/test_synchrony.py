"""A shared task counts as evidence only for people who are in step."""

from dataclasses import replace

import numpy as np
import pytest

from ocl_cli.method import fit, load_model, save_model
from ocl_cli.participant import Labelled, unknown_labels
from ocl_cli.settings.method import MethodSettings

SETTINGS = MethodSettings(restarts=8, iterations=0)


def delayed(one, volumes):
    shared = one.participant.shared
    shared = replace(shared, samples=np.roll(np.asarray(shared.samples), volumes, axis=0))
    return replace(one, participant=replace(one.participant, shared=shared))


@pytest.fixture(scope="module")
def people(labelled):
    return labelled(film=200, participants=7)


def test_people_in_step_are_not_doubted(people, caplog):
    decoding = fit(people[1:], SETTINGS).decode(people[0].participant)
    assert "shared stimulus" in decoding.evidence
    assert "synchronised" not in caplog.text + " ".join(decoding.notes)


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_film_that_nobody_shares_is_named_and_not_credited(people, has_labels, caplog):
    new, *training = [delayed(one, 27 * index) for index, one in enumerate(people)]
    if not has_labels:
        training = [Labelled(one.participant, unknown_labels(len(one.labels))) for one in training]
    decoding = fit(training, SETTINGS).decode(new.participant)
    assert "shared stimulus" not in decoding.evidence
    assert "not synchronised" in caplog.text and "not synchronised" in " ".join(decoding.notes)


def test_one_participant_out_of_step_is_named(people, caplog, tmp_path):
    save_model(fit([delayed(people[1], 50), *people[2:]], SETTINGS), tmp_path)
    assert f"sub-{people[1].participant.name} is not synchronised" in caplog.text
    model = load_model(tmp_path)
    assert "shared stimulus" in model.decode(people[0].participant).evidence
    late = model.decode(delayed(people[0], 90).participant)
    assert "shared stimulus" not in late.evidence
    assert f"sub-{people[0].participant.name} is not synchronised" in " ".join(late.notes)

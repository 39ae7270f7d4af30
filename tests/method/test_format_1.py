"""Models that commit 0750a9f wrote, with what it made of a simulated participant. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest

from ocl_cli.method import load_model, merge, save_model
from ocl_cli.participant import UNKNOWN, Participant, Stimulus

STORED = Path(__file__).parent / "format_1"
MODELS = ["native", "native_volumes", "common_space", "shared_stimulus", "paper"]


def participant_of(data, model):
    film = Stimulus(data["film"], data["moments"]) if "film" in data else None
    optional = {name: data.get(name) for name in ("times", "noise_scale")}
    fields = [data[name] for name in ("samples", "runs", "usable", "voxels")]
    return Participant("new", *fields, model.kind, space=model.space, shared=film, **optional)


def assert_same_answers(model, data, expected, case):
    participant = participant_of(data, model)
    known = np.where(data["runs"] == 0, data["labels"], UNKNOWN).astype(object) if case != "blind" else None
    decoding = model.decode(participant, known)
    assert list(decoding.predicted) == list(expected[f"{case}.predicted"])
    assert decoding.evidence == tuple(expected[f"{case}.evidence"])
    assert decoding.ambiguous == expected[f"{case}.ambiguous"]
    np.testing.assert_allclose(decoding.embedding, expected[f"{case}.embedding"], atol=2e-3, rtol=1e-3)
    # Where the stored probabilities peak in another class than the predicted one, they were wrong.
    probabilities = expected[f"{case}.probabilities"]
    sound = probabilities.max(1) <= probabilities[decoding.predicted[:, None] == np.array(model.classes)]
    assert sound.mean() > 0.9
    np.testing.assert_allclose(decoding.probabilities[sound], probabilities[sound], atol=1e-3)
    if f"{case}.voxel_map" in expected:
        matrix = expected[f"{case}.voxel_map"]
        found = model.voxel_map(participant, known)[1]
        np.testing.assert_allclose(found, matrix, atol=1e-3 * np.abs(matrix).max())


@pytest.mark.parametrize("case", ["blind", "calibrated"])
@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_keeps_its_answers(name, case):
    data = np.load(STORED / name / "participant.npz")
    assert_same_answers(load_model(STORED / name), data, data, case)


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_keeps_its_hash_and_answers_when_saved_again(name, tmp_path):
    written = json.loads((STORED / name / "model.json").read_text())["digest"]
    save_model(load_model(STORED / name), tmp_path)
    assert load_model(STORED / name).digest == load_model(tmp_path).digest == written
    data = np.load(STORED / name / "participant.npz")
    assert_same_answers(load_model(tmp_path), data, data, "blind")


def test_stored_models_merge_as_they_did():
    merged = merge([load_model(STORED / name) for name in ("common_space", "common_space_site")])
    data = np.load(STORED / "common_space" / "participant.npz")
    assert_same_answers(merged, data, np.load(STORED / "common_space_site" / "merged.npz"), "blind")

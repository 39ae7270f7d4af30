"""Models that releases wrote, with what those made of a simulated participant. Never write them again.

Commit 0750a9f wrote `format_1`, and commit 59376ab `format_2`.
"""

import json
import shutil
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from ocl_cli.errors import DataError
from ocl_cli.method import fit, load_model, merge, save_model, suggest
from ocl_cli.method.constants import Constants
from ocl_cli.method.encoder import build_encoder, load_encoder
from ocl_cli.method.encoder.architecture import Architecture
from ocl_cli.method.storage.encoders import digest
from ocl_cli.method.storage.records import PINNED
from ocl_cli.participant import UNKNOWN, Participant, Stimulus
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.simulation import SimulationSettings
from ocl_cli.synthetic.study import simulate_participants
from tests.cli import succeed, table

STORED = Path(__file__).parent
MODELS = [
    *(
        f"format_1/{name}"
        for name in ("native", "native_volumes", "common_space", "shared_stimulus", "paper")
    ),
    *(f"format_2/{name}" for name in ("native", "volumes", "common_space", "common_space_site")),
    *(f"format_2/{name}" for name in ("shared_stimulus", "repaired")),
]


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
    if f"{case}.suggested" in expected:
        assert list(suggest(model, participant, known, 3, decoding)[0]) == list(expected[f"{case}.suggested"])
    if f"{case}.crossed.predicted" in expected:
        crossed = model.decode(replace(participant, tested=data["runs"] == 2), known)
        assert list(crossed.predicted) == list(expected[f"{case}.crossed.predicted"])
        np.testing.assert_allclose(
            crossed.embedding, expected[f"{case}.crossed.embedding"], atol=5e-3, rtol=1e-3
        )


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


@pytest.mark.parametrize("version", ["format_1", "format_2"])
def test_stored_models_merge_as_they_did(version):
    first, second = STORED / version / "common_space", STORED / version / "common_space_site"
    merged = merge([load_model(first), load_model(second)])
    assert_same_answers(merged, np.load(first / "participant.npz"), np.load(second / "merged.npz"), "blind")


def test_a_merged_model_has_the_constants_of_the_later_format():
    old = load_model(STORED / "format_1/common_space")
    new = replace(load_model(STORED / "format_1/common_space_site"), constants=Constants(), format_version=2)
    assert merge([old, new]).constants == Constants() != old.constants


def test_a_model_that_went_from_format_1_to_2_keeps_its_first_hash():
    model, first = load_model(STORED / "format_2/from_format_1"), STORED / "format_1/common_space"
    assert model.digest == json.loads((first / "model.json").read_text())["digest"]
    data = np.load(first / "participant.npz")
    assert_same_answers(model, data, data, "blind")


def test_stored_regions_keep_their_answers(tmp_path):
    stored = STORED / "format_2/regions"
    words = ("--model", stored / "model", "--regions", stored / "atlas_dseg.nii.gz")
    succeed("classify", stored / "study", tmp_path, "participant", *words)
    for region in ("planted", "front", "back", "all"):
        path = next(tmp_path.rglob(f"*run-2*label-{region}_desc-ocl_predictions.tsv"))
        found, expected = table(path), table(stored / "answers" / f"{region}.tsv")
        assert list(found.predicted) == list(expected.predicted)
        # In `all`, the regions' risk of label switching now lowers the confidence.
        np.testing.assert_allclose(
            found.confidence, expected.confidence, atol=0.05 if region == "all" else 1e-3
        )
    written = json.loads(path.with_suffix(".json").read_text())["ModelHash"]
    assert written == (stored / "answers/hash.txt").read_text().strip()


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_format_2_model_merges_with_a_new_one(calibrated):
    folder = STORED / "format_2/common_space_site"
    old, data = load_model(folder), np.load(folder / "participant.npz")
    design = {"participants": 13, "runs": 3, "voxels": 40, "trials": 4, "signal": 0.4, "shared_anatomy": 0.85}
    people = simulate_participants(SimulationSettings(data="betaseries", anatomy="common", **design))[9:]
    merged = merge([old, fit(people, old.settings)])
    assert merged.encoder.adaptation and not any(one.one_head for one in merged.tunings.values())
    known = np.where(data["runs"] == 0, data["labels"], UNKNOWN).astype(object) if calibrated else None
    right = [
        np.mean(one.decode(participant_of(data, one), known).predicted == data["labels"])
        for one in (old, merged)
    ]
    assert right[1] > right[0] - 0.05


def test_an_encoder_of_format_1_starts_a_fit_with_ocl_zeros_layers_across_runs():
    start = build_encoder(NetworkSettings(init=str(STORED / "format_2/native")), "cpu")
    stored, shipped = load_encoder(STORED / "format_2/native", "cpu"), build_encoder(NetworkSettings(), "cpu")
    assert digest(start.later_weights()) == digest(stored.state_dict())
    assert digest(start.adaptation.state_dict()) == digest(shipped.adaptation.state_dict())


def test_a_stored_checkpoint_resumes(tmp_path):
    shutil.copy(STORED / "format_2/pretraining/checkpoint.safetensors", tmp_path)
    flags = "--dimensions 4 --heads 1 --layers 1 --iterations 2 --validation-batches 1"
    flags += " --time-points 64 --batch-size 2"
    summary = succeed("pretrain", tmp_path, *flags.split())
    assert summary["validation_loss"] == pytest.approx(5.7799, abs=1e-4)
    stored = load_file(tmp_path / "checkpoint.safetensors")
    weights = load_encoder(tmp_path, "cpu").later_weights()
    assert digest(weights) == digest({name: stored[f"best.{name}"] for name in weights})


def test_every_constant_is_pinned_for_the_models_that_lack_it():
    assert {one.name for one in fields(Constants)} == set(PINNED["constants"])
    first = json.loads((STORED / "format_1/encoder.json").read_text())["architecture"]
    assert {one.name for one in fields(Architecture)} == {*first, *PINNED["architecture"]}


@pytest.mark.parametrize("name", ["format_1/native_volumes", "format_2/volumes"])
def test_other_defaults_change_no_stored_model(name, monkeypatch):
    def doubled(value):
        return 2 * value + 1 if type(value) in (int, float) else value

    monkeypatch.setattr(
        Constants.__init__,
        "__kwdefaults__",
        {k: doubled(v) for k, v in Constants.__init__.__kwdefaults__.items()},
    )
    monkeypatch.setattr(
        Architecture.__init__, "__defaults__", tuple(map(doubled, Architecture.__init__.__defaults__))
    )
    data = np.load(STORED / name / "participant.npz")
    assert_same_answers(load_model(STORED / name), data, data, "calibrated")


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("change", ["tensor", "constant", "architecture", "digest"])
def test_a_changed_model_is_refused(change, saved_again, tmp_path):
    folder = Path(shutil.copytree(STORED / "format_2/common_space", tmp_path / "model"))
    if saved_again:
        save_model(load_model(folder), folder)
    path = folder / ("encoder.json" if change == "architecture" else "model.json")
    description = json.loads(path.read_text())
    if change == "tensor":
        tensors = load_file(folder / "model.safetensors")
        save_file(
            tensors | {"anchor.proportions": 2 * tensors["anchor.proportions"]}, folder / "model.safetensors"
        )
    elif change == "constant":
        description["model"]["constants"]["kernel_ridge"] = 2.0
    elif change == "architecture":
        description["architecture"]["hash_width"] = 2.0
    else:
        description["digest"] = "0" * 64
    path.write_text(json.dumps(description))
    with pytest.raises(DataError, match="checksum"):
        load_model(folder)

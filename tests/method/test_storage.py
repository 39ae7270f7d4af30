import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.method import fit, load_model, save_model
from ocl_cli.participant import Participant, Stimulus
from ocl_cli.settings.method import MethodSettings

STORED = Path(__file__).parent / "format_1"
"""A model as format version 1 was first written, with a simulated participant. Never write it again."""


@pytest.mark.parametrize("preset", ["anchored", "paper"])
def test_a_saved_model_decodes_the_same(labelled, preset, tmp_path):
    *training, new = labelled(anatomy="common", data="bold", film=40, runs=2)
    model = fit(training, MethodSettings(preset=preset, iterations=1, restarts=8, kernel="rbf"))
    save_model(model, tmp_path, {"study": "simulated"})
    loaded = load_model(tmp_path)
    before, after = model.decode(new.participant), loaded.decode(new.participant)
    assert (loaded.digest, loaded.settings, loaded.provenance) == (
        model.digest,
        model.settings,
        {"study": "simulated"},
    )
    assert list(after.predicted) == list(before.predicted)
    np.testing.assert_allclose(after.embedding, before.embedding, atol=1e-4)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


def test_format_1_opens_and_decodes():
    data = np.load(STORED / "participant.npz")
    model, count = load_model(STORED), len(data["runs"])
    participant = Participant(
        "new",
        data["samples"],
        data["runs"],
        np.ones(count, bool),
        data["voxels"],
        "volumes",
        data["times"],
        space=model.space,
        shared=Stimulus(data["film"], data["moments"]),
    )
    decoding = model.decode(participant)
    assert decoding.evidence == ("geometry", "common space", "shared stimulus")
    assert (decoding.predicted == data["predicted"]).mean() > 0.9


@pytest.fixture
def copied(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "model"))


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "encoder.json", "encoder.safetensors"])
def test_a_cut_or_missing_file_is_named(copied, name):
    (copied / name).write_bytes((copied / name).read_bytes()[:-40])
    with pytest.raises(DataError, match="damaged"):
        load_model(copied)
    (copied / name).unlink()
    with pytest.raises((DataError, MissingInputError), match=str(copied)):
        load_model(copied)


def test_changed_contents_and_later_formats_are_refused(copied):
    description = json.loads((copied / "model.json").read_text())
    description["model"]["seen"] = []
    (copied / "model.json").write_text(json.dumps(description))
    with pytest.raises(DataError, match="checksum"):
        load_model(copied)
    (copied / "model.json").write_text(json.dumps(description | {"format_version": 99}))
    with pytest.raises(DataError, match="Upgrade"):
        load_model(copied)


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [("settings", "alpha", 1.0), ("settings", "proportions", "free"), ("constants", "own_share", 0.0)],
)
def test_an_edited_setting_is_refused(part, name, value, tmp_path):
    save_model(load_model(STORED), tmp_path)
    description = json.loads((tmp_path / "model.json").read_text())
    description["model"][part][name] = value
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(DataError, match="checksum"):
        load_model(tmp_path)


def test_other_whitening_is_another_model():
    model = load_model(STORED)
    assert replace(model, settings=replace(model.settings, alpha=1)).digest != model.digest
    assert replace(model, settings=replace(model.settings, restarts=3)).digest == model.digest


@pytest.mark.parametrize("provenance", [None, [], {"settings": {"alpha": 0.5}}])
def test_format_1_is_refused_where_its_record_is_missing_or_contradicts_it(copied, provenance):
    description = json.loads((copied / "model.json").read_text())
    (copied / "model.json").write_text(json.dumps(description | {"provenance": provenance}))
    with pytest.raises(DataError, match="damaged"):
        load_model(copied)

import shutil
from dataclasses import replace

import pytest

from ocl_cli.settings.commands import ClassifySettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.workflows.classify import classify
from tests.cli import (
    QUICK,
    change_labels,
    contents,
    copy_study,
    refuse,
    rename_data_set,
    run,
    sidecar,
    succeed,
    tables,
)

PREPARATION = ("--samples", "events", "--onset-shift", "1")


@pytest.fixture(scope="module")
def model(bold_study, tmp_path_factory):
    """Fitted on participants 01 to 03, whose data are then deleted."""
    folder = tmp_path_factory.mktemp("saved")
    study = copy_study(bold_study, folder / "study", only=("01", "02", "03"))
    succeed("align", study, folder / "out", "group", *PREPARATION, *QUICK)
    shutil.rmtree(study)
    return shutil.move(folder / "out/model", folder / "moved")


@pytest.fixture
def newcomer(bold_study, tmp_path):
    return copy_study(bold_study, tmp_path / "new", only=("04",))


def test_a_model_predicts_without_its_training_data_and_supplies_its_settings(
    model, newcomer, bold_study, tmp_path
):
    rename_data_set(newcomer, "A later study")
    finished = run("classify", newcomer, tmp_path / "a", "participant", "--model", model)
    assert finished.code == 0 and "--samples events" in finished.err
    succeed(
        "classify",
        bold_study,
        tmp_path / "b",
        "participant",
        "--participant-label",
        "04",
        *PREPARATION,
        *QUICK,
    )
    assert tables(tmp_path / "a", "04", "predictions").equals(tables(tmp_path / "b", "04", "predictions"))
    assert not (tmp_path / "a/models").exists()


def test_the_functions_inherit_settings_as_the_commands_do(model, newcomer, tmp_path):
    def predict(out, inputs):
        classify(
            newcomer, out, inputs, MethodSettings(), RunSettings(), options=ClassifySettings(model=model)
        )
        return sidecar(out, "04", "predictions")["Settings"]

    succeed("classify", newcomer, tmp_path / "command", "participant", "--model", model)
    assert predict(tmp_path / "python", InputSettings())["onset_shift"] == 1
    assert contents(tmp_path / "python") == contents(tmp_path / "command")
    assert predict(tmp_path / "named", InputSettings(onset_shift=0))["onset_shift"] == 0
    assert predict(tmp_path / "replaced", replace(InputSettings(), dummy_scans=1))["onset_shift"] == 1


def test_other_preparation_is_pointed_out_or_refused(model, newcomer, tmp_path):
    command = ("classify", newcomer, tmp_path / "out", "participant", "--model", model)
    assert "--samples" in refuse(65, *command, "--samples", "volumes")
    assert not (tmp_path / "out").exists()
    finished = run(*command, "--onset-shift", 0, "--nu", 0.2)
    assert finished.code == 0 and "--onset-shift was 1.0, now 0.0" in finished.err and "--nu" in finished.err
    assert sidecar(tmp_path / "out", "04", "predictions")["Settings"]["nu"] != 0.2


def test_data_with_none_of_the_model_s_classes(model, newcomer, tmp_path):
    change_labels(newcomer, "04", lambda labels: [label.replace("class", "item") for label in labels])
    command = ("classify", newcomer, tmp_path / "out", "participant", "--model", model)
    assert "item01" in refuse(65, *command)
    assert succeed(*command, "--allow-other-classes")["mean_accuracy"] == 0


def test_a_namesake_in_another_data_set_is_somebody_else(model, newcomer, tmp_path):
    for path in sorted(newcomer.rglob("sub-04*"), reverse=True):
        path.rename(path.with_name(path.name.replace("sub-04", "sub-01")))
    command = ("classify", newcomer, tmp_path / "out", "participant", "--model", model)
    assert "sub-01" in refuse(65, *command)
    rename_data_set(newcomer, "Another lab's study")
    finished = run(*command)
    assert finished.code == 0 and "another person" in finished.err
    assert not sidecar(tmp_path / "out", "01", "predictions")["LabelsUsedInTraining"]


def test_the_same_images_in_a_renamed_data_set_are_known_again(model, bold_study, tmp_path):
    study = copy_study(bold_study, tmp_path / "study", only=("01",))
    rename_data_set(study, "A copy")
    assert "sub-01" in refuse(65, "classify", study, tmp_path / "out", "participant", "--model", model)


def test_participants_of_a_further_data_set_are_known_again_without_their_prefix(simulated, tmp_path):
    north = simulated(data="betaseries", participants=2)
    south = simulated(data="betaseries", random_seed=1)
    fitted = succeed("align", north, tmp_path / "fit", "participant", "--dataset", f"south={south}", *QUICK)
    assert "sub-south04" in fitted["labels_seen"]
    assert sidecar(tmp_path / "fit", "south04", "timeseries")["Sources"][0].startswith("bids:south")
    command = ("classify", south, tmp_path / "out", "participant", "--participant-label", "04")
    assert "sub-04" in refuse(65, *command, "--model", fitted["model"])


def test_the_folder_s_own_model_serves_those_it_did_not_see(estimates_study, tmp_path):
    fitted = succeed("align", estimates_study, tmp_path, "group", "--participant-label", "01", "02", *QUICK)
    succeed("classify", estimates_study, tmp_path, "participant", "--participant-label", "02", "03")
    hashes = [sidecar(tmp_path, name, "predictions")["ModelHash"] for name in ("02", "03")]
    assert hashes[0] != hashes[1] == fitted["model_hash"]
    assert [path.name for path in tmp_path.glob("models/heldout/*")] == ["without-02"]


def test_results_of_another_model_are_not_replaced(model, newcomer, bold_study, tmp_path):
    other = succeed("align", bold_study, tmp_path / "other", "group", *PREPARATION, *QUICK)["model"]
    command = ("align", newcomer, tmp_path / "out", "participant", "--model")
    succeed(*command, model)
    assert "--model was" in refuse(73, *command, other)


def test_a_damaged_model_is_named(model, newcomer, tmp_path):
    damaged = shutil.copytree(model, tmp_path / "out/model")
    for path in damaged.rglob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:100])
    before = contents(tmp_path / "out", logs=True)
    command = ("align", newcomer, tmp_path / "out", "participant")
    assert str(damaged) in refuse(65, *command, "--model", damaged)
    assert "--overwrite" in refuse(73, *command)
    assert contents(tmp_path / "out", logs=True) == before


def test_a_newcomer_is_told_when_the_training_labels_have_changed(estimates_study, tmp_path):
    study, out = copy_study(estimates_study, tmp_path / "study"), tmp_path / "out"
    succeed("align", study, out, "group", "--participant-label", "01", "02", *QUICK)
    command = (study, out, "participant", "--participant-label", "04")
    assert "has changed" not in run("classify", *command).err
    change_labels(study, "02", lambda labels: labels[::-1])
    assert all("has changed" in run(step, *command).err for step in ("classify", "align"))

"""What earlier jobs left is never taken on trust: stale rows go, and damage is named or redone."""

import json
import shutil

import numpy as np
import pytest

from tests.cli import QUICK, change_labels, contents, copy_study, refuse, run, sidecar, succeed, table


@pytest.fixture(scope="module")
def classified(estimates_study, tmp_path_factory):
    out = tmp_path_factory.mktemp("classified")
    succeed("classify", estimates_study, out, "participant", *QUICK)
    return out


@pytest.fixture
def study(estimates_study, tmp_path):
    return copy_study(estimates_study, tmp_path / "study")


@pytest.fixture
def out(classified, tmp_path):
    return shutil.copytree(classified, tmp_path / "out")


def classify(study, out, *flags):
    finished = run("classify", study, out, "participant", *QUICK, *flags)
    assert finished.code == 0, finished.err
    return finished.err


def scored(out):
    scores = table(out / "group/scores.tsv")
    assert scores.equals(table(out / "group/classification.tsv"))
    return [name.removeprefix("sub-") for name in scores["participant_id"]]


def remove(study, pattern):
    for path in list(study.rglob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_overwrite_leaves_the_results_of_a_fresh_folder(study, out, tmp_path):
    remove(study, "sub-04")
    remove(study, "sub-02_*run-3*")
    assert "input is gone" in classify(study, out)
    assert scored(out) == ["01", "02", "03"] and (out / "sub-04").exists()
    classify(study, out, "--overwrite")
    classify(study, tmp_path / "fresh")
    assert contents(out) == contents(tmp_path / "fresh")


def test_a_participant_s_job_drops_stale_rows_but_no_other_s_files(study, out):
    remove(study, "sub-04")
    change_labels(study, "03", lambda labels: np.roll(labels, 1))
    assert "sub-03, sub-04 have changed or are gone" in classify(study, out, "--participant-label", "01")
    assert scored(out) == ["01", "02"]
    classify(study, out, "--participant-label", "03", "--overwrite")
    assert scored(out) == ["01", "02", "03"] and list(out.glob("sub-04/func/*.tsv"))


def test_rows_stay_when_the_data_move_or_a_job_is_spelt_otherwise(study, out):
    flags = ("--participant-label", "01", "--task", "categories", "--calibration-run", "1", "--overwrite")
    assert "changed" not in classify(study, out, *flags)
    assert scored(out) == ["01", "02", "03", "04"]


def test_jobs_that_each_see_one_participant_share_a_table(estimates_study, classified, tmp_path):
    model = succeed(
        "align", estimates_study, tmp_path / "fit", "group", *QUICK, "--participant-label", "01", "02"
    )
    out, flags = tmp_path / "out", ("--model", model["model"])
    for name in ("03", "04"):
        staged = copy_study(estimates_study, tmp_path / name, only=(name,))
        messages = classify(staged, out, *flags, "--participant-label", name)
    assert scored(out) == ["03", "04"] and "--overwrite drops them" in messages
    classify(staged, out, *flags, "--participant-label", "04", "--overwrite")
    assert scored(out) == ["04"]


@pytest.mark.parametrize("text", ["", "participant_id\taccuracy\nsub-02\t0.99\n", "\0\xff"])
def test_a_changed_table_of_scores_starts_afresh(study, out, text):
    (out / "group/classification.tsv").write_text(text, encoding="latin-1")
    assert "starts afresh" in classify(study, out, "--participant-label", "01")
    assert scored(out) == ["01"]
    assert [path.read_text("latin-1") for path in out.glob("group/classification-edited-*.tsv")] == [text]


@pytest.mark.parametrize(
    "damage", ["{", "[]", "null", "[" * 100_000, 7, None, ["alpha"], "alpha"], ids=range(8)
)
def test_damaged_records_are_redone(estimates_study, classified, out, damage):
    for path in [*out.glob("sub-*/func/*.json"), *out.glob("group/*.json"), *out.glob("logs/*.json")]:
        is_whole_file = isinstance(damage, str) and damage != "alpha"
        path.write_text(
            damage if is_whole_file else json.dumps(dict.fromkeys(json.loads(path.read_text()), damage))
        )
    edit_json(
        out / "dataset_description.json", lambda content: content.update(DatasetLinks={"raw": [damage]})
    )
    classify(estimates_study, out)
    assert contents(out) == contents(classified)


def test_a_damaged_description_is_named(study, out):
    (out / "dataset_description.json").write_text("{")
    assert "dataset_description.json is damaged" in refuse(73, "classify", study, out, "participant")


@pytest.mark.parametrize(
    "damage",
    [
        {"participants": None},
        {"participants": [{"name": 1}]},
        {"start": ["01"]},
        {"settings": []},
        {"folders": 3},
        {"inputs": {"onset_shift": "late"}},
    ],
)
def test_a_model_with_a_damaged_provenance(study, out, tmp_path, damage):
    model = out / "models/heldout/without-01"
    edit_json(model / "model.json", lambda content: content["provenance"].update(damage))
    one = ("participant", "--participant-label", "01", *QUICK)
    assert "damaged" in refuse(65, "classify", study, tmp_path / "new", *one, "--model", model)
    assert "damaged" in refuse(65, "classify", study, tmp_path / "new", *one, "--init", model)
    assert "--overwrite" in refuse(73, "classify", study, out, *one)
    succeed("classify", study, out, *one, "--overwrite")


def test_a_damaged_record_of_a_simulation(tmp_path):
    command = ("simulate", tmp_path, "--participants", 1, "--runs", 1, "--voxels", 27)
    succeed(*command)
    edit_json(tmp_path / "code/simulation.json", lambda content: content.update(Settings=None, Files=[1]))
    assert "simulation.json is damaged" in refuse(73, *command)


def test_sidecars_give_the_start_time_of_bold_alone(bold_study, classified, tmp_path):
    study = copy_study(bold_study, tmp_path / "study")
    for path in study.rglob("sub-01_*_desc-preproc_bold.json"):
        edit_json(path, lambda content: content.update(StartTime=0.7))
    succeed("align", study, tmp_path / "out", "participant", *QUICK)
    assert sidecar(tmp_path / "out", "01", "timeseries")["StartTime"] == 0.7
    assert "StartTime" not in sidecar(classified, "01", "predictions")

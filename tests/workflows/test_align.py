import gc
import json
import logging
import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pytest

from tests.cli import QUICK, change_labels, contents, copy_study, refuse, run, sidecar, succeed, tables


@pytest.fixture(scope="module")
def aligned(bold_study, tmp_path_factory):
    out = tmp_path_factory.mktemp("aligned")
    finished = run(bold_study, out, "participant", "--save-transforms", *QUICK)
    assert finished.code == 0, finished.err
    return out, finished


def test_the_list_of_files(aligned, bold_study):
    images = sorted(bold_study.rglob("*_desc-preproc_bold.nii.gz"))
    stems = [f"{path.name[:6]}/func/{path.name.split('_desc')[0]}_desc-ocl_timeseries" for path in images]
    stems += {
        stem.replace("_run-1", "").replace("timeseries", "transform") for stem in stems if "run-1" in stem
    }
    expected = {f"{stem}.{extension}" for stem in stems for extension in ("tsv", "json")}
    written = contents(aligned[0], logs=True)
    model = {name for name in written if name.startswith("model/")}
    logs = {name for name in written if name.endswith(".log")}
    shared = {".bidsignore", "dataset_description.json", "logs/settings-align.json", "logs/CITATION.md"}
    shared |= {f"logs/checksums/{name}.sha256" for name in ("group", "sub-01", "sub-02", "sub-03", "sub-04")}
    assert len(images) == 12 and len(logs) == 1
    assert set(written) - model - logs == expected | shared
    assert {name.rpartition(".")[2] for name in model} == {"json", "safetensors"}


def test_sources_lead_back_to_the_input(aligned):
    links = json.loads((aligned[0] / "dataset_description.json").read_text())["DatasetLinks"]
    sources = [uri.split(":") for uri in sidecar(aligned[0], "02", "timeseries")["Sources"]]
    paths = [Path(url2pathname(urlparse(links[name]).path), path) for _, name, path in sources]
    assert all(path.is_file() for path in paths)
    assert paths[0].name.endswith("_bold.nii.gz") and any(path.name.endswith("_events.tsv") for path in paths)


def test_circular_embeddings_are_called_so(aligned):
    out, finished = aligned
    described = sidecar(out, "01", "timeseries")
    assert described["LabelsUsedInTraining"] and "circular" in described["Notes"][0]
    assert ".py:" not in finished.err and "saw the labels of these data" not in finished.err
    assert "circular" in finished.err and "circular" in next(out.glob("logs/*.log")).read_text()


def test_a_transform_has_a_row_for_each_voxel(aligned):
    transform = tables(aligned[0], "01", "transform")
    assert list(transform.columns[:4]) == ["voxel", "i", "j", "k"] and transform["voxel"].is_unique
    assert set(transform.columns[4:]) <= set(tables(aligned[0], "01", "timeseries").columns)
    assert len(transform) > 30 and (transform.iloc[:, 4:].std() > 0).all()


def test_a_new_participant_changes_neither_the_model_nor_the_others(estimates_study, tmp_path):
    study, out = copy_study(estimates_study, tmp_path / "study", only=("01", "02", "03")), tmp_path / "out"
    succeed("align", study, out, "participant", *QUICK)
    before = contents(out)
    shutil.copytree(estimates_study, study, dirs_exist_ok=True)
    succeed("align", study, out, "participant", *QUICK)
    assert before.items() < contents(out).items()
    assert not sidecar(out, "04", "timeseries")["LabelsUsedInTraining"]


def test_changed_training_data_are_pointed_out_and_refitted_at_group_level(estimates_study, tmp_path):
    study = copy_study(estimates_study, tmp_path / "study")
    command = ("align", study, tmp_path / "out", *QUICK)
    before = succeed(*command, "group")
    assert "has changed" not in run(*command, "participant").err
    change_labels(study, "02", lambda labels: np.roll(labels, 1))
    assert "has changed" in run(*command, "participant").err
    assert succeed(*command, "group")["model_hash"] != before["model_hash"]


def test_one_selected_participant_is_aligned_with_a_model_of_everybody(estimates_study, tmp_path):
    summary = succeed("align", estimates_study, tmp_path, "participant", "--participant-label", "02", *QUICK)
    assert len(summary["labels_seen"]) == 4
    assert [path.name for path in tmp_path.glob("sub-*")] == ["sub-02"]


def test_a_participant_without_labels_is_embedded(estimates_study, tmp_path):
    study = copy_study(estimates_study, tmp_path / "study")
    change_labels(study, "04", lambda labels: "n/a")
    summary = succeed("align", study, tmp_path / "out", "participant", *QUICK)
    assert summary["labels_seen"] == ["sub-01", "sub-02", "sub-03"]
    assert np.isfinite(tables(tmp_path / "out", "04", "timeseries").to_numpy()).all()


def test_a_film_without_any_labels_aligns(simulated, tmp_path):
    film = ("--task", "film", "--shared-task", "film")
    summary = succeed("align", simulated(film=120), tmp_path, "participant", *film, *QUICK)
    first, second = (tables(tmp_path, name, "timeseries").to_numpy() for name in ("01", "02"))
    assert summary["classes"] == [] and len(first) == 120
    assert np.corrcoef(first.ravel(), second.ravel())[0, 1] > 0.3
    assert "pure noise" in sidecar(tmp_path, "01", "timeseries")["Notes"][0]
    assert "no classes" in refuse(65, "classify", simulated(film=120), tmp_path, "participant")


def test_other_settings_need_overwrite_or_a_name(estimates_study, tmp_path):
    command = ("align", estimates_study, tmp_path, "participant", *QUICK)
    first = succeed(*command, "--alpha", 0.75)
    before = contents(tmp_path, logs=True)
    assert "--alpha was 0.75, now 1.0" in refuse(73, *command, "--alpha", 1)
    assert "--alpha was 0.75" in refuse(73, *command)
    assert contents(tmp_path, logs=True) == before
    named = succeed(*command, "--alpha", 1, "--name", "raw")
    results = {name: content for name, content in before.items() if "checksums" not in name}
    assert results.items() < contents(tmp_path, logs=True).items()
    assert named["model"] == str(tmp_path / "model_raw") and list(
        tmp_path.rglob("*_desc-oclraw_timeseries.tsv")
    )
    assert succeed(*command, "--alpha", 1, "--overwrite")["model_hash"] != first["model_hash"]


def test_the_group_level_fits_on_exactly_the_selection(estimates_study, tmp_path):
    command = ("align", estimates_study, tmp_path, "group", *QUICK, "--participant-label", "01", "02")
    assert succeed(*command)["labels_seen"] == ["sub-01", "sub-02"]
    assert len(succeed(*command, "03")["labels_seen"]) == 3
    assert "--participant-label was 01 02 03" in refuse(73, *command)
    assert succeed(*command, "--overwrite")["labels_seen"] == ["sub-01", "sub-02"]
    assert not list(tmp_path.glob("sub-*"))


def test_a_large_study_waits_on_disk_and_gives_the_same_files(aligned, bold_study, tmp_path, monkeypatch):
    monkeypatch.setattr("ocl_cli.analysis.job._MOST_IN_MEMORY", 0)
    monkeypatch.setattr("ocl_cli.bids.loading.cache.STORE_FROM_BYTES", 0)
    monkeypatch.setattr(logging.getLogger("ocl_cli"), "propagate", False)  # Kept records keep the job alive.
    read = []
    monkeypatch.setattr(np, "load", lambda path, load=np.load, **how: read.append(path) or load(path, **how))
    succeed(bold_study, tmp_path, "participant", "--save-transforms", *QUICK)
    assert contents(tmp_path) == contents(aligned[0])
    gc.collect()
    assert read and not any(path.exists() for path in read)


def test_one_seed_gives_one_result(bold_study, tmp_path):
    for out in ("a", "b"):
        succeed("align", bold_study, tmp_path / out, "participant", "--iterations", 2, "--restarts", 20)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize(
    "step", ["align group", "align participant", "classify participant", "suggest participant"]
)
def test_a_dry_run_shows_the_plan_and_writes_nothing(bold_study, tmp_path, step):
    command, level = step.split()
    summary = succeed(command, bold_study, tmp_path / "out", level, "--dry-run")
    assert [row["participant_id"] for row in summary["plan"]] == ["sub-01", "sub-02", "sub-03", "sub-04"]
    row = summary["plan"][0]
    assert row["runs"] == 3 and len(row["classes"]) == 3 and "geometry" in row["evidence"]
    assert summary["memory_gb"] > 0 and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("preset", "used"), [("anchored", True), ("paper", False)])
def test_calibration_is_reported_only_where_it_is_used(estimates_study, tmp_path, preset, used):
    flags = "--preset", preset, "--calibration-run", "1", "--participant-label", "01", *QUICK
    finished = run("align", estimates_study, tmp_path, "participant", *flags)
    described = sidecar(tmp_path, "01", "timeseries")
    assert described["LabelsUsedForCalibration"] is used
    for text in (finished.err, " ".join(described["Notes"])):
        assert ("Calibration labels shaped" in text) is used

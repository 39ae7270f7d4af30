"""`--regions` in `align`, `classify` and `suggest`."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from ocl_cli.analysis import region_models
from tests.cli import QUICK, change_labels, contents, copy_study, refuse, run, succeed, table

ATLAS = "derivatives/masks/atlas_dseg.nii.gz"
OWN_ATLAS = "derivatives/masks/sub-{subject}/anat/sub-{subject}_space-T1w_dseg.nii.gz"


@pytest.fixture(scope="module")
def study(simulated):
    return simulated(data="betaseries", anatomy="common", shared_anatomy=0.8)


def classify(study, out, *words):
    return succeed("classify", study, out, "participant", "--participant-label", "04", *QUICK, *words)


def predictions(out, label=""):
    return table(next(out.rglob(f"sub-04*run-2*{label}_desc-ocl_predictions.tsv")))


@pytest.fixture(scope="module")
def fitted(study, tmp_path_factory):
    out = tmp_path_factory.mktemp("fitted")
    people = ("--participant-label", "01", "02", "03")
    summary = succeed("align", study, out, "group", "--regions", study / ATLAS, *people, *QUICK)
    assert summary["regions"] == ["planted", "front", "back"]
    return out


def test_a_region_is_predicted_as_by_itself(study, tmp_path):
    summary = classify(study, tmp_path / "each", "--regions", study / ATLAS)
    classify(study, tmp_path / "one", "--mask", study / ATLAS, "--mask-label", "planted")
    assert (
        predictions(tmp_path / "each", "label-planted")
        .drop(columns="region")
        .equals(predictions(tmp_path / "one"))
    )
    scores = table(tmp_path / "each/group/scores.tsv").set_index("region").accuracy
    assert list(scores.index) == ["planted", "front", "back", "all"]
    assert min(scores["planted"], scores["all"]) > 0.8 > 0.65 > max(scores["front"], scores["back"])
    assert summary["mean_accuracy"] == pytest.approx(scores["all"])


def test_one_saved_model_holds_all_regions_and_never_sees_new_labels(study, fitted, tmp_path):
    renamed = copy_study(study, tmp_path / "study")
    change_labels(renamed, "04", lambda labels: np.roll(labels, 1))
    model = shutil.copytree(fitted / "model", tmp_path / "moved")
    classify(study, tmp_path / "a", "--model", model)
    classify(renamed, tmp_path / "b", "--model", model)
    a, b = (predictions(tmp_path / name, "label-all").drop(columns="trial_type") for name in "ab")
    assert a.equals(b)
    assert "saw the labels" in refuse(65, "classify", study, tmp_path / "c", "participant", "--model", model)
    assert "cannot be merged" in refuse(64, "merge", model, fitted / "model", "--out", tmp_path / "d")

    shutil.rmtree(model / "regions/1")
    shutil.copytree(model / "regions/2", model / "regions/1")
    words = ("--participant-label", "04", "--model", model)
    assert "region planted" in refuse(65, "classify", study, tmp_path / "e", "participant", *words)


def test_align_and_suggest_write_a_file_for_each_region(study, fitted, tmp_path):
    words = ("participant", "--participant-label", "04", "--model", fitted)
    succeed("align", study, tmp_path, *words, "--save-transforms")
    succeed("suggest", study, tmp_path, *words, "--count", "2")
    for suffix, count in {"timeseries": 12, "transform": 3, "suggestions": 4}.items():
        assert len(list(tmp_path.rglob(f"*_label-*_desc-ocl_{suffix}.tsv"))) == count
    combined = next(tmp_path.rglob("*label-all*timeseries.tsv"))
    assert table(combined).filter(like="class_").shape[1] == 3
    assert json.loads(combined.with_suffix(".json").read_text())["Region"] == "all"


def test_a_region_that_somebody_lacks_is_reported_and_the_others_go_on(estimates_study, tmp_path):
    study = copy_study(estimates_study, tmp_path / "study")
    for name, number in (("01", 2), ("04", 3)):
        image = nib.load(path := study / OWN_ATLAS.replace("{subject}", name))
        values = np.asarray(image.dataobj)
        nib.Nifti1Image(values * (values != number), image.affine).to_filename(path)
    words = ("--participant-label", "04", "--regions", study / OWN_ATLAS, *QUICK)
    finished = run("classify", study, tmp_path / "out", "participant", *words)
    assert finished.code == 0, finished.err
    said = " ".join(finished.err.split())
    assert "Region front is left out." in said and "Region back is left out for sub-04" in said
    assert list(table(tmp_path / "out/group/scores.tsv").region) == ["planted", "all"]


def test_a_killed_fit_keeps_its_finished_regions(study, fitted, tmp_path, monkeypatch):
    fit, fits = region_models.fit_by_site, []

    def interrupted(*arguments):
        fits.append(arguments)
        if len(fits) == 3:
            raise KeyboardInterrupt
        return fit(*arguments)

    monkeypatch.setattr(region_models, "fit_by_site", interrupted)
    words = ("group", "--regions", study / ATLAS, "--participant-label", "01", "02", "03", *QUICK)
    assert run("align", study, tmp_path, *words).code != 0
    succeed("align", study, tmp_path, *words)
    assert len(fits) == 4
    assert contents(tmp_path) == contents(fitted)


def test_a_model_without_regions_is_refused(study, tmp_path):
    succeed("align", study, tmp_path / "plain", "group", *QUICK)
    words = ("participant", "--regions", study / ATLAS, "--model", tmp_path / "plain")
    assert "without --regions" in refuse(64, "align", study, tmp_path / "out", *words)


def test_all_regions_together_cannot_name_two_classes_in_native_space(simulated, tmp_path):
    study = simulated(data="betaseries", classes=2, trials=4, signal=2)
    classify(study, tmp_path, "--regions", study / OWN_ATLAS)
    assert predictions(tmp_path, "label-all").confidence.max() == pytest.approx(0.5, abs=0.01)

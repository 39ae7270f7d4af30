"""Bad input gives the contract's code and a clear message, before any training, and touches nothing."""

import shutil

import nibabel as nib
import numpy as np
import pytest

from ocl_cli.analysis import models
from tests.cli import QUICK, contents, copy_study, refuse, succeed


def missing_folder(study):
    shutil.rmtree(study)
    return 66, "container", ()


def not_bids(study):
    shutil.rmtree(study)
    study.mkdir()
    return 16, str(study), ()


def no_such_participant(study):
    return 18, "99", ("--participant-label", "99")


def no_such_task(study):
    return 18, "categories", ("--task", "nothing")


def empty_mask(study):
    mask = nib.load(min(study.rglob("*_desc-brain_mask.nii.gz")))
    nib.Nifti1Image(np.zeros(mask.shape, np.uint8), mask.affine).to_filename(study / "empty.nii.gz")
    return 65, "empty.nii.gz", ("--mask", study / "empty.nii.gz")


def single_participant(study):
    for folder in [path for path in study.rglob("sub-0[234]") if path.is_dir()]:
        shutil.rmtree(folder)
    return 65, "sub-01", ()


def single_class(study):
    return 65, "class", ("--conditions", "class01")


def truncated_image(study):
    path = max(study.rglob("*_bold.nii.gz"), key=lambda path: ("preproc" in path.name, path.name))
    path.write_bytes(path.read_bytes()[:-2000])
    return 65, path.name, ()


def missing_model(study):
    return 66, "nowhere", ("--model", study / "nowhere")


def missing_start(study):
    return 66, "nowhere", ("--init", study / "nowhere")


def not_a_model(study):
    return 66, "model.json", ("--model", study)


FAULTS = [
    *(missing_folder, not_bids, no_such_participant, no_such_task, empty_mask, single_participant),
    *(single_class, truncated_image, missing_model, missing_start, not_a_model),
]


@pytest.fixture(scope="module")
def earlier(bold_study, tmp_path_factory):
    out = tmp_path_factory.mktemp("earlier")
    succeed("align", bold_study, out, "participant", *QUICK)
    return out


@pytest.mark.parametrize("command", ["align", "classify"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_stops_the_job_before_it_starts(fault, command, bold_study, earlier, tmp_path, monkeypatch):
    monkeypatch.setattr(models, "fit_by_site", lambda *arguments: pytest.fail("Training began."))
    study, before = copy_study(bold_study, tmp_path / "study"), contents(earlier, logs=True)
    code, hint, flags = fault(study)
    assert hint in refuse(code, command, study, earlier, "participant", "--name", "second", *flags)
    assert contents(earlier, logs=True) == before


def test_a_dry_run_finds_what_the_tables_show(bold_study, tmp_path):
    command = ("align", bold_study, tmp_path, "participant", "--dry-run")
    assert "single class" in refuse(65, *command, "--conditions", "class01")


def test_an_output_folder_that_cannot_be_used(bold_study, tmp_path):
    (tmp_path / "file").touch()
    assert "not a folder" in refuse(73, "align", bold_study, tmp_path / "file/out", "participant")
    assert "another data set" in refuse(73, "align", bold_study, bold_study, "participant", "--overwrite")


def test_cuda_without_a_gpu_is_an_error(bold_study, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "cuda" in refuse(64, "classify", bold_study, tmp_path / "out", "participant", "--device", "cuda")
    assert not (tmp_path / "out").exists()

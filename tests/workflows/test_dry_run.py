"""A dry run raises what the real run would, and neither reads a voxel to find it."""

import nibabel as nib
import numpy as np
import pytest

from ocl_cli.bids import Study
from tests.cli import QUICK, change_labels, copy_study, refuse, succeed

STEPS = ["align group", "align participant", "classify participant", "suggest participant", "evaluate group"]
PAPER = ("--preset", "paper")


@pytest.fixture
def refused(monkeypatch, tmp_path):
    """The message of a step that must fail alike with and without --dry-run."""

    def message(code, step, study, *flags):
        monkeypatch.setattr(Study, "load", lambda *arguments: pytest.fail("Voxels were read."))
        name, level = step.split()
        command = (name, study, tmp_path / "out", level, *flags)
        dry = refuse(code, *command, "--dry-run")
        if name != "evaluate":
            assert refuse(code, *command) == dry
        assert not (tmp_path / "out").exists()
        return dry

    return message


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("flags", "code", "hint"),
    [
        (("--conditions", "class01"), 65, "single class"),
        (("--keep-voxels", 10), 64, "common space"),
        (("--init", "nowhere"), 66, "nowhere"),
    ],
)
def test_settings_that_the_data_rule_out(refused, estimates_study, step, flags, code, hint):
    assert hint in refused(code, step, estimates_study, *flags)


@pytest.mark.parametrize("step", STEPS)
def test_heads_over_time_that_do_not_fit_the_dimensions(refused, bold_study, step):
    assert "--heads" in refused(64, step, bold_study, "--dimensions", 10, "--heads", 3, "--init", "random")


@pytest.mark.parametrize("step", ["align group", "classify participant", "evaluate group"])
@pytest.mark.parametrize(
    ("flags", "code", "hint"),
    [
        (("--dimensions", 32), 65, "usable samples"),
        (("--dimensions", 128), 65, "voxels"),
        (("--encoder", "none"), 64, "--encoder"),
    ],
)
def test_what_the_published_method_cannot_fit(refused, estimates_study, step, flags, code, hint):
    assert hint in refused(code, step, estimates_study, *PAPER, "--init", "random", *flags)


@pytest.mark.parametrize("step", STEPS[2:])
def test_calibration_classes_that_nobody_else_has(refused, estimates_study, tmp_path, step):
    study = copy_study(estimates_study, tmp_path / "study")
    change_labels(study, "03", lambda labels: np.where(labels == "class01", "rare", labels))
    assert "sub-03 include rare" in refused(65, step, study, "--calibration-run", 1)


@pytest.mark.parametrize("step", STEPS)
def test_a_participant_without_the_shared_task(refused, simulated, tmp_path, step):
    study = copy_study(simulated(film=40), tmp_path / "study")
    for path in list(study.rglob("sub-02_task-film*")):
        path.unlink()
    assert "sub-02" in refused(65, step, study, "--shared-task", "film").split("Error:")[1]


@pytest.fixture(scope="module")
def common(simulated):
    return simulated(anatomy="common", film=40)


@pytest.fixture(scope="module")
def model(common, tmp_path_factory):
    flags = ("--shared-task", "film", "--participant-label", "01", "02", *QUICK)
    return succeed("align", common, tmp_path_factory.mktemp("fitted"), "group", *flags)["model"]


@pytest.mark.parametrize("step", STEPS[1:4])
@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        (("--samples", "events"), "one sample per event"),
        (("--resample", 4), "space"),
        (("--no-model-settings", "--task", "categories"), "shared stimulus"),
    ],
)
def test_a_model_that_does_not_suit_the_data(refused, common, model, step, flags, hint):
    message = refused(65, step, common, "--model", model, "--participant-label", "04", *flags)
    assert hint in message.split("Error:")[1]


def test_a_mask_that_misses_the_model_s_voxels(refused, common, tmp_path):
    brain = nib.load(min(common.rglob("*_desc-brain_mask.nii.gz")))
    left = np.indices(brain.shape)[0] < brain.shape[0] // 2
    for name, side in (("left", left), ("right", ~left)):
        nib.Nifti1Image((side * brain.get_fdata()).astype(np.uint8), brain.affine).to_filename(
            tmp_path / f"{name}.nii"
        )
    flags = ("--task", "categories", "--mask", tmp_path / "left.nii", "--participant-label", "01", "02")
    model = succeed("align", common, tmp_path / "fit", "group", *flags, *QUICK)["model"]
    flags = ("--model", model, "--mask", tmp_path / "right.nii", "--participant-label", "04")
    assert "only 0 of the model's" in refused(65, "classify participant", common, *flags)


def test_tables_of_another_calibration(estimates_study, tmp_path):
    command = ("classify", estimates_study, tmp_path, "participant", "--participant-label", "01", *QUICK)
    succeed(*command)
    assert "--calibration-run" in refuse(73, *command, "--calibration-run", 1, "--dry-run")
    assert succeed(*command, "--dry-run")["fits"] == 0

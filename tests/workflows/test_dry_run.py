"""A dry run raises what the real run would, and neither reads a voxel to find it."""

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
        (("--dimensions", 10, "--heads", 3, "--init", "random"), 64, "--heads"),
        (("--init", "nowhere"), 66, "nowhere"),
    ],
)
def test_settings_that_the_data_rule_out(refused, estimates_study, step, flags, code, hint):
    assert hint in refused(code, step, estimates_study, *flags)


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


def test_tables_of_another_calibration(estimates_study, tmp_path):
    command = ("classify", estimates_study, tmp_path, "participant", "--participant-label", "01", *QUICK)
    succeed(*command)
    assert "--calibration-run" in refuse(73, *command, "--calibration-run", 1, "--dry-run")
    assert succeed(*command, "--dry-run")["fits"] == 0

import pytest

from ocl_cli.commands.options import parse
from ocl_cli.settings.evaluation import parse_grid
from ocl_cli.settings.inputs import InputSettings
from tests.cli import refuse

TEXT = """# Réglages
onset-shift\xa0= "-5"
conditions = ["café", "house"]
common_space = true
mask = 'C:\\temp\\roi.nii.gz'
participants = 3

[grid]
alpha = [0.25, 0.5]
"""
COMMAND = ["evaluate", "in", "out", "group", "--config"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "a.toml").write_text(TEXT, encoding=encoding, newline=newline)
    call = parse([*COMMAND, str(tmp_path / "a.toml")])
    inputs = InputSettings.from_dict(call.values)
    assert (inputs.onset_shift, inputs.conditions, inputs.common_space) == (-5, ("café", "house"), "yes")
    assert str(inputs.mask) == "C:\\temp\\roi.nii.gz"
    assert parse_grid(call.values["grid"]) == {"alpha": (0.25, 0.5)}


def test_flags_win(tmp_path):
    (tmp_path / "a.toml").write_text(TEXT, encoding="utf-8")
    call = parse([*COMMAND, str(tmp_path / "a.toml"), "--onset-shift", "0", "--conditions", "cat"])
    assert (call.values["onset_shift"], *call.values["conditions"]) == (0, "cat")


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("alpah = 0.5", "Did you mean alpha?"),
        ("alpha = 5", "--alpha must be at most 1"),
        ('alpha = "half"', "--alpha"),
        ("alpha = true", "finite number"),
        ("alpha = 0,5", "alpha = 0,5"),
        ("onset-shift = 1\nonset_shift = 2", "set twice"),
        ("[method]\nalpha = 0.5", "at the top"),
        ("[grid]\nalpah = [0.5]", "Did you mean alpha?"),
        ('mask = "C:\\Users\\roi.nii"', "single quotes"),
        ('mask = "C:\\temp\\roi.nii"', "single quotes"),
    ],
)
def test_a_fault_is_named_with_its_file(tmp_path, text, hint):
    (tmp_path / "a.toml").write_text(text)
    message = refuse(64, *COMMAND, tmp_path / "a.toml")
    assert hint in message and "a.toml" in message


def test_a_missing_file(tmp_path):
    assert "a.toml" in refuse(66, *COMMAND, tmp_path / "a.toml")

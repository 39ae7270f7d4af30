import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ocl_cli import __version__
from ocl_cli.commands.catalogue import COMMANDS
from ocl_cli.commands.help import EVERYDAY, EXAMPLES
from ocl_cli.commands.options import parse
from ocl_cli.settings.base import flag
from ocl_cli.settings.commands import ParticipantSettings
from tests.cli import refuse, run


@pytest.mark.parametrize(
    "line",
    [
        "align in out participant --participant-label 01 02 --onset-shift -5",
        "align in out participant --participant_label sub-01 sub-02 01 --onset_shift=-5",
        "align in out participant --participant-label 01 --onset-shift -5 --participant-label 02",
        "align --participant-label 01 02 in out participant --onset-shift -5 --conditions a b c d",
        "align in --onset-shift -5 out participant --participant-label 01 02",
        "-v align --onset-shift -5 --participant-label 01 02 -- in out participant",
        "in out participant --participant_label 01 02 --n_cpus 2 --onset-shift -5 --skip_bids_validator",
        "--onset-shift -5 --participant-label 01 02 in out participant",
    ],
)
def test_every_spelling_means_the_same(line):
    call = parse(line.split())
    assert (call.command.name, call.level, call.paths) == ("align", "participant", (Path("in"), Path("out")))
    assert ParticipantSettings.from_dict(call.values).participants == ("01", "02")
    assert call.values["onset_shift"] == -5


def test_values_stay_as_typed():
    call = parse(
        ["classify", "in", "out", "participant", "--conditions", "a_b", "=1+1", "two words", "group"]
    )
    assert list(call.values["conditions"]) == ["a_b", "=1+1", "two words", "group"]


def test_launchers_may_pass_the_same_flags_to_both_levels():
    flags = ["--search", "off", "--no-maps", "--save-transforms"]
    group, participant = (parse(["in", "out", level, *flags]) for level in ("group", "participant"))
    assert (group.command.name, group.values) == ("evaluate", {"search": "off", "maps": False})
    assert (participant.command.name, participant.values) == ("align", {"save_transforms": True})
    assert group.warnings == ("--save-transforms has no effect at the group level.",)


@pytest.mark.parametrize(
    ("line", "code", "hint"),
    [
        ("", 64, "Commands:"),
        ("algin in out participant", 64, "Did you mean align?"),
        ("align in out", 64, "Missing: participant|group"),
        ("align in out participant extra", 64, "Unexpected: extra"),
        ("in out session", 17, "participant or group"),
        ("classify in out group", 17, "Give participant"),
        ("evaluate in out participant", 17, "Give group"),
        ("align in out participant --alpah 1", 64, "--alpha"),
        ("align in out participant --alpha 2", 64, "at most 1"),
        ("align in out participant --alpha nan", 64, "finite"),
        ("align in out participant --nprocs two", 64, "integer"),
        ("align in out participant --hrf glover", 64, "spm"),
        ("align in out participant --task --overwrite", 64, "--task needs a value"),
        ("align in out participant --participant-label=", 64, "empty label"),
        ("align in out participant --model=", 64, "path is empty"),
        ("align in out group --model m", 64, "takes no --model"),
        ("merge a b", 64, "--out"),
        ("merge a --out c", 64, "two or more"),
    ],
)
def test_usage_errors(line, code, hint):
    assert hint in refuse(code, *line.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_help_all_lists_every_setting(name):
    finished = run(name, "--help-all")
    assert finished.code == 0
    assert all(flag(option) in finished.out for option in COMMANDS[name].options)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_is_short_and_begins_with_examples(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = run(name, "--help").out
    assert len(text.splitlines()) <= 60 and text.splitlines()[3] == "Examples:"
    assert "--help-all" in text.splitlines()[-1]
    shown = re.findall(r"(?m)^  (--[a-z-]+)", text)
    assert shown == [flag(option) for option in EVERYDAY[name]]
    assert shown[:2] == ["--task", "--mask"] or "mask" not in COMMANDS[name].options


@pytest.mark.parametrize("name", COMMANDS)
def test_every_example_parses(name):
    for example in EXAMPLES[name].values():
        assert parse([name, *example.split()]).command.name == name


def test_version():
    assert run("--version").out == f"ocl {__version__}\n"


def test_help_and_usage_errors_import_nothing_heavy():
    script = """
import sys
from ocl_cli.commands import main
for line in ("--help", "--version", "evaluate --help", "align a b participant --alpha 9", "--bids-exec-spec"):
    main(line.split())
heavy = {"numpy", "torch", "pandas", "nibabel", "rich.console"}
sys.exit(", ".join(heavy & set(sys.modules)) or 0)
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_every_flag_of_the_descriptor_is_real():
    inputs = json.loads(run("--bids-exec-spec").out)["inputs"]
    offered = {entry["command-line-flag"].replace("--no-", "--") for entry in inputs[3:]}
    assert offered == {flag(name) for command in ("align", "evaluate") for name in COMMANDS[command].options}

"""Every name, argument and flag that the released user docs and examples show still exists.

In the list, a function has its arguments: `=` marks one with a default, and those after `*` are keywords.
"""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest

from ocl_cli.commands.options import parse
from tests.cli import run

DOCUMENTED = json.loads(Path(__file__).with_name("documented_interface.json").read_text())


def problem(name, arguments):
    """Why a program that uses this name as documented would fail; None if it would not."""
    owner, _, last = name.rpartition(".")
    try:
        if ":" in owner and last in getattr(pkgutil.resolve_name(owner), "__dataclass_fields__", ()):
            return None
        found = pkgutil.resolve_name(name)
        if arguments is not None:
            signature, words = inspect.signature(found), arguments.split()
            positional = [word.rstrip("=") for word in arguments.partition("*")[0].split()]
            signature.bind(**{word.rstrip("="): None for word in words if word != "*"})
            signature.bind(**{word: None for word in words if word != "*" and not word.endswith("=")})
            if list(signature.parameters)[: len(positional)] != positional:
                return f"its arguments are now in the order {signature}"
    except (AttributeError, ImportError, TypeError) as error:
        return str(error)
    return None


def test_names_and_their_arguments():
    problems = {name: problem(name, arguments) for name, arguments in DOCUMENTED["names"].items()}
    assert {name: text for name, text in problems.items() if text} == {}


def test_a_break_would_be_noticed():
    assert problem("ocl_cli.errors:Gone", None)
    assert problem("ocl_cli.settings.base:flag", "name gone=")
    assert problem("ocl_cli.settings.base:flag", "name=")
    assert problem("ocl_cli.bids:open_study", "inputs bids_dir")


@pytest.mark.parametrize("command", DOCUMENTED["flags"])
def test_flags_and_their_choices(command):
    words = run(command, "--help-all").out.replace(",", " ").split()
    for flag, _, choices in (entry.partition("=") for entry in DOCUMENTED["flags"][command].split()):
        assert flag in words
        if choices:
            shown = [
                words[at + 1].removesuffix("...").split("|")
                for at, word in enumerate(words[:-1])
                if word == flag
            ]
            assert any(set(choices.split("|")) <= set(listed) for listed in shown), flag


@pytest.mark.parametrize(
    "flags",
    [
        "-w work",
        "--n-cpus 1",
        "--nthreads 1",
        "-q",
        "-vv",
        "-vvv",
        "--skip-bids-validator",
        "--skip_bids_validation",
    ],
)
def test_other_spellings(flags):
    assert parse(["in", "out", "participant", *flags.split()]).command.name == "align"

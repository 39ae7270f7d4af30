"""Rewrite the command lines that BIDS users type into the form that Typer parses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import Field
from difflib import get_close_matches

from ocl_cli.commands.catalogue import COMMANDS, LAUNCHER_COMMANDS, LAUNCHER_OPTIONS, Command
from ocl_cli.errors import AnalysisLevelError, UsageError
from ocl_cli.settings.base import is_list

ALIASES = {"-w": "--work-dir", "--n-cpus": "--nprocs", "--nthreads": "--nprocs", "-q": "--quiet"}
ALIASES |= dict.fromkeys(("-v", "-vv", "-vvv"), "--verbose")
# Launchers pass these to every app; ocl never validates its input, so there is nothing to skip.
_WITHOUT_EFFECT = ("--skip-bids-validator", "--skip-bids-validation")
_FLAG = re.compile(r"-(?![\d.]|$)")

Flags = list[tuple[str, list[str]]]
"""Each flag with the values that follow it."""


def choose_command(words: Sequence[str]) -> Command | None:
    """The command that is named, or that the analysis level implies; None if neither is there."""
    positionals = _leading(words)
    return COMMANDS.get("".join(positionals[:1])) or LAUNCHER_COMMANDS.get("".join(positionals[2:]))


def split(words: Sequence[str]) -> tuple[Command, list[str], Flags, list[str]]:
    """The command, its positional arguments, its flags, and the flags that only the other level takes."""
    positionals = _leading(words)
    if command := COMMANDS.get(name := "".join(positionals[:1])):
        rest = list(words)
        rest.remove(name)
        return command, *_separate(rest, command.options, len(command.arguments)), []
    if len(positionals) != 3:
        near = get_close_matches(name, COMMANDS, n=1)
        hint = f"Did you mean {near[0]}?" if near else "See ocl --help."
        raise UsageError(f"Give a command ({', '.join(COMMANDS)}), or BIDS_DIR OUT_DIR and a level. {hint}")
    if not (command := LAUNCHER_COMMANDS.get(positionals[2])):
        raise AnalysisLevelError(f"{positionals[2]!r} is not an analysis level. Give participant or group.")
    flags, others = _separate(words, LAUNCHER_OPTIONS, 3)[1], LAUNCHER_OPTIONS.keys() - command.options.keys()
    foreign = [flag for flag, _ in flags if _setting(flag).removeprefix("no_") in others]
    return command, positionals, [(flag, values) for flag, values in flags if flag not in foreign], foreign


def _leading(words: Sequence[str]) -> list[str]:
    """The command that comes first, or else the positionals of the launchers' order."""
    return [words[0]] if words and words[0] in COMMANDS else _separate(words, LAUNCHER_OPTIONS, 3)[0]


def _separate(words: Sequence[str], options: Mapping[str, Field], wanted: int) -> tuple[list[str], Flags]:
    positionals: list[str] = []
    flags: Flags = []
    rest = list(words)
    while rest and (word := rest.pop(0)) != "--":
        if _FLAG.match(word):
            flags.append(_take_flag(word, rest, options))
        else:
            positionals.append(word)
    positionals += rest
    if (missing := wanted - len(positionals)) > 0:
        # A list has swallowed them: preferably one that ends in a level, else one that ends in a path.
        lists = [values for _, values in flags if len(values) > missing]
        with_level = [values for values in lists if values[-1] in LAUNCHER_COMMANDS]
        for values in (with_level or [values for values in lists if "/" in values[-1]])[-1:]:
            positionals += values[-missing:]
            del values[-missing:]
    return positionals, [(flag, values) for flag, values in flags if flag not in _WITHOUT_EFFECT]


def _take_flag(word: str, rest: list[str], options: Mapping[str, Field]) -> tuple[str, list[str]]:
    """Read a flag, and remove its values from `rest`."""
    spelling, joined, value = word.partition("=")
    flag, values = ALIASES.get(spelling := spelling.replace("_", "-"), spelling), [value] * len(joined)
    option = options.get(_setting(flag))
    if joined or option is None or option.type is bool:
        return flag, values
    while rest and not _FLAG.match(rest[0]) and (is_list(option.type) or not values):
        values.append(rest.pop(0))
    if not values:
        raise UsageError(f"{flag} needs a value. Write one that starts with a dash as {word}=VALUE.")
    return flag, values


def _setting(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")

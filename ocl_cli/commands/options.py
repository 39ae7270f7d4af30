"""Typer commands generated from the settings, and the parsing of a command line.

Typer recognises the flags and converts their text. Bounds and combinations are checked by the settings, as
those serve Python too.
"""

import inspect
import re
from collections.abc import Sequence
from dataclasses import Field
from pathlib import Path
from typing import Any

import typer

from ocl_cli.commands.arguments import ALIASES, Flags, split
from ocl_cli.commands.catalogue import COMMANDS, Command, Invocation
from ocl_cli.commands.config import read_config
from ocl_cli.errors import AnalysisLevelError, UsageError
from ocl_cli.settings.base import as_path, choices, flag, is_list, item_kind

_ParserError: Any = typer.BadParameter.__base__  # Lives in click or in Typer, by version.


def parse(words: Sequence[str]) -> Invocation:
    """Check a whole command line, with its config file, before anything heavy is imported."""
    command, positionals, flags, foreign = split(words)
    values = _converted(command, flags)
    paths, level = _check_positionals(command, positionals)
    if (command.name, level) == ("align", "group") and (idle := {"model", "save_transforms"} & set(values)):
        raise UsageError(f"align at group level only fits: it takes no {flag(min(idle))}. Give participant.")
    if (command.name, level) == ("align", "group") and values.get("model_settings") is False:
        foreign = [*foreign, "--no-model-settings"]
    values = _with_config(command, values)
    if command.name == "merge" and (len(paths) < 2 or "out" not in values):
        raise UsageError("Give two or more model folders and a place for the result: ocl merge A B --out DIR")
    warnings = tuple(f"{spelling} has no effect at the {level} level." for spelling in foreign)
    return Invocation(command, paths, level, values, tuple(words), warnings)


def typer_command(command: Command) -> Any:
    """What parses the command's flags, and describes them."""

    def callback(**values: Any) -> None:
        """Carries the signature from which Typer builds the options."""

    parameters = [_parameter(option) for option in command.options.values()]
    callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(command.name, add_help_option=False)(callback)
    return typer.main.get_command(app)


def _parameter(option: Field) -> inspect.Parameter:
    name, default, kind, many = option.name, option.default, item_kind(option.type), is_list(option.type)
    spellings = [
        flag(name),
        *(short for short, meant in ALIASES.items() if meant == flag(name) and not short[2:]),
    ]
    if kind is bool:
        spellings[0] += f"/{flag('no_' + name)}" if default else ""
        declared = typer.Option(default, *spellings, help=option.metadata["help"], show_default=bool(default))
    else:
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
        text = option.metadata["help"] + ("" if shown in (None, "") else f"  [default: {shown}]")
        fallback = {int: "N", float: "NUMBER", Path: "PATH"}.get(kind, "TEXT")
        metavar = "|".join(choices(kind)) or (option.metadata["metavar"] or fallback).removesuffix("...")
        declared = typer.Option(None, *spellings, help=text, metavar=metavar + "..." * many)
    # Typer would take an empty path for the working directory, and not every version has lists of choices.
    kind = str if kind is Path or (many and choices(kind)) else kind
    annotation = list[kind] if many else kind  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=declared, annotation=annotation)


def _converted(command: Command, flags: Flags) -> dict[str, Any]:
    """The values of these flags by the settings' names."""
    words = [word for name, values in flags for word in [f"{name}={value}" for value in values] or [name]]
    try:
        context = typer_command(command).make_context(f"ocl {command.name}", words)
    except _ParserError as error:
        raise UsageError(f"{error.format_message()}\nSee ocl {command.name} --help-all.") from None
    given = [name for name in context.params if context.get_parameter_source(name).name == "COMMANDLINE"]
    return {name: context.params[name] for name in given}


def _check_positionals(command: Command, given: list[str]) -> tuple[tuple[Path, ...], str | None]:
    if missing := command.arguments[len(given) :]:
        raise UsageError(f"Missing: {' '.join(missing)}.\n{command.usage}")
    if (extra := given[len(command.arguments) :]) and not command.arguments[-1].endswith("..."):
        raise UsageError(f"Unexpected: {' '.join(extra)}.\n{command.usage}")
    level = given.pop() if command.levels else None
    if command.levels and level not in command.levels:
        raise AnalysisLevelError(
            f"ocl {command.name} has no analysis level {level!r}. Give {' or '.join(command.levels)}."
        )
    return tuple(map(as_path, given)), level


def _with_config(command: Command, given: dict[str, Any]) -> dict[str, Any]:
    """Add the config file's settings, and check all of them."""
    known = {name for one in COMMANDS.values() for name in one.options}
    stored = read_config(as_path(given["config"]), known) if "config" in given else {}
    stored = {name: value for name, value in stored.items() if name in command.options and name not in given}
    quoted: Flags = []  # Numbers in quotes are converted as a flag's are.
    for name, value in stored.items():
        kind = command.options[name].type
        items = value if isinstance(value, list) and is_list(kind) else [value]
        if item_kind(kind) in (int, float) and items and all(isinstance(item, str) for item in items):
            quoted.append((flag(name), items))
    try:
        values = stored | (_converted(command, quoted) if quoted else {}) | given
        for group in command.groups.values():
            group.from_dict(values)
    except UsageError as error:
        from_file = any(re.search(rf"(--| ){flag(name)[2:]}(?![\w-])", str(error)) for name in stored)
        raise UsageError(f"{given['config']}: {error}") if from_file else error from None
    return values

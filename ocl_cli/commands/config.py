"""Read settings from a TOML file."""

import re
import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ocl_cli.bids.metadata.text import read_text
from ocl_cli.errors import UsageError
from ocl_cli.settings.evaluation import grid_entries

_WINDOWS_PATHS = "Put Windows paths in single quotes, as in mask = 'C:\\data\\roi.nii.gz'."


def read_config(path: Path, known: Collection[str]) -> dict[str, Any]:
    """The file's settings by name. Keys are flags without their dashes; `known` are all that exist."""
    values: dict[str, Any] = {}
    for key, value in _parse(path).items():
        name = key.strip("- ").replace("-", "_").lower()
        if isinstance(value, dict) and name != "grid":
            raise UsageError(f"{path}: [{key}] is not a table of ocl. Put settings at the top, above [grid].")
        if name not in known or name == "config":
            near = get_close_matches(name, set(known) - {"config"}, n=1)
            hint = f"Did you mean {near[0]}?" if near else "The keys are the flags that --help-all lists."
            raise UsageError(f"{path}: {key!r} is not a setting. {hint}")
        if name in values:
            raise UsageError(f"{path}: {name} is set twice. Keep one.")
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, str) and re.search(r"[\x00-\x1f]", item) for item in items):
            raise UsageError(f"{path}: {key} holds a control character: {value!r}. {_WINDOWS_PATHS}")
        values[name] = grid_entries(value) if isinstance(value, dict) else value
    return values


def _parse(path: Path) -> dict[str, Any]:
    # Text pasted from a web page has no-break spaces around its keys.
    text = re.sub(r"(?m)^[^=\n]*=\s*", lambda key: key[0].replace("\xa0", " "), read_text(path))
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UsageError(f"{path} nests its values too deeply to be a file of settings.") from None
    except ValueError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        remedy = _WINDOWS_PATHS if "\\" in line else 'Write lines like alpha = 0.5 or task = ["a", "b"].'
        raise UsageError(f"{path} is not valid TOML: {error}.\n  {line[:100]}\n{remedy}") from None

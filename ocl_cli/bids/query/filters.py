"""Filter files, in the format that fMRIPrep and XCP-D read."""

import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ocl_cli.bids.metadata.text import read_json
from ocl_cli.bids.query.names import BidsFile, same_value
from ocl_cli.errors import UsageError
from ocl_cli.findings import listed

Query = Mapping[str, list[Any]]
"""The values that each entity, by its short name, may have."""

_SECTIONS = ("bold", "betaseries")
_SPELT_OUT = {"resolution": "res", "density": "den", "description": "desc", "hemisphere": "hemi"}


def read_filters(path: Path | None) -> dict[str, Query]:
    """The query for each suffix. That for `bold` also serves estimates that have none of their own."""
    if path is None:
        return {}
    content = read_json(path)
    queries = {suffix: _query(content[suffix], path) for suffix in _SECTIONS if suffix in content}
    if not queries and not (content and all(isinstance(value, dict) for value in content.values())):
        raise UsageError(f'{path} has no filters such as {{"bold": {{"run": [1, 2]}}}}.')
    return {"betaseries": queries.get("bold", {}), **queries}


def _query(section: Any, path: Path) -> Query:
    if not isinstance(section, dict):
        raise UsageError(f'{path}: a filter must be an object, such as {{"session": "01"}}.')
    names = _entity_names()
    if unknown := [key for key in section if key not in names]:
        raise UsageError(f"{path} filters on {listed(unknown)}, but the entities are {listed(names)}.")
    return {
        names[key]: value if isinstance(value, list) else [value]
        for key, value in section.items()
        if key != "suffix"
    }


@cache
def _entity_names() -> dict[str, str]:
    """From the names that pybids, and so fMRIPrep, gives the entities to those in file names."""
    try:
        Path.home()
    except RuntimeError:  # a container's user may have no home, and pybids fails to import without one
        os.environ["HOME"] = "/nonexistent"
    from bids.layout import Config  # slow to import, and needed only here

    names = {}
    for config in ("bids", "derivatives"):
        for name, entity in Config.load(config).entities.items():
            short = re.search(r"([a-z]+)-\(", entity.pattern)
            names[name] = short[1] if short else name
    return names | _SPELT_OUT | {short: short for short in (*names.values(), *_SPELT_OUT.values(), "cohort")}


def passes(file: BidsFile, query: Query) -> bool:
    """Whether a file meets a query, in which null means that an entity is absent and "*" that it is there."""
    have = {**file.entities, "datatype": file.path.parent.name, "extension": file.extension[1:]}
    return all(
        any(_meets(have.get(key), wanted, key) for wanted in options) for key, options in query.items()
    )


def _meets(value: str | None, wanted: Any, key: str) -> bool:
    text = f"{wanted:g}" if isinstance(wanted, float) else str(wanted)
    if "Query.OPTIONAL" in text:
        return True
    if wanted is None or "Query.NONE" in text:
        return value is None
    if value is None:
        return False
    if text == "*" or "Query.ANY" in text or "Query.REQUIRED" in text:
        return True
    return same_value(value, text.removeprefix(f"{key}-").removeprefix("."))

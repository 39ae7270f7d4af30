"""Print a workflow's summary, and keep users' text from acting on the terminal."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ocl_cli.atomic import to_json

_ON_STANDARD_ERROR = ("warnings", "alarms")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text with control characters, and those that the terminal lacks, spelt out."""
    encoding = sys.stdout.encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def print_summary(summary: Mapping[str, Any], as_json: bool) -> None:
    """Tables first, then single values, with the report's path last. Alarms go to standard error."""
    if as_json:
        print(to_json(summary, ensure_ascii=True))
    else:
        shown = {key: value for key, value in summary.items() if key not in _ON_STANDARD_ERROR}
        for key in sorted(shown, key=lambda key: (not _is_table(shown[key]), key == "report")):
            for line in _lines(key, shown[key]):
                print(printable(line))
    sys.stdout.flush()
    for alarm in summary.get("alarms", ()):
        print(printable(f"ALARM: {alarm}"), file=sys.stderr)


def duration(seconds: float) -> str:
    """A length of time, as roughly as an estimate deserves."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def _lines(key: str, value: Any) -> list[str]:
    if value is None or value in ([], (), {}):
        return []
    if key == "minutes":
        return [f"Estimated time: {duration(60 * value)}"]
    if key == "memory_gb":
        return [f"Estimated memory: {value:.1f} GB"]
    if key == "p":
        return ["p: < 0.001" if value < 0.001 else f"p: {_cell(value)}"]
    title = key.replace("_", " ").capitalize()
    if _is_table(value):
        return [*_table(value), ""]
    if isinstance(value, Mapping):
        return [f"{title}:", *(f"  {name}: {_cell(item)}" for name, item in value.items())]
    if isinstance(value, list | tuple) and any(" " in str(item) for item in value):
        return [f"{title}:", *(f"  {item}" for item in value)]
    return [f"{title}: {_cell(value)}"]


def _is_table(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def _table(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Aligned columns that never wrap, so that they read the same in a terminal and in a log."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [columns, *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "n/a" if value != value else f"{value:.3f}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_cell(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value)) or "none"
    return "n/a" if value is None else str(value)

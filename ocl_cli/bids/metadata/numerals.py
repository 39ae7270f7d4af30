"""Numbers as spreadsheets write them: with a decimal comma, grouped thousands or a typographic minus.

Libraries need to be told the locale, and pandas then reads a German table's stray 12.5 as 125.
"""

import math
import re
import unicodedata
from collections.abc import Iterable

_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d?\d?([{group} ']\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_PLAIN = re.compile(r"-?(?![1-9]\d?\d?\.\d{3}(?!\d))\d{1,20}(\.\d+)?([eE][+-]?\d\d?)?", re.ASCII)
_TYPOGRAPHIC = str.maketrans("\u2212\u2013\u2019", "--'")


def is_plain(cell: str) -> bool:
    """Whether a cell is a finite number as programs write it, which cannot mean grouped thousands."""
    return bool(_PLAIN.fullmatch(cell))


def readings(cell: str) -> dict[str, float]:
    """The finite number that a cell is with each decimal mark: 0,5 has one reading, and 1,500 has two."""
    text = unicodedata.normalize("NFKC", cell.removeprefix("'")).translate(_TYPOGRAPHIC)
    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
    values = {mark: float(re.sub(rf"[^\deE{mark}+-]", "", text).replace(",", ".")) for mark in marks}
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that all unambiguous numbers use, if there is one."""
    marks = {mark for found in map(readings, set(cells)) if len(found) == 1 for mark in found}
    return marks.pop() if len(marks) == 1 else None

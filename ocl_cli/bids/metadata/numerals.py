"""Numbers as spreadsheets write them: with a decimal comma, grouped thousands or a typographic minus."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_WITH_MARK = re.compile(r"[+-]?[\d.,]*[.,]\d+([eE][+-]?\d+)?")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d+)?") for mark in ",."}
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that all unambiguous numbers use, if there is one: 0,5 shows it, and 1,500 does not."""
    marks = set()
    for cell in map(_normalised, cells):
        if _WITH_MARK.fullmatch(cell) and not _AMBIGUOUS.fullmatch(cell):
            last = max(",.", key=cell.rfind)
            marks |= {last} if cell.count(last) == 1 else set()
    return marks.pop() if len(marks) == 1 else None


def may_group_by_points(cells: Sequence[str]) -> bool:
    """Whether a column looks like 998 and 1.002: whole numbers, of which the large ones have a point."""
    dotted = [cell for cell in cells if "." in cell]
    return bool(dotted) and all(map(_AMBIGUOUS.fullmatch, dotted)) and any(map(str.isdecimal, cells))


def to_number(cell: str, mark: str | None) -> float:
    """A finite number, given the decimal mark of its column. `ValueError` says what to write instead."""
    text = cell if mark == "." and _PLAIN.fullmatch(cell) else _with_point(_normalised(cell), mark)
    if not _PLAIN.fullmatch(text) or not math.isfinite(float(text)):
        raise ValueError("Write a plain number such as 12.5, or n/a.")
    return float(text)


def _normalised(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell.removeprefix("'")).replace("\u2212", "-").replace("\u2013", "-")
    return re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(\D|$))", "", text)


def _with_point(text: str, mark: str | None) -> str:
    if mark is None and _AMBIGUOUS.fullmatch(text):
        raise ValueError("That may mean decimals or thousands. Use decimal points only, and no grouping.")
    group = "." if mark == "," else ","
    return (text.replace(group, "") if _GROUPED[group].fullmatch(text) else text).replace(",", ".")

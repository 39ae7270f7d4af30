"""Tables as people and spreadsheets save them. Cells stay text until a column is asked for as numbers."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from ocl_cli.bids.metadata.numerals import decimal_mark, may_group_by_points, to_number
from ocl_cli.bids.metadata.text import read_text
from ocl_cli.errors import DataError
from ocl_cli.findings import listed
from ocl_cli.participant import Array

_DELIMITERS = ("\t", ";", ",", "|", " ")
_HEADER_WITHIN = 30
_MISSING = frozenset({"", "n/a", "#n/a", "nan"})
_MISSING_NUMBER = _MISSING | {"na", "n.a.", "none", "null", "-"}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\u200e\u200f"))
_SECONDS = r"\s*(?:s|secs?|seconds)\s*"
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f]")
_UNIT = re.compile(rf"|-+|{_SECONDS}|mm|rad|\(.*\)|\[.*\]")


def is_missing(cell: str) -> bool:
    """Whether a text cell has no value. `NA`, `None` and `null` are names that conditions have."""
    return cell.casefold() in _MISSING


def tidy(cell: str) -> str:
    """Text without the differences that nobody can see."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).translate(_INVISIBLE)
    return " ".join((cell if cell.isprintable() else _CONTROL.sub("", cell)).split())


def column_key(name: str) -> str:
    """What `Trial Type` and `trial_type`, or `Onset (s)` and `onset`, have in common."""
    return re.sub(rf"[(\[]{_SECONDS}[)\]]|[\W_]", "", name.casefold())


@dataclass(frozen=True, eq=False)
class Table:
    """A header and rows of equal length."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file."""
    delimiter: str

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return bool(self.positions(name))

    def positions(self, name: str) -> list[int]:
        """The columns of exactly this name, or else those that spell it another way."""
        key = column_key(name)
        exact = [position for position, found in enumerate(self.header) if found == name]
        return exact or [position for position, found in enumerate(self._keys) if key and found == key]

    def texts(self, name: str) -> list[str]:
        """A column's cells."""
        columns = [[row[position] for row in self.rows] for position in self.positions(name)]
        if not columns:
            names = listed(filter(None, self.header))
            raise DataError(f"{self.path} has no column {name}. Its header row names: {names}.")
        if any(column != columns[0] for column in columns):
            raise DataError(f"{self.path} has several columns named {name} that differ. Keep one.")
        return columns[0]

    def numbers(self, name: str) -> Array:
        """A column as finite numbers, with NaN where there is no value."""
        cells, values = self.texts(name), np.full(len(self), np.nan)
        mark = self._mark_of(cells)
        for row, cell in enumerate(cells):
            try:
                if cell.casefold() not in _MISSING_NUMBER:
                    values[row] = to_number(cell, mark)
            except ValueError as remedy:
                raise self.error(row, f"{name} is {cell[:60]!r}. {remedy}") from None
        return values

    def error(self, row: int, problem: str) -> DataError:
        """An error that names the file and the row's line."""
        return DataError(f"{self.path}, line {self.lines[row]}: {problem}")

    def _mark_of(self, cells: list[str]) -> str | None:
        """A column's decimal mark; None where it cannot be told."""
        if any("," in cell for cell in cells):
            return decimal_mark(cells) or self._decimal_mark
        return None if may_group_by_points(cells) and self._decimal_mark == "," else "."

    @cached_property
    def _keys(self) -> list[str]:
        return [column_key(name) for name in self.header]

    @cached_property
    def _decimal_mark(self) -> str | None:
        shown = decimal_mark(cell for row in self.rows for cell in row)
        return shown or ("," if self.delimiter == ";" else None)


def read_table(path: Path, expected: Collection[str], whole_rows: bool = False) -> Table:
    """Read a table whose header is the line that names the most `expected` columns; titles may precede it.

    Editors trim empty cells from the end of a row, so short rows are filled up, unless `whole_rows`.
    """
    lines = ["" if line.startswith("```") else line for line in read_text(path).split("\n")]
    start, delimiter = _find_header(lines, {column_key(name) for name in expected}, path)
    (_, first), *records = _records(lines[start:], delimiter, path)
    header = [first[0].lstrip("# "), *first[1:]]
    named = max((position + 1 for position, name in enumerate(header) if name), default=1)
    if records and named > 1 and all(map(_UNIT.fullmatch, records[0][1])):
        del records[0]
    rows, numbers = [], []
    for line, cells in records:
        if named > 1 and (cells == first or cells[0].startswith("# ")):
            continue
        if any(cells[len(header) :]) or (whole_rows and len(cells) < named):
            raise DataError(
                f"{path}, line {start + line}: {len(cells)} cells under a header of {len(header)}. "
                "Give every column a name and every row all its cells, with one tab between them."
            )
        rows.append((cells + [""] * len(header))[: len(header)])
        numbers.append(start + line)
    return Table(path, header, rows, numbers, delimiter)


def _find_header(lines: Sequence[str], expected: set[str], path: Path) -> tuple[int, str]:
    filled = [number for number, line in enumerate(lines) if line.strip(' \t;,"\xa0')][:_HEADER_WITHIN]
    if not filled:
        raise DataError(f"{path} is empty. It needs a header row and one row per item.")

    def matches(candidate: tuple[int, str]) -> float:
        line, delimiter = lines[candidate[0]], candidate[1]
        found = len(expected & {column_key(cell) for cell in line.split(delimiter)})
        return found - 0.5 if delimiter == " " else found  # a title may well contain a column's name

    best = max(((number, delimiter) for number in filled for delimiter in _DELIMITERS), key=matches)
    if matches(best) > 0:
        return best
    first = next((number for number in filled if not lines[number].startswith(("#", "sep="))), filled[0])
    return first, max(_DELIMITERS[:-1], key=lines[first].count)


def _records(lines: Sequence[str], delimiter: str, path: Path) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, with their line numbers. A quote that spans rows is taken as text."""
    if delimiter == " ":
        lines = [tidy(line) for line in lines]
    text = "\n".join(lines)
    try:
        records = list(_parse(text, delimiter, quoted=True))
    except csv.Error:
        try:
            records = list(_parse(text, delimiter, quoted=False))
        except csv.Error as error:
            raise DataError(f"{path} is not a table: {error}. Save it as tab-separated text.") from error
    if not records:
        raise DataError(f"{path} is empty. It needs a header row and one row per item.")
    return records


def _parse(text: str, delimiter: str, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    if quoted and '"' in text:
        text = re.sub(rf'"[ \xa0]+(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    previous, width = 0, 0
    for record in reader:
        width = width or len(record)
        if reader.line_num > previous + 1 and any(
            "\n" in cell and cell.count(delimiter) >= max(width - 1, 1) for cell in record
        ):
            raise csv.Error("a quoted cell holds whole rows")
        cells = [tidy(cell) for cell in record]
        if any(cells):
            yield previous + 1, cells
        previous = reader.line_num

"""Text and JSON files, however an editor or a spreadsheet saved them. Imports nothing heavy."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.limits import MAX_TEXT_BYTES

BIND_HINT = "In a container, check that its folder is bound (docker -v, apptainer -B)."

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ANNEX_POINTERS = (b"/annex/objects/", b"version https://git-lfs")
_JSON_STRING = r'("(?:\\.|[^"\\])*")'


def read_start(path: Path, count: int) -> bytes:
    """The first bytes of a file whose content is really there."""
    fetch = f"{path} is a link or pointer whose content was never fetched. Run `datalad get` on it."
    try:
        with path.open("rb") as file:
            start = file.read(count)
    except FileNotFoundError:
        if path.is_symlink():
            raise MissingInputError(f"{fetch} {BIND_HINT}") from None
        raise MissingInputError(f"{path} does not exist. {BIND_HINT}") from None
    except OSError as error:
        raise MissingInputError(f"{path} cannot be read: {error.strerror}.") from error
    if start.startswith(_ANNEX_POINTERS):
        raise MissingInputError(fetch)
    return start


def read_text(path: Path) -> str:
    """A file in UTF-8, UTF-16, UTF-32 or Windows-1252, without a byte-order mark and with plain newlines."""
    start = read_start(path, 64)
    if start.startswith(_WORKBOOKS):
        raise DataError(f"{path} is a workbook or an archive, not text. Save it as tab-separated text.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise DataError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB for a text file.")
    try:
        text = _decode(path.read_bytes()).rstrip("\x1a\0")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise DataError(f"{path} is not text, or is damaged. Save it again as UTF-8.")
    return text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _decode(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return content.decode(encoding)
    if content[:2].count(0) == 1:
        return content.decode("utf-16-le" if content[0] else "utf-16-be")
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        return content.removeprefix(codecs.BOM_UTF8).decode("cp1252")


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object. Comments and trailing commas are let through; an empty file has no keys."""
    text = read_text(path)
    if not text.strip():
        return {}
    try:
        content = _parse_json(text, path)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
            "Correct it in a plain-text editor; keys and text need straight double quotes."
        ) from error
    except RecursionError:
        raise DataError(f"{path} is nested too deeply to be a sidecar or a filter.") from None
    if not isinstance(content, dict):
        raise DataError(f'{path} must hold one JSON object, such as {{"key": "value"}}.')
    return content


def _parse_json(text: str, path: Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            first = content.setdefault(key.strip(), value)
            if first is not value and first != value:
                raise DataError(f"{path} gives {key} twice, with different values. Keep one.")
        return content

    try:
        return json.loads(text, object_pairs_hook=unique, strict=False)
    except json.JSONDecodeError:
        for extra in (r"//[^\n]*|/\*[\s\S]*?\*/|\xa0", r",(?=\s*[}\]])"):
            text = re.sub(
                f"{_JSON_STRING}|{extra}", lambda found: found[1] or re.sub(".", " ", found[0]), text
            )
        return json.loads(text, object_pairs_hook=unique, strict=False)

"""Tables and images, each written together with its JSON sidecar."""

import hashlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ocl_cli.atomic import atomic_path, write_json
from ocl_cli.bids.derivatives.records import read_record
from ocl_cli.locks import locked

FORMAT_VERSION = 1
_FORMULA = re.compile(r"\s*([=@]|[+-](?![\d.]+[eE][+-]\d+$).*[-+*/^(|!&=])", re.DOTALL)


def sidecar_of(path: Path) -> Path:
    """The JSON file that describes `path`."""
    return path.with_name(re.sub(r"(\.[A-Za-z]+)+$", ".json", path.name))


def write_table(path: Path, table: pd.DataFrame, sidecar: Mapping[str, Any]) -> Path:
    """Write a BIDS table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    cells = table.rename(columns=_as_text)
    for column in cells.select_dtypes(exclude=["number", "bool"]):
        cells[column] = cells[column].astype(object).map(_as_text)

    def save(file: Path) -> None:
        cells.to_csv(file, sep="\t", index=False, na_rep="n/a", float_format="%.9g", lineterminator="\n")

    return _write_with_sidecar(path, save, sidecar)


def read_table(path: Path) -> pd.DataFrame:
    """A table that `write_table` wrote, with every cell as text."""
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def write_image(path: Path, image: Any, sidecar: Mapping[str, Any]) -> Path:
    """Write a nibabel image in the format that the extension of `path` names."""
    return _write_with_sidecar(path, image.to_filename, sidecar)


def _write_with_sidecar(path: Path, save: Callable[[Path], object], sidecar: Mapping[str, Any]) -> Path:
    """Write both files in full before either takes its place, so that a full disk parts no pair."""
    description = sidecar_of(path)
    with locked(description), locked(path), atomic_path(path) as data:
        save(data)
        write_json(description, {**sidecar, "Digest": _digest(data), "FormatVersion": FORMAT_VERSION})
    return path


def is_unchanged(path: Path) -> bool:
    """Whether a file is there and as it was written, by the digest in its sidecar."""
    return path.is_file() and read_record(sidecar_of(path)).get("Digest") == _digest(path)


def _digest(path: Path) -> dict[str, str]:
    with path.open("rb") as stream:
        return {"SHA256": hashlib.file_digest(stream, "sha256").hexdigest()}


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return f"'{value}" if _FORMULA.match(value) else value or "n/a"

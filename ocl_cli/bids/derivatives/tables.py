"""Tables and images as files, each with its JSON sidecar."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from ocl_cli.atomic import atomic_path, to_json
from ocl_cli.bids.derivatives.ownership import Save, checksum
from ocl_cli.bids.derivatives.records import FORMAT_VERSION, sidecar_of

_FORMULA = re.compile(
    r"""\s*( [=@]
    | [+-] (?! [\d.]+[eE][+-]\d+$ )        # A sign that does not begin a number such as -1e-05,
      [-+\s]* ( \( | [^-+\s*/^&=<>|!)]     # then something that can begin an operand,
                .* ( [(|!] | [-+*/^&=] [-+\s]* [^-+\s*/^&=] ) ) )  # then a call, link or further operand.
    """,
    re.DOTALL | re.VERBOSE,
)


def table_saver(table: pd.DataFrame) -> Save:
    """For a BIDS table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    cells = table.rename(columns=_as_text)
    for column in cells.select_dtypes(exclude=["number", "bool"]):
        cells[column] = cells[column].astype(object).map(_as_text)
    return lambda file: cells.to_csv(
        file, sep="\t", index=False, na_rep="n/a", float_format="%.9g", lineterminator="\n"
    )


def text_saver(text: str) -> Save:
    """For UTF-8 with Unix line ends."""
    return lambda file: file.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def with_sidecar(path: Path, save: Save, sidecar: Mapping[str, Any], digest: bool = True) -> dict[Path, Save]:
    """How to write a file, and after it the sidecar that holds its digest."""
    content = dict(sidecar)

    def save_data(file: Path) -> None:
        save(file)
        content.update({"Digest": {"SHA256": checksum(file)}} if digest else {}, FormatVersion=FORMAT_VERSION)

    return {path: save_data, sidecar_of(path): lambda file: text_saver(to_json(content) + "\n")(file)}


def write_table(path: Path, table: pd.DataFrame, sidecar: Mapping[str, Any]) -> Path:
    """Write a table of a data set that is being made. Results go through `Derivatives.write_table`."""
    with ExitStack() as renames:
        for target, save in with_sidecar(path, table_saver(table), sidecar).items():
            save(renames.enter_context(atomic_path(target)))
    return path


def read_table(path: Path) -> pd.DataFrame:
    """A table that ocl wrote, with every cell as text."""
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return f"'{value}" if _FORMULA.match(value) else value or "n/a"

"""Events tables, and the tables that go with response estimates."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ocl_cli.bids.metadata.labels import plain_name
from ocl_cli.bids.metadata.tables import Table, column_key, is_missing, read_table, tidy
from ocl_cli.bids.metadata.text import read_json
from ocl_cli.bids.query.foreign import check_untuned
from ocl_cli.errors import DataError
from ocl_cli.findings import Remarks, listed
from ocl_cli.limits import MAX_EVENTS
from ocl_cli.participant import UNKNOWN, Array

ESCAPED = re.compile(r"^'(?='*\s*[-+=@])")
"""The apostrophe that keeps a spreadsheet from running a cell as a formula."""
ESCAPED_KEY = "FormulasEscaped"
"""Says in a table's sidecar that such an apostrophe is no part of the text."""
_OUTPUT_COLUMNS = ("trialtype", "predicted", "confidence")


def read_events(path: Path, label_column: str) -> tuple[Table, Array, Array]:
    """An events table with its onsets, NaN where it has none, and its durations."""
    table = read_table(path, ("onset", "duration", label_column))
    if len(table) > MAX_EVENTS:
        raise DataError(
            f"{path} has {len(table):,} events; the limit is {MAX_EVENTS:,} a run. Keep the trials only."
        )
    return table, table.numbers("onset"), np.nan_to_num(table.numbers("duration"))


def read_estimates(path: Path, volumes: int, label_column: str) -> tuple[Table, list[str] | None]:
    """The table of an image with so many volumes, and each one's run if it names any."""
    table = _unescaped(read_table(path, (label_column, "trial_type", "run")))
    if len(table) != volumes:
        raise DataError(
            f"{path} has {len(table)} rows under its header, but the image has {volumes} volumes. "
            "It needs a header and one row for each volume, with n/a where the label is unknown."
        )
    runs = [plain_name(cell) for cell in table.texts("run")] if "run" in table else []
    if set(runs) > {UNKNOWN}:
        raise table.error(runs.index(UNKNOWN), "the run is missing. Give every row its run.")
    return table, runs if set(runs) - {UNKNOWN} else None


def _unescaped(table: Table) -> Table:
    header, sidecar = [ESCAPED.sub("", name) for name in table.header], table.path.with_suffix(".json")
    rows = {line: [ESCAPED.sub("", cell) for cell in row] for line, row in table.rows.items()}
    if (
        (header, rows) != (table.header, table.rows)
        and sidecar.exists()
        and read_json(sidecar).get(ESCAPED_KEY)
    ):
        return replace(table, header=header, rows=rows)
    return table


def label_cells(table: Table, label_column: str, remarks: Remarks) -> list[str]:
    """The label column as it was written; all unknown, with a warning, if there is none."""
    if "file" in table:  # `ocl import` records where each estimate came from.
        check_untuned(table.written(table.positions("file")[0]), remarks)
    if label_column in table and table.texts(label_column):
        return table.written(table.positions(label_column)[0])
    if len(table):
        remarks.warn(
            f"{table.path} has no column {label_column}, so its labels are unknown. "
            f"--label-column can name one of: {listed(filter(None, table.header))}.",
            topic=f"label column in {table.path.parent}",
        )
    return [UNKNOWN] * len(table)


def copied_columns(table: Table, label_column: str, *used: str) -> dict[str, list[str]]:
    """The columns that are not used, under names that the predictions do not have."""
    used = (*used, "trial_type") if column_key(label_column) == "trialtype" else used
    skipped = {position for name in used for position in table.positions(name)}
    copied: dict[str, list[str]] = {}
    for position, name in enumerate(table.header):
        if name and position not in skipped:
            name = column_key(name) if column_key(name) in ("run", "onset", "duration") else name
            while name in copied or name in used or column_key(name) in _OUTPUT_COLUMNS:
                name = f"source_{name}"
            copied[name] = [UNKNOWN if is_missing(one) else one for one in map(tidy, table.written(position))]
    return copied

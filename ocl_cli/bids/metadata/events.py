"""Events tables, and the tables that go with response estimates."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ocl_cli.bids.metadata.labels import plain_name
from ocl_cli.bids.metadata.tables import Table, column_key, is_missing, read_table
from ocl_cli.errors import DataError
from ocl_cli.findings import Remarks, listed
from ocl_cli.limits import MAX_EVENTS
from ocl_cli.participant import UNKNOWN, Array

_OUTPUT_COLUMNS = ("trialtype", "predicted", "confidence")


@dataclass(frozen=True, eq=False)
class Events:
    """A run's events, in the order of their file."""

    onsets: Array
    """NaN where the file has none."""
    durations: Array
    cells: list[str]
    """The label column, as it was written."""
    copied: dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class Estimates:
    """What each volume of a file of response estimates is."""

    cells: list[str]
    runs: list[str] | None
    copied: dict[str, list[str]]


def read_events(path: Path, seconds: float, label_column: str, remarks: Remarks) -> Events:
    """Read the events of a run that lasts so many seconds."""
    table = read_table(path, ("onset", "duration", label_column))
    if len(table) > MAX_EVENTS:
        raise DataError(
            f"{path} has {len(table):,} events; the limit is {MAX_EVENTS:,} a run. Keep the trials only."
        )
    onsets, durations = table.numbers("onset"), np.nan_to_num(table.numbers("duration"))
    _check_timing(table, onsets, durations, seconds)
    if untimed := np.count_nonzero(np.isnan(onsets)):
        remarks.warn(f"{path}: {untimed} of {len(table)} events have no onset, and so no response.")
    if len(onsets) > 2 and np.nanmax(onsets + durations, initial=0) < seconds / 50:
        remarks.warn(
            f"{path}: all events end in the first moments of a run of {seconds:g} s. Are they in seconds?"
        )
    cells = _label_cells(table, label_column, remarks)
    return Events(onsets, durations, cells, _copied(table, label_column, ("onset", "duration")))


def read_estimates(path: Path, volumes: int, label_column: str, remarks: Remarks) -> Estimates:
    """Read the table of an image with so many volumes."""
    table = read_table(path, (label_column, "trial_type", "run"))
    if len(table) != volumes:
        raise DataError(
            f"{path} has {len(table)} rows under its header, but the image has {volumes} volumes. "
            "It needs a header and one row for each volume, with n/a where the label is unknown."
        )
    runs = [plain_name(cell) for cell in table.texts("run")] if "run" in table else None
    if runs and UNKNOWN in runs:
        if set(runs) != {UNKNOWN}:
            raise table.error(runs.index(UNKNOWN), "the run is missing. Give every row its run.")
        runs = None
    return Estimates(_label_cells(table, label_column, remarks), runs, _copied(table, label_column, ()))


def _check_timing(table: Table, onsets: Array, durations: Array, seconds: float) -> None:
    if (durations < 0).any():
        raise table.error(
            int(durations.argmin()), f"the duration {durations.min():g} is negative. Use seconds from 0 up."
        )
    late = onsets >= seconds
    if late.any():
        last = np.nanmax(onsets)
        if last > 10 * seconds and last / 1000 < seconds:
            cause = "The onsets are probably in milliseconds: divide them, and the durations, by 1000."
        else:
            cause = (
                "Onsets count in seconds from the first stored volume. Check that the file belongs to "
                "this run, that the scan was not cut short, and that RepetitionTime is right."
            )
        row = int(late.argmax())
        raise table.error(
            row, f"the onset {onsets[row]:g} is past the end of the run ({seconds:g} s). {cause}"
        )
    overrun = onsets + durations > seconds
    if len(np.unique(onsets[overrun & (durations > seconds)])) > 1 or overrun.sum() > max(3, len(onsets) / 2):
        row = int(overrun.argmax())
        raise table.error(
            row,
            f"the duration {durations[row]:g} and many others outlast the run ({seconds:g} s). "
            "They are probably in milliseconds: divide them by 1000.",
        )


def _label_cells(table: Table, label_column: str, remarks: Remarks) -> list[str]:
    if label_column in table:
        return table.texts(label_column)
    remarks.warn(
        f"{table.path} has no column {label_column}, so its labels are unknown. "
        f"--label-column can name one of: {listed(filter(None, table.header))}.",
        topic=f"label column in {table.path.parent}",
    )
    return [UNKNOWN] * len(table)


def _copied(table: Table, label_column: str, used: tuple[str, ...]) -> dict[str, list[str]]:
    """The other columns, under names that the predictions do not use."""
    used = (*used, "trial_type") if column_key(label_column) == "trialtype" else used
    skipped = {position for name in used for position in table.positions(name)}
    copied: dict[str, list[str]] = {}
    for position, name in enumerate(table.header):
        if name and position not in skipped:
            name = column_key(name) if column_key(name) in ("run", "onset", "duration") else name
            while name in copied or name in used or column_key(name) in _OUTPUT_COLUMNS:
                name = f"source_{name}"
            copied[name] = [UNKNOWN if is_missing(row[position]) else row[position] for row in table.rows]
    return copied

"""Events that cannot be right, or that take volumes from the classes."""

import numpy as np

from ocl_cli.bids.metadata.tables import Table
from ocl_cli.findings import Remarks
from ocl_cli.participant import Array, Labels, is_class
from ocl_cli.signal.timing import Timing

_USUAL_REST = 30
"""Seconds without events that any run may have."""


def check_timing(table: Table, onsets: Array, durations: Array, timing: Timing, remarks: Remarks) -> None:
    """Refuse events that do not fit into their run, and name those that cover little of it."""
    seconds, ends = timing.end, onsets + durations
    if (durations < 0).any():
        raise table.error(int(durations.argmin()), "the duration is negative. Use seconds from 0 up.")
    last = np.nanmax(ends, initial=0)
    units = {"volumes": timing.step, "milliseconds": 1e-3, "minutes": 60}
    unit = next((name for name, factor in units.items() if 0.7 < last * factor / seconds < 1.1), None)
    if (onsets >= seconds).any():
        unit = unit or ("milliseconds" if 10 < np.nanmax(onsets) / seconds < 1000 else None)
        row = int((onsets >= seconds).argmax())
        problem = f"the onset {onsets[row]:g} is past the end of the run ({seconds:g} s)."
        raise table.error(row, f"{problem} {_remedy(unit if last > 1.1 * seconds else None, units)}")
    overrun = ends > seconds
    if len(np.unique(onsets[overrun & (durations > seconds)])) > 1 or overrun.sum() > max(3, len(ends) / 2):
        row = int(overrun.argmax())
        problem = f"the duration {durations[row]:g} and many others outlast the run ({seconds:g} s)."
        raise table.error(row, f"{problem} They are probably in milliseconds: divide them by 1000.")
    if untimed := np.count_nonzero(np.isnan(onsets)):
        remarks.warn(f"{table.path}: {untimed} of {len(table)} events have no onset, and so no response.")
    first = np.nanmin(onsets, initial=last)
    # Events that end in the last third look like volumes only if they are whole numbers.
    ends_early = last < seconds - _USUAL_REST and last < (0.7 if np.nansum(onsets % 1) else 0.85) * seconds
    unit = unit if ends_early else None
    if len(onsets) - untimed > 2 and (unit or 2 * (last - first) < seconds - _USUAL_REST):
        remarks.warn(
            f"The events of {table.path} cover only {first:g} to {last:g} s of a run of {seconds:g} s. "
            + _remedy(unit, units)
        )


def _remedy(unit: str | None, units: dict[str, float]) -> str:
    if unit:
        return f"The onsets are probably in {unit}: multiply them, and the durations, by {units[unit]:g}."
    return (
        "Onsets count in seconds, not volumes, from the start of the run. Check that the file belongs to "
        "this run, that neither was cut short, and that RepetitionTime is right."
    )


def companions(conditions: Labels, labels: Labels, onsets: Array) -> list[str]:
    """The conditions that go with most trials of the classes, as responses, cues and feedback do."""
    order = np.argsort(onsets, kind="stable")
    conditions, in_class = conditions[order], is_class(labels[order])
    found, joined = [], np.zeros(len(order), dtype=bool)
    for name in np.unique(conditions):
        own = conditions == name
        trials = in_class & ~own
        beside = max((trials & np.roll(own, step) for step in (1, -1)), key=np.count_nonzero)
        needed = trials.sum() if in_class[own].any() else min(trials.sum(), own.sum())
        if beside.sum() >= max(0.8 * needed, 3) and len(set(conditions[trials])) > 1:
            found.append(name)
            joined |= beside
    return found if 2 * joined.sum() > np.count_nonzero(in_class & ~np.isin(conditions, found)) else []

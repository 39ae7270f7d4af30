"""The shared task's volumes, named by the instant of the stimulus at which they were taken."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ocl_cli.bids.metadata.timing import Timing
from ocl_cli.bids.query.scans import Scan
from ocl_cli.participant import Array

_MILLISECONDS_PER_PART = 10**8
_MOST_SESSIONS = 1000


def part_numbers(scans: Sequence[Scan]) -> list[int]:
    """Which part of the stimulus each run shows: by run number, and by order where sessions repeat one."""
    seen: Counter[int] = Counter()
    parts = []
    for scan in scans:
        label = scan.entities.get("run", "1")
        run = int(label) if label.isdecimal() else 1
        parts.append(run * _MOST_SESSIONS + seen[run])
        seen[run] += 1
    return parts


def at_moments(
    values: Array, usable: Array, timing: Timing, part: int, step: float | None
) -> tuple[Array, Array]:
    """A run's usable volumes and their moments; with a step, interpolated between usable neighbours."""
    if step is None:
        seconds = timing.step * np.flatnonzero(usable)
        values = values if usable.all() else values[usable]
    else:
        seconds = np.arange(0, timing.times[-1] + step / 2, step)
        position = np.round((seconds - timing.start) / timing.step, 6)
        before, after = np.floor(position).astype(int), np.ceil(position).astype(int)
        covered = np.isin(before, np.flatnonzero(usable)) & np.isin(after, np.flatnonzero(usable))
        seconds, share = seconds[covered], (position - before)[covered, None].astype(np.float32)
        values = (1 - share) * values[before[covered]] + share * values[after[covered]]
    return values, part * _MILLISECONDS_PER_PART + np.rint(1000 * seconds).astype(np.int64)

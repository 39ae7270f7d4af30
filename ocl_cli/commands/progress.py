"""Show how far a job is and how long it has to go: as bars on a terminal, and else as lines for a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from ocl_cli.commands.terminal import duration, printable
from ocl_cli.progress import Progress

_SHORTEST_PAUSE, _LONGEST_PAUSE = 10.0, 600.0
"""Seconds between two lines about one step. Within these bounds, it is a tenth of the job's time so far."""


class Pace:
    """Estimates what is left of each step from its pace so far."""

    def __init__(self) -> None:
        self._starts: dict[str, tuple[float, int]] = {}
        self._counts: dict[str, tuple[int, int]] = {}

    def status(self, description: str, done: int, total: int) -> str:
        """The units that are done and, once some were timed, the units and the time that are left."""
        now, (done_before, total_before) = monotonic(), self._counts.get(description, (0, -1))
        if total != total_before or done < done_before or done_before >= total:
            self._starts[description] = now, done  # A resumed step did not spend time on its first units.
        self._counts[description] = done, total
        since, first = self._starts[description]
        if not first < done < total:
            return f"{done}/{total}"
        seconds = (now - since) / (done - first) * (total - done)
        return f"{done}/{total}, {total - done} left, about {duration(seconds)}"


class PlainLines:
    """Progress for log files: a line when a step first begins and ends, and ever fewer in between."""

    def __init__(self) -> None:
        self._pace, self._start = Pace(), monotonic()
        self._last: dict[tuple[str, bool], float] = {}

    def __call__(self, description: str, done: int, total: int) -> None:
        status = self._pace.status(description, done, total)
        now, stage = monotonic(), (description, done >= total)
        pause = min(max((now - self._start) / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if stage not in self._last or now - self._last[stage] >= pause:
            self._last[stage] = now
            print(printable(f"{description}: {status}"), file=sys.stderr, flush=True)


@contextmanager
def bars() -> Iterator[Progress]:
    """Progress for a terminal: a bar for each step that is under way."""
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(20),
        rich.TimeElapsedColumn(),
        rich.TextColumn("{task.fields[status]}"),
    )
    tasks: dict[str, rich.TaskID] = {}
    pace = Pace()
    with rich.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as shown:

        def show(description: str, done: int, total: int) -> None:
            status = pace.status(description, done, total)
            if description not in tasks:
                tasks[description] = shown.add_task(printable(description), status=status)
            # Steps nest, so when one advances, those that began after it are over.
            for inner in list(tasks)[list(tasks).index(description) + 1 :]:
                shown.remove_task(tasks.pop(inner))
            shown.update(tasks[description], completed=done, total=total, status=status)
            if done >= total:
                shown.remove_task(tasks.pop(description))

        yield show

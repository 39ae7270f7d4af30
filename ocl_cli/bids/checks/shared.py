"""Participants who did not have the same shared stimulus."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from ocl_cli.bids.metadata.events import read_events
from ocl_cli.bids.metadata.labels import Vocabulary
from ocl_cli.bids.metadata.tables import is_missing
from ocl_cli.bids.query.layout import Dataset
from ocl_cli.bids.query.scans import Scan
from ocl_cli.errors import DataError, OclError
from ocl_cli.findings import Remarks, listed

Stimuli = tuple[tuple[float, str], ...]
"""Onsets and what was shown at each, in order of time."""

_TOLERANCE = 2.0
"""Seconds by which the onsets of one stimulus may differ."""


def read_stimuli(dataset: Dataset, scan: Scan, label_column: str, vocabulary: Vocabulary) -> Stimuli:
    """The events of a run of the shared task, which needs none. Instants among longer ones are responses."""
    with suppress(OclError):
        if path := dataset.events(scan):
            table, onsets, durations = read_events(path, label_column)
            column = next((name for name in (label_column, "trial_type") if name in table), None)
            names = vocabulary.conditions(table.texts(column) if column else [""] * len(table))
            files = table.texts("stim_file") if "stim_file" in table else [""] * len(table)
            shown = (
                ~vocabulary.ignored(names) & (onsets == onsets) & ((durations > 0) | (not durations.any()))
            )
            rows = zip(onsets.tolist(), names, files, shown, strict=True)
            return tuple(
                sorted(
                    (onset, f"{name} {file * (not is_missing(file))}")
                    for onset, name, file, keep in rows
                    if keep
                )
            )
    return ()


def check_order(stimuli: Mapping[str, Stimuli], task: str, remarks: Remarks) -> None:
    """Name the participants whose events in one run differ from the commonest ones in order or time."""
    orders = {name: tuple(shown for _, shown in events) for name, events in stimuli.items() if events}
    if not orders:
        return
    [(order, _)] = Counter(orders.values()).most_common(1)
    alike = sorted((name for name in orders if orders[name] == order), key=lambda name: stimuli[name][-1])
    usual = alike[(len(alike) - 1) // 2]
    if others := [f"sub-{name}" for name in orders if _share_missed(stimuli[usual], stimuli[name]) > 0.1]:
        remarks.warn(
            f"The events of --shared-task {task} have another order or timing in {listed(others)} than in "
            f"sub-{usual}. Its volumes are paired by time, so it aligns them wrongly. Choose a task that was "
            "the same for everybody or, if those events are responses, name them in --ignore-conditions."
        )


def check_labels(labels: Mapping[str, set[str]], task: str) -> None:
    """Refuse a shared task of estimates whose labels do not match. For BOLD the sets are empty."""
    counts = Counter(label for own in labels.values() for label in own)
    for name, own in labels.items() if counts and len(labels) > 1 else ():
        if not own:
            raise DataError(
                f"--shared-task {task} is BOLD for sub-{name}, but response estimates for others. "
                "Give everybody the same kind."
            )
        if sum(counts[label] > 1 for label in own) < 2:
            raise DataError(
                f"The estimates of --shared-task {task} are matched by label, but of those of sub-{name} "
                f"({listed(sorted(own), 5)}) the others have fewer than two. See --condition-map."
            )


def _share_missed(usual: Stimuli, own: Stimuli) -> float:
    times: dict[str, list[float]] = {}
    for onset, shown in own:
        times.setdefault(shown, []).append(onset)
    # Events after the end of a run that stopped early are not missed, nor are names that only one has.
    expected = [
        (onset, times[shown]) for onset, shown in usual if shown in times and onset <= own[-1][0] + _TOLERANCE
    ]
    missed = [all(abs(onset - other) > _TOLERANCE for other in others) for onset, others in expected]
    return sum(missed) / len(missed) if missed else 0

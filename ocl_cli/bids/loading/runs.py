"""Everything about one input file that is known before its voxels are read."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ocl_cli.bids.metadata.confounds import Confounds, read_confounds
from ocl_cli.bids.metadata.events import Estimates, Events, read_estimates, read_events
from ocl_cli.bids.metadata.labels import Vocabulary
from ocl_cli.bids.metadata.timing import Timing, read_timing
from ocl_cli.bids.query.layout import Dataset
from ocl_cli.bids.query.scans import Scan
from ocl_cli.errors import DataError, MissingInputError, OclError
from ocl_cli.findings import Problems, Remarks
from ocl_cli.imaging.images import Series
from ocl_cli.participant import UNKNOWN, Array, Labels, unknown_labels
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.signal.cleaning import Cleaner, make_cleaner
from ocl_cli.signal.responses import assign_volumes, event_responses, observed_events

Columns = dict[str, Array | list[str]]


@dataclass(frozen=True, eq=False)
class Signal:
    """A BOLD run's timing and nuisance model."""

    timing: Timing
    confounds: Confounds
    high_pass: float | None

    def cleaner(self, acquired: Array | bool = True) -> Cleaner:
        """The run's cleaner. If the regressors would take everything, no volume is usable."""
        regressors, usable = self.confounds.regressors, self.confounds.usable & acquired
        cleaner = make_cleaner(regressors, usable, self.timing.step, self.high_pass)
        return cleaner if cleaner.leaves_signal else Cleaner(cleaner.basis[:, :0], np.zeros_like(usable))


@dataclass(frozen=True, eq=False)
class Run:
    """One file's samples, as far as headers and tables describe them."""

    scan: Scan
    series: Series
    labels: Labels
    usable: Array
    events: Array
    """Each sample's event within the file, or -1."""
    columns: Columns
    """Timing and copied columns, for the predictions."""
    tables: tuple[Path, ...] = ()
    signal: Signal | None = None
    """None for response estimates."""
    responses: Array | None = None
    """(volumes, samples), where the samples are events."""
    parts: list[str] | None = None
    """Each sample's run, in a file that holds several."""
    conditions: frozenset[str] = field(default_factory=frozenset)
    """All that the table names, classes or not."""

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class RunReader:
    """Reads the tables and sidecars of one participant's files."""

    dataset: Dataset
    inputs: InputSettings
    vocabulary: Vocabulary
    remarks: Remarks

    def read(self, scan: Scan, series: Series, with_events: bool = True) -> Run:
        """Describe a file. Without events, its samples are unlabelled volumes."""
        if not scan.is_bold:
            return self._estimates(scan, series)
        if series.volumes < 2:
            raise DataError(f"{scan.file.path} has a single volume, so it is no BOLD series.")
        timing, problems = read_timing(self.dataset, scan, series, self.remarks), Problems()
        events, events_path = None, None
        with problems.gather():
            confounds, confounds_path = self._confounds(scan, series.volumes)
        with problems.gather():
            if with_events and (events_path := self._events_path(scan)):
                events = read_events(events_path, timing.end, self.inputs.label_column, self.remarks)
        problems.raise_any()
        signal = Signal(timing, confounds, self.inputs.high_pass)
        run = Run(
            scan,
            series,
            labels=unknown_labels(series.volumes),
            usable=signal.cleaner().usable,
            events=np.full(series.volumes, -1),
            columns={"onset": timing.times, "duration": np.full(series.volumes, timing.step)},
            tables=tuple(path for path in (events_path, confounds_path) if path),
            signal=signal,
        )
        if events is not None and events.cells:
            return self._with_events(run, events, timing)
        if with_events and self.inputs.samples == "events":
            self.remarks.warn(f"{scan.file.path} has no events, so each of its volumes is taken as one.")
            return replace(run, responses=np.eye(series.volumes))
        return run

    def _with_events(self, run: Run, events: Events, timing: Timing) -> Run:
        conditions = self.vocabulary.conditions(events.cells)
        labels = self.vocabulary.labels(conditions)
        onsets = events.onsets + self.inputs.onset_shift
        responses = event_responses(timing.times, timing.step, onsets, events.durations, self.inputs.hrf)
        run = replace(run, conditions=frozenset(conditions) - {UNKNOWN})
        if self.inputs.samples == "events":
            usable = observed_events(responses, run.usable)
            self._count_missed(run, len(labels), usable.sum())
            columns: Columns = {"onset": events.onsets, "duration": events.durations, **events.copied}
            numbers = np.arange(len(labels))
            return replace(
                run, labels=labels, usable=usable, events=numbers, columns=columns, responses=responses
            )
        ignored = np.array([self.vocabulary.is_ignored(name) for name in conditions])
        numbers = assign_volumes(responses * ~ignored, timing.times, onsets, events.durations)
        self._count_missed(run, (~ignored).sum(), len(np.unique(numbers[numbers >= 0])))
        between = np.array([self.vocabulary.rest if run.conditions else UNKNOWN], dtype=object)
        labels = np.concatenate([labels, between])[numbers]
        if self.inputs.rest_as_class:  # as a class, each stretch of rest is an event that can be permuted
            numbers = np.where(numbers < 0, len(onsets) + np.cumsum(numbers >= 0), numbers)
        return replace(run, labels=labels, events=numbers)

    def _count_missed(self, run: Run, events: int, reached: int) -> None:
        if reached < events:
            message = f"{events - reached} of the {events} events of {run.scan.file.path.name} got no volume."
            (self.remarks.note if reached else self.remarks.warn)(message)

    def _estimates(self, scan: Scan, series: Series) -> Run:
        path = self.dataset.nearest_table(scan.root, scan.folder, scan.file.entities, scan.file.suffix)
        if path is None:
            self.remarks.warn(f"{scan.file.path} has no .tsv of the same name, so its labels are unknown.")
            table = Estimates([UNKNOWN] * series.volumes, None, {})
        else:
            table = read_estimates(path, series.volumes, self.inputs.label_column, self.remarks)
        conditions = self.vocabulary.conditions(table.cells)
        return Run(
            scan,
            series,
            labels=self.vocabulary.labels(conditions),
            usable=np.ones(series.volumes, dtype=bool),
            events=np.arange(series.volumes),
            columns={**table.copied},
            tables=(path,) if path else (),
            parts=table.runs,
            conditions=frozenset(conditions) - {UNKNOWN},
        )

    def _events_path(self, scan: Scan) -> Path | None:
        for root in dict.fromkeys([self.dataset.raw, scan.root]):
            if path := self.dataset.nearest_table(root, scan.folder, scan.entities, "events"):
                return path
        raw = self.dataset.raw
        hint = (
            "If the raw data set is elsewhere, give --raw DIR." if raw == scan.root else f"Looked in {raw}."
        )
        self.remarks.warn(
            f"No events file applies to {scan.file.path.name}, so its labels are unknown. {hint}",
            topic=f"events of {scan.file.path.parent}",
        )
        return None

    def _confounds(self, scan: Scan, volumes: int) -> tuple[Confounds, Path | None]:
        inputs, path = self.inputs, self._confounds_path(scan)
        censors = inputs.censor_fd or inputs.censor_dvars
        if path is None and (censors or inputs.confounds not in ((), ("none",))):
            raise MissingInputError(
                f"{scan.file.path} has no *_desc-confounds_timeseries.tsv beside it, which --confounds and "
                "censoring need. Add the table, or use --confounds none."
            )
        if path is None and not inputs.confounds:
            self.remarks.note(
                f"{scan.file.path.name} has no confounds table: only its trend is removed.", topic="confounds"
            )
        try:
            if path is not None:
                return read_confounds(path, volumes, inputs), path
        except OclError as error:
            if censors or inputs.confounds != ("none",):
                raise
            self.remarks.warn(
                f"Non-steady-state volumes are unknown, as the confounds are unreadable: {error}"
            )
        return Confounds(np.empty((volumes, 0)), np.arange(volumes) >= inputs.dummy_scans), None

    def _confounds_path(self, scan: Scan) -> Path | None:
        entities = scan.entities | {"desc": "confounds"}
        files = [
            file
            for suffix in ("regressors", "timeseries")
            for file in self.dataset.inherited(scan.root, scan.folder, entities, suffix, (".tsv",))
            if "desc" in file.entities
        ]
        return files[-1].path if files else None

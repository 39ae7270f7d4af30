"""One participant as headers, masks and tables describe it, before any voxel is read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ocl_cli.bids.loading.recording import Summary
from ocl_cli.bids.loading.regions import Region, find_region
from ocl_cli.bids.loading.runs import Run, RunReader
from ocl_cli.bids.metadata.calibration import Answer, answered_labels, calibration_runs
from ocl_cli.bids.metadata.labels import Vocabulary
from ocl_cli.bids.query.names import natural, run_label
from ocl_cli.bids.query.scans import Scan
from ocl_cli.bids.query.selection import Selection
from ocl_cli.errors import DataError
from ocl_cli.findings import Problems, Remarks
from ocl_cli.imaging.images import Series, open_series
from ocl_cli.limits import check_classes, check_size
from ocl_cli.participant import UNKNOWN, Array, Labels, is_class
from ocl_cli.settings.inputs import InputSettings


@dataclass(frozen=True, eq=False)
class Plan:
    """What will be read for one participant."""

    name: str
    site: str | None
    region: Region
    runs: tuple[Run, ...]
    """The files that give samples."""
    shared: tuple[Run, ...]
    run_numbers: Array
    """(T,) each sample's run."""
    calibration: Array
    known: Labels

    @property
    def kind(self) -> Literal["volumes", "events", "estimates"]:
        first = self.runs[0]
        return "estimates" if first.signal is None else "volumes" if first.responses is None else "events"

    @property
    def labels(self) -> Labels:
        return np.concatenate([run.labels for run in self.runs])

    def summary(self) -> Summary:
        """The counts that a dry run shows."""
        labels, usable = self.labels, np.concatenate([run.usable for run in self.runs])
        return Summary(
            name=self.name,
            kind=self.kind,
            runs=len(np.unique(self.run_numbers)),
            volumes=sum(run.series.volumes for run in self.runs),
            samples=len(labels),
            voxels=len(self.region.voxels),
            classes=dict(sorted(Counter(labels[is_class(labels) & usable]).items())),
            space=self.region.space,
            shared_volumes=sum(run.series.volumes for run in self.shared),
            calibration_samples=int(np.count_nonzero(is_class(self.known) & usable)),
            site=self.site,
        )


def make_plan(
    selection: Selection, site: str | None, inputs: InputSettings, answers: Sequence[Answer], remarks: Remarks
) -> Plan:
    """Read and check everything but the voxels, raising all problems together."""
    name, problems = selection.name, Problems()
    reader = RunReader(selection.dataset, inputs, Vocabulary(inputs, site), remarks)
    scans = (*selection.main, *selection.calibration)
    series: dict[Scan, Series] = {}
    for scan in dict.fromkeys((*scans, *selection.shared)):
        with problems.gather():
            series[scan] = open_series(scan.files)
    volumes = sum(one.volumes for one in series.values())
    is_film = (
        selection.main[0].task == (inputs.shared_task or "").removeprefix("task-") and inputs.shared_task
    )
    if is_film:
        reader = replace(reader, inputs=replace(inputs, samples="volumes"))
    if reader.inputs.samples == "volumes":
        check_size(name, sum(series[scan].volumes for scan in scans if scan in series), 0)
    runs = _read_runs(reader, scans, series, problems, unlabelled=selection.main if is_film else ())
    shared = _read_runs(reader, selection.shared, series, problems, unlabelled=selection.shared)
    if selection.main[0] in series:
        with problems.gather():
            region = find_region(selection, series, site, inputs, remarks)
            check_size(name, sum(map(len, runs)), len(region.voxels), volumes)
    problems.raise_any()
    runs = _without_untimed(runs)
    _check_usable(name, runs, remarks)
    numbers, calibration = _number_runs(selection, runs, inputs, remarks)
    answered = answered_labels(answers, name, runs, reader.vocabulary)
    labels = np.concatenate([run.labels for run in runs])
    check_classes(len(set(labels[is_class(labels)])))
    known = np.where(calibration & (answered == UNKNOWN), labels, answered)
    return Plan(name, site, region, runs, shared, numbers, calibration | (answered != UNKNOWN), known)


def _read_runs(
    reader: RunReader,
    scans: Sequence[Scan],
    series: dict[Scan, Series],
    problems: Problems,
    unlabelled: Sequence[Scan],
) -> tuple[Run, ...]:
    runs = []
    for scan in scans:
        with problems.gather():
            if scan in series:
                runs.append(reader.read(scan, series[scan], with_events=scan not in unlabelled))
    return tuple(runs)


def _without_untimed(runs: tuple[Run, ...]) -> tuple[Run, ...]:
    """Single volumes that stand in for events would outnumber the real ones in every statistic."""
    untimed = [run for run in runs if run.responses is not None and (run.events < 0).all()]
    if len(untimed) == len(runs):
        return runs
    return tuple(replace(run, usable=np.zeros_like(run.usable)) if run in untimed else run for run in runs)


def _check_usable(name: str, runs: Sequence[Run], remarks: Remarks) -> None:
    cause = (
        "censoring and the confounds leave too few volumes, or no event reaches one. "
        "See --confounds, --high-pass, --censor-fd and --onset-shift."
    )
    if not any(run.usable.any() for run in runs):
        raise DataError(f"sub-{name} has no usable sample in {runs[0].scan.file.path.parent}: {cause}")
    for run in runs:
        if not run.usable.any() and (run.responses is None or (run.events >= 0).any()):
            remarks.warn(f"{run.scan.file.path} has no usable sample: {cause}")
        elif run.signal and (left_out := np.count_nonzero(~run.signal.confounds.usable)):
            remarks.note(
                f"{left_out} of the {run.series.volumes} volumes of {run.scan.file.path.name} "
                "are non-steady-state or censored."
            )


def _number_runs(
    selection: Selection, runs: Sequence[Run], inputs: InputSettings, remarks: Remarks
) -> tuple[Array, Array]:
    """Each sample's run, counted from 0, and whether that run calibrates."""
    numbers: list[int] = []
    entities: list[dict[str, str]] = []
    localisers: list[int] = []
    for run in runs:
        parts = [run_label(part) for part in run.parts or [""] * len(run)]
        number_of = {part: len(entities) + rank for rank, part in enumerate(sorted(set(parts), key=natural))}
        numbers += [number_of[part] for part in parts]
        own = run.scan.entities | {"sub": selection.name}
        entities += [own | {"run": part} if part else own for part in number_of]
        if run.scan in selection.calibration:
            localisers += number_of.values()
    main = {number: found for number, found in enumerate(entities) if number not in localisers}
    chosen = calibration_runs(inputs.calibration_run, main, remarks)
    return np.array(numbers), np.isin(numbers, chosen + localisers)

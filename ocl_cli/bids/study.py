"""A study: the selected participants of one or more data sets, each read on demand and on its own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ocl_cli.bids.loading import reading as loading
from ocl_cli.bids.loading.cache import FORMAT_VERSION, content_digest, digest
from ocl_cli.bids.loading.consistency import Outline, check_together, outline
from ocl_cli.bids.loading.plan import Plan, make_plan
from ocl_cli.bids.loading.recording import Recording, Summary
from ocl_cli.bids.metadata.calibration import Answer, read_answers
from ocl_cli.bids.query.layout import Dataset
from ocl_cli.bids.query.names import natural
from ocl_cli.bids.query.selection import Selection, select
from ocl_cli.bids.query.sites import SiteColumn, find_datasets
from ocl_cli.errors import NoMatchError, UsageError
from ocl_cli.findings import Problems, Remarks, listed
from ocl_cli.settings.inputs import InputSettings

_LOCATIONS = ("raw", "derivatives", "dataset", "mask", "bids_filter_file", "calibration_labels")
"""Settings that say where files are. What the files hold enters a fingerprint, but not where they lie."""


def open_study(
    bids_dir: Path,
    inputs: InputSettings,
    participants: Sequence[str] | None = None,
    work_dir: Path | None = None,
) -> "Study":
    """Find the images of these participants, or of all. No image is opened, and no other folder listed."""
    wanted = (
        tuple(dict.fromkeys(name.removeprefix("sub-") for name in participants)) if participants else None
    )
    return Study(Path(bids_dir), inputs, wanted, work_dir and Path(work_dir).absolute())


@dataclass(eq=False)
class Study:
    """Made by `open_study`."""

    bids_dir: Path
    inputs: InputSettings
    wanted: tuple[str, ...] | None
    work_dir: Path | None
    remarks: Remarks = field(default_factory=Remarks, repr=False)

    def __post_init__(self) -> None:
        self._datasets = find_datasets(self.bids_dir, self.inputs)
        self._selections = _select(self._datasets, self.wanted, self.inputs, self.remarks)
        self._site_columns: dict[Dataset, SiteColumn] = {}
        self._outlines: dict[str, Outline] = {}

    @property
    def names(self) -> tuple[str, ...]:
        """The participants, without `sub-`."""
        return tuple(self._selections)

    @property
    def raw(self) -> Path:
        """The main data set's raw half, or its derivatives where it has none."""
        return self._datasets[0].raw

    @property
    def derivatives(self) -> Path:
        """The folder that holds the first participant's images."""
        return self._selections[self.names[0]].main[0].root

    @property
    def tasks(self) -> list[str]:
        """The tasks that give the samples."""
        return sorted({scan.task for found in self._selections.values() for scan in found.main})

    @cached_property
    def links(self) -> dict[str, Path]:
        """Every folder that is read from, by the name that BIDS URIs give it."""
        links: dict[str, Path] = {}
        for found in self._selections.values():
            roots = [("preproc", scan.root) for scan in (*found.main, *found.calibration, *found.shared)]
            for role, root in [*roots, ("raw", found.dataset.raw)]:
                name = found.dataset.prefix + role
                if root not in links.values():
                    links[f"{name}{len(links)}" if name in links else name] = root
        return links

    def images(self, name: str) -> tuple[Path, ...]:
        """All images that are read for a participant."""
        found = self._selection(name)
        scans = dict.fromkeys((*found.main, *found.calibration, *found.shared))
        return tuple(file.path for scan in scans for file in scan.files)

    def check(self) -> None:
        """Raise, as one error, every problem that headers, masks and tables show."""
        problems = Problems()
        for name in self.names:
            with problems.gather():
                self._outline(name)
        if len(self._outlines) == len(self.names):
            with problems.gather():
                outlines = [self._outlines[name] for name in self.names]
                check_together(outlines, self.inputs, self._answers, self.wanted is None, self.remarks)
        problems.raise_any()

    def describe(self, name: str) -> Summary:
        """A participant's counts, from headers, masks and tables."""
        return self._outline(name).summary

    def fingerprint(self, name: str) -> str:
        """A hash that changes with a participant's input or the settings, but not when the data are moved."""
        plan = self._plan(name)
        settings = {key: value for key, value in self.inputs.to_dict().items() if key not in _LOCATIONS}
        defaults = InputSettings().to_dict()
        chosen = {key: value for key, value in settings.items() if value != defaults[key]}
        runs = (*plan.runs, *plan.shared)
        paths = [*self.images(name), *(path for run in runs for path in run.tables)]
        files = [(path.name, content_digest(path)) for path in paths]
        timing = [(run.signal.timing.start, run.signal.timing.step) for run in runs if run.signal]
        regressors = [run.signal.confounds.regressors.shape for run in runs if run.signal]
        place = (plan.site, plan.region.space, plan.region.grid.name)
        return digest(
            FORMAT_VERSION, chosen, files, timing, regressors, place, plan.region.voxels, plan.known
        )

    def load(self, name: str, noise_seed: int | None = None) -> Recording:
        """Read a participant. With a seed, all its volumes are replaced by noise before any cleaning."""
        return loading.load(self._plan(name), self.inputs, self.work_dir, noise_seed, self.remarks)

    def with_settings(self, **changes: Any) -> "Study":
        """The same study under other input settings."""
        return replace(self, inputs=replace(self.inputs, **changes))

    @cached_property
    def _answers(self) -> list[Answer]:
        return read_answers(self.inputs.calibration_labels)

    def _selection(self, name: str) -> Selection:
        if name not in self._selections:
            raise NoMatchError(f"sub-{name} is not among the selected participants: {listed(self.names)}.")
        return self._selections[name]

    def _plan(self, name: str) -> Plan:
        found = self._selection(name)
        if found.dataset not in self._site_columns:
            self._site_columns[found.dataset] = SiteColumn(found.dataset, self.inputs.site_column)
        site = self._site_columns[found.dataset].site(found.label)
        return make_plan(found, site, self.inputs, self._answers, self.remarks)

    def _outline(self, name: str) -> Outline:
        if name not in self._outlines:
            self._outlines[name] = outline(self._plan(name))
        return self._outlines[name]


def _select(
    datasets: Sequence[Dataset], wanted: Sequence[str] | None, inputs: InputSettings, remarks: Remarks
) -> dict[str, Selection]:
    selections: list[Selection] = []
    present: list[str] = []
    for dataset in datasets:
        labels = dataset.labels() if wanted is None else _labels_in(dataset, wanted)
        present += [dataset.prefix + label for label in labels]
        selections += select(dataset, labels, inputs, remarks) if labels else []
    names = Counter(found.name for found in selections)
    if twice := [name for name, count in names.items() if count > 1]:
        raise UsageError(f"Two data sets both give sub-{twice[0]}. Choose other names in --dataset SITE=DIR.")
    if absent := [name for name in wanted or () if name not in present]:
        everybody = listed(dataset.prefix + label for dataset in datasets for label in dataset.labels())
        raise NoMatchError(
            f"There is no participant {listed(absent)} in {datasets[0].raw}. It has: {everybody}."
        )
    if unmatched := [name for name in present if name not in names]:
        message = f"No preprocessed image of participant {listed(unmatched)} matches the selection"
        if wanted is not None:
            raise NoMatchError(f"{message}. Check --task, --space and --session-label.")
        remarks.warn(f"{message}; they are left out.")
    return {found.name: found for found in selections}


def _labels_in(dataset: Dataset, names: Sequence[str]) -> list[str]:
    labels = [name.removeprefix(dataset.prefix) for name in names if name.startswith(dataset.prefix)]
    return [label for label in sorted(labels, key=natural) if dataset.has(label)]

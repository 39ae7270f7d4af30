"""A run's image, and which of several versions of it is read."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from ocl_cli.bids.query.names import GRID, VERSIONS, BidsFile, natural, spell, unpadded
from ocl_cli.errors import UsageError
from ocl_cli.findings import Remarks, listed
from ocl_cli.imaging.images import ImageSeries, concatenated, open_series, open_surfaces

BOLD_FORMATS = {".nii.gz": "NIfTI", ".nii": "NIfTI", ".dtseries.nii": "CIFTI", ".func.gii": "GIFTI"}
FORMATS = BOLD_FORMATS | {".dscalar.nii": "CIFTI", ".shape.gii": "GIFTI", ".gii": "GIFTI"}
_NATIVE = ("native", "t1w", "t2w", "anat", "fsnative", "individual", "func", "boldref", "scanner")
_OF_RAW_RUNS = {"ses", "task", "acq", "ce", "dir", "run", "chunk"}


@dataclass(frozen=True)
class Scan:
    """One run's image, or its files for two hemispheres or several conditions."""

    root: Path
    files: tuple[BidsFile, ...]

    @property
    def file(self) -> BidsFile:
        return self.files[0]

    @property
    def entities(self) -> dict[str, str]:
        return {key: value for key, value in self.file.entities.items() if key != "hemi"}

    @property
    def folder(self) -> Path:
        """Where it is, relative to the root."""
        return self.file.path.parent.relative_to(self.root)

    @property
    def task(self) -> str:
        return self.file.entities.get("task", "")

    @property
    def space(self) -> str:
        return self.file.entities.get("space", "native")

    @property
    def is_native(self) -> bool:
        return is_native(self.space)

    @property
    def is_bold(self) -> bool:
        return self.file.suffix == "bold"

    @property
    def format(self) -> str:
        return FORMATS[self.file.extension]

    @property
    def by_condition(self) -> dict[str | None, list[BidsFile]]:
        """Its files by the condition that their names give."""
        return {name: list(files) for name, files in groupby(self.files, lambda file: file.condition)}

    def open(self) -> ImageSeries:
        """Read the headers."""
        parts = [
            open_surfaces({one.entities.get("hemi"): one.path for one in files})
            if self.format == "GIFTI"
            else open_series(files[0].path)
            for files in self.by_condition.values()
        ]
        return concatenated(parts) if self.file.condition else parts[0]

    def choice(self, keys: Sequence[str] = VERSIONS) -> str:
        """The value of `--space` that selects it."""
        return ":".join(
            [self.space, *(f"{key}-{self.entities[key]}" for key in keys if key in self.entities)]
        )


def is_native(space: str) -> bool:
    """Whether a space is each participant's own."""
    return space.casefold() in _NATIVE


def prefer(scans: list[Scan], wanted: Callable[[Scan], bool]) -> list[Scan]:
    """The wanted ones if there are any, else all."""
    return [scan for scan in scans if wanted(scan)] or scans


def one_version(scans: list[Scan], remarks: Remarks) -> tuple[Scan, ...]:
    """One participant's acquisitions, each once and in order."""
    if len(roots := sorted({scan.root for scan in scans})) > 1:
        raise UsageError(
            f"Several pipelines have matching images: {listed(roots)}. Choose one with --derivatives."
        )
    versions = defaultdict(list)
    for scan in scans:
        versions[frozenset(scan.file.acquisition.items())].append(scan)
    joined = [_join(group) for group in versions.values()]
    chosen = [scan for scan in joined if not _is_made_from(scan, joined)]
    if left_out := [scan.file.path.name for scan in joined if scan not in chosen]:
        remarks.note(f"Left out {listed(left_out, 5)}: made from the runs beside it.")
    if len({(scan.choice((*GRID, "desc")), scan.format) for scan in chosen}) > 1:
        raise _ambiguous(chosen)
    return tuple(sorted(chosen, key=_order))


def _is_made_from(scan: Scan, scans: Sequence[Scan]) -> bool:
    """Whether a file adds a pipeline's own entity to a run's name, or is several runs joined end to end."""
    own, parts = scan.file.acquisition.items(), []
    for other in scans:
        theirs = other.file.acquisition.items()
        if theirs < own and not dict(own - theirs).keys() & _OF_RAW_RUNS:
            return True
        if own < theirs and dict(theirs - own).keys() <= {"run", "dir", "acq"}:
            parts.append(other)
    is_xcpd = scan.entities.get("desc", "").startswith(("denoised", "interpolated"))
    if is_xcpd and any("run" in part.entities.keys() - scan.entities for part in parts):
        return True
    return len(parts) > 1 and scan.open().volumes == sum(part.open().volumes for part in parts)


def _join(group: list[Scan]) -> Scan:
    group = prefer(group, lambda scan: "echo" not in scan.entities)
    group = prefer(group, lambda scan: scan.entities.get("part", "mag") == "mag")
    packed = {scan.file.condition for scan in group if scan.file.extension != ".nii"}
    # An unpacked copy may lie beside the original.
    group = [scan for scan in group if scan.file.extension != ".nii" or scan.file.condition not in packed]
    group = prefer(group, lambda scan: not scan.entities.keys() & {"atlas", "seg", "label", "roi", "stat"})
    if len({(scan.choice(), scan.format) for scan in group}) > 1:
        raise _ambiguous(group)
    files = [scan.file for scan in group]
    files.sort(key=lambda file: (natural(file.condition or ""), file.entities.get("hemi", "")))
    joined = replace(group[0], files=tuple(files))
    for files in joined.by_condition.values():
        is_pair = joined.format == "GIFTI" and [file.entities.get("hemi") for file in files] == ["L", "R"]
        if len(files) > 1 and not is_pair:
            raise UsageError(
                f"One run is there several times: {listed(file.path for file in files)}. "
                "Move the copies out of the participant's folder."
            )
    return joined


def _ambiguous(scans: Sequence[Scan]) -> UsageError:
    choices = listed(sorted(f"{scan.choice()} ({scan.format})" for scan in scans))
    return UsageError(
        f"{scans[0].root} has several versions of the images: {choices}. "
        "Choose one with --space NAME:key-value or --bids-filter-file."
    )


def _order(scan: Scan) -> list[list[tuple[int, str]]]:
    return [natural(unpadded(scan.entities.get(key, ""))) for key in ("task", "ses", "run")] + [
        natural(spell(scan.entities))
    ]

"""A run's image, and which of several versions of it is read."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ocl_cli.bids.query.names import BidsFile, natural, spell, unpadded
from ocl_cli.errors import UsageError
from ocl_cli.findings import listed

FORMATS = {".nii.gz": "NIfTI", ".nii": "NIfTI", ".dtseries.nii": "CIFTI", ".func.gii": "GIFTI"}
_NATIVE = ("native", "t1w", "t2w", "anat", "fsnative", "individual", "func", "boldref", "scanner")
GRID = ("cohort", "res", "den")
_VERSIONS = (*GRID, "desc", "rec", "echo", "part")
"""Files that differ in these alone are versions of one acquisition, and must never be pooled as runs."""


@dataclass(frozen=True)
class Scan:
    """One run's image, or its two hemispheres."""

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
        return self.space.casefold() in _NATIVE

    @property
    def is_bold(self) -> bool:
        return self.file.suffix == "bold"

    @property
    def format(self) -> str:
        return FORMATS[self.file.extension]

    def choice(self, keys: Sequence[str] = _VERSIONS) -> str:
        """The value of `--space` that selects it."""
        return ":".join(
            [self.space, *(f"{key}-{self.entities[key]}" for key in keys if key in self.entities)]
        )


def prefer(scans: list[Scan], wanted: Callable[[Scan], bool]) -> list[Scan]:
    """The wanted ones if there are any, else all."""
    return [scan for scan in scans if wanted(scan)] or scans


def one_version(scans: list[Scan]) -> tuple[Scan, ...]:
    """One participant's acquisitions, each once and in order."""
    if len(roots := sorted({scan.root for scan in scans})) > 1:
        raise UsageError(
            f"Several pipelines have matching images: {listed(roots)}. Choose one with --derivatives."
        )
    versions = defaultdict(list)
    for scan in scans:
        acquisition = {key: value for key, value in scan.entities.items() if key not in _VERSIONS}
        versions[spell(acquisition | {"run": unpadded(acquisition.get("run", ""))})].append(scan)
    chosen = [_join(group) for group in versions.values()]
    if len({(scan.choice((*GRID, "desc")), scan.format) for scan in chosen}) > 1:
        raise _ambiguous(chosen)
    return tuple(sorted(chosen, key=_order))


def _join(group: list[Scan]) -> Scan:
    group = prefer(group, lambda scan: "echo" not in scan.entities)
    group = prefer(group, lambda scan: scan.entities.get("part", "mag") == "mag")
    group = prefer(group, lambda scan: scan.file.extension != ".nii")  # an unpacked copy beside the original
    if len({(scan.choice(), scan.format) for scan in group}) > 1:
        raise _ambiguous(group)
    files = sorted((scan.file for scan in group), key=lambda file: file.entities.get("hemi", ""))
    if len(files) > 1 and (
        group[0].format != "GIFTI" or [file.entities.get("hemi") for file in files] != ["L", "R"]
    ):
        raise UsageError(
            f"One run is there several times: {listed(file.path for file in files)}. "
            "Move the copies out of the participant's folder."
        )
    return replace(group[0], files=tuple(files))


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

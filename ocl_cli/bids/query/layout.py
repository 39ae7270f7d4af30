"""A data set's files, and which of them belong to a run.

Folders are listed when they are first needed, so one participant costs the same in a study of any size.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ocl_cli.bids.metadata.text import read_text
from ocl_cli.bids.query.names import BidsFile, natural, parse_name
from ocl_cli.bids.query.scans import FORMATS, Scan
from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.findings import listed

_NIFTI = (".nii.gz", ".nii")
_NOT_FUNCTIONAL = ("anat", "dwi", "figures", "fmap", "log")


@dataclass(frozen=True)
class Dataset:
    """A raw data set and the folders that may hold its preprocessed images."""

    raw: Path
    """The derivatives themselves where there is no raw half."""
    derivatives: tuple[Path, ...]
    site: str | None = None
    prefix: str = ""
    """Put before participants' labels, to keep several data sets apart."""
    _listings: dict[Path, list[BidsFile]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def labels(self) -> list[str]:
        """All participants that have a folder among the derivatives."""
        names = {name for root in self.derivatives for name in names_in(root) if is_participant(root, name)}
        return sorted((name.removeprefix("sub-") for name in names), key=natural)

    def has(self, label: str) -> bool:
        """Whether a participant has a folder."""
        return any(is_participant(root, f"sub-{label}") for root in self.derivatives)

    def files(self, label: str) -> Iterator[tuple[Path, BidsFile]]:
        """A participant's derivatives, other than anatomical ones, each with the root that holds it."""
        for root in self.derivatives:
            for folder in _functional_folders(root / f"sub-{label}"):
                yield from ((root, one) for one in self.listing(folder) if one.entities.get("sub") == label)

    def listing(self, folder: Path) -> list[BidsFile]:
        """The BIDS files in one folder, links without content among them."""
        if folder not in self._listings:
            is_root = folder == self.raw or folder in self.derivatives
            names = sorted(name for name in names_in(folder) if not (is_root and name.startswith("sub-")))
            self._listings[folder] = [file for name in names if (file := parse_name(folder / name))]
        return self._listings[folder]

    def inherited(
        self, root: Path, scan: Scan, suffix: str, extensions: Sequence[str], **entities: str
    ) -> list[BidsFile]:
        """The files below `root` that apply to a scan, from the most general to the nearest."""
        found, entities = [], scan.file.entities | entities
        for level in [*reversed(scan.folder.parents), scan.folder]:
            files = [file for file in self.listing(root / level) if file.suffix == suffix]
            files = [file for file in files if file.extension in extensions and file.applies_to(entities)]
            found += sorted(files, key=lambda file: (len(file.entities), -extensions.index(file.extension)))
        return found

    def nearest_table(self, root: Path, scan: Scan, suffix: str) -> Path | None:
        """The one table that a scan inherits: tables are not merged."""
        found = self.inherited(root, scan, suffix, (".tsv", ".csv"))
        ranks = [(file.path.parent, len(file.entities), file.extension) for file in found]
        rivals = [file.path for file, rank in zip(found, ranks, strict=True) if rank == ranks[-1]]
        if len(rivals) > 1 and len({read_text(path) for path in rivals}) > 1:
            raise DataError(f"Different tables apply equally to one run: {listed(rivals)}. Keep one.")
        return rivals[-1] if rivals else None

    def events(self, scan: Scan) -> Path | None:
        """A run's events table: the raw set's, or else one among the derivatives."""
        return self.nearest_table(self.raw, scan, "events") or self.nearest_table(scan.root, scan, "events")

    def time_series(self, root: Path, scan: Scan, *suffixes: str, desc: str = "*") -> Path | None:
        """A run's table with a row for each volume. One whose name fits other runs too is not inherited."""
        others, entities = self._other_runs(root, scan), {"desc": desc}
        found = [
            file.path
            for suffix in suffixes
            for file in self.inherited(root, scan, suffix, (".tsv",), **entities)
            if desc in ("*", file.entities.get("desc")) and "sub" in file.entities
            if file.acquisition == scan.file.acquisition
            or (
                file.path.parent == root / scan.folder
                and not any(file.applies_to(other.entities | entities) for other in others)
            )
        ]
        return found[-1] if found else None

    def confounds(self, root: Path, scan: Scan) -> Path | None:
        """A run's confounds table, under its name from before fMRIPrep 20.2 or its present one."""
        return self.time_series(root, scan, "regressors", "timeseries", desc="confounds")

    def brain_mask(self, scan: Scan) -> Path | None:
        """A run's brain mask: its own or an inherited one in its space, but never another run's."""
        others = [other.acquisition for other in self._other_runs(scan.root, scan)]
        found = [
            file.path
            for file in self.inherited(scan.root, scan, "mask", _NIFTI, desc="brain")
            if "desc" in file.entities and file.entities.get("space", "native") == scan.space
            if file.acquisition not in others
        ]
        return found[-1] if found and scan.format == "NIfTI" else None

    def raw_image(self, scan: Scan) -> Path | None:
        """The image that a run was preprocessed from."""
        found = [
            file.path
            for file in self.inherited(self.raw, scan, "bold", _NIFTI)
            if file.acquisition == scan.file.acquisition and not file.entities.keys() & {"desc", "space"}
        ]
        return found[-1] if found else None

    def _other_runs(self, root: Path, scan: Scan) -> list[BidsFile]:
        files = [file for file in self.listing(root / scan.folder) if file.suffix == scan.file.suffix]
        return [one for one in files if one.extension in FORMATS and one.acquisition != scan.file.acquisition]


def names_in(folder: Path) -> list[str]:
    """A folder's entries; none if it is no folder."""
    try:
        return os.listdir(folder)  # noqa: PTH208 (a Path for each of many thousand names is slow)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise MissingInputError(f"The folder {folder} cannot be read: {error.strerror}.") from error


def is_participant(root: Path, name: str) -> bool:
    """Whether an entry of `root` is a participant's folder."""
    return name.startswith("sub-") and not _has_extension(name) and (root / name).is_dir()


def _has_extension(name: str) -> bool:
    """A label such as ses-1.5T has a dot, but no extension."""
    return "." in name and not name.rpartition(".")[2][:1].isdecimal()


def _functional_folders(folder: Path, depth: int = 2) -> Iterator[Path]:
    yield folder
    for name in sorted(names_in(folder)) if depth else ():
        if not _has_extension(name) and name not in _NOT_FUNCTIONAL:
            yield from _functional_folders(folder / name, depth - 1)

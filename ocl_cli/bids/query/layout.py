"""Where a data set's raw and derivative halves are, and which of their files describe an image.

Folders are listed when they are first needed, so one participant costs the same in a study of any size.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ocl_cli.bids.metadata.text import BIND_HINT, read_json, read_text
from ocl_cli.bids.query.names import BidsFile, natural, parse_name
from ocl_cli.errors import DataError, MissingInputError, NotBidsError, OclError
from ocl_cli.findings import listed

TABLES = (".tsv", ".csv")
_NOT_FUNCTIONAL = ("anat", "dwi", "figures", "fmap", "log")
_NOT_PIPELINES = ("code", "freesurfer", "logs", "sourcedata", "work")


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
        names = {name for root in self.derivatives for name in _names(root) if _is_participant(root, name)}
        return sorted((name.removeprefix("sub-") for name in names), key=natural)

    def has(self, label: str) -> bool:
        """Whether a participant has a folder."""
        return any(_is_participant(root, f"sub-{label}") for root in self.derivatives)

    def files(self, label: str) -> Iterator[tuple[Path, BidsFile]]:
        """A participant's derivatives, other than anatomical ones, each with the root that holds it."""
        for root in self.derivatives:
            for folder in _functional_folders(root / f"sub-{label}"):
                yield from (
                    (root, file) for file in self.listing(folder) if file.entities.get("sub") == label
                )

    def listing(self, folder: Path) -> list[BidsFile]:
        """The BIDS files in one folder, links without content among them."""
        if folder not in self._listings:
            names = _names(folder)
            if folder == self.raw or folder in self.derivatives:
                names = [name for name in names if not name.startswith("sub-")]
            self._listings[folder] = [file for name in sorted(names) if (file := parse_name(folder / name))]
        return self._listings[folder]

    def inherited(
        self, root: Path, folder: Path, entities: Mapping[str, str], suffix: str, extensions: Sequence[str]
    ) -> list[BidsFile]:
        """The files that apply to data in `root / folder`, from the most general to the nearest."""
        found = []
        for level in [*reversed(folder.parents), folder]:
            files = [file for file in self.listing(root / level) if file.suffix == suffix]
            files = [file for file in files if file.extension in extensions and file.applies_to(entities)]
            found += sorted(files, key=lambda file: (len(file.entities), -extensions.index(file.extension)))
        return found

    def nearest_table(
        self, root: Path, folder: Path, entities: Mapping[str, str], suffix: str
    ) -> Path | None:
        """The one table that applies: tables are not merged."""
        found = self.inherited(root, folder, entities, suffix, TABLES)
        if not found:
            return None
        best = found[-1]
        rank = (best.path.parent, len(best.entities), best.extension)
        rivals = [
            file.path for file in found if (file.path.parent, len(file.entities), file.extension) == rank
        ]
        if len(rivals) > 1 and len({read_text(path) for path in rivals}) > 1:
            raise DataError(f"Different tables apply equally to one run: {listed(rivals)}. Keep one.")
        return best.path


def find_dataset(
    bids_dir: Path, raw: Path | None, derivatives: Path | None, site: str | None = None, prefix: str = ""
) -> Dataset:
    """Both halves of a data set, given either."""
    bids_dir = _existing(bids_dir)
    roots = _pipelines(_existing(derivatives)) if derivatives else _pipelines(bids_dir / "derivatives")
    if derivatives and not roots:
        raise NotBidsError(
            f"--derivatives {derivatives} has no sub-* folders. Give fMRIPrep's output folder."
        )
    if bids_dir.name.startswith("sub-") and not roots and not _has_participants(bids_dir):
        raise NotBidsError(
            f"{bids_dir} is one participant. Give the folder above it, and --participant-label."
        )
    if raw is None and (roots or derivatives) and not _is_derivative(bids_dir):
        raw = _raw_within(bids_dir)
    if derivatives is None:
        # A raw set is searched too: not every pipeline says that its output is a derivative.
        roots = [bids_dir, *roots] if _has_participants(bids_dir) else roots or _pipelines(bids_dir)
    if not roots:
        raise NotBidsError(
            f"{bids_dir} is not a BIDS data set: it has no sub-* folders, nor has it derivatives that do. "
            f"Give the folder that holds dataset_description.json and the participants. {BIND_HINT}"
        )
    raw = _existing(raw) if raw else _find_raw(bids_dir) or _find_raw(roots[0]) or roots[0]
    return Dataset(raw, tuple(dict.fromkeys(roots)), site, prefix)


def description(root: Path) -> dict[str, Any]:
    """A data set's description. It only guides the search, so one that cannot be read counts as empty."""
    try:
        return read_json(root / "dataset_description.json")
    except OclError:
        return {}


def _existing(folder: Path) -> Path:
    folder = Path(os.path.abspath(folder.expanduser()))  # noqa: PTH100 (links must stay as they are)
    if not os.access(folder, os.F_OK):
        raise MissingInputError(f"The folder {folder} does not exist. {BIND_HINT}")
    if not folder.is_dir():
        raise NotBidsError(f"{folder} is a file. Give the data set's folder.")
    if not _is_open(folder):
        raise MissingInputError(f"The folder {folder} cannot be read. Ask its owner for permission.")
    return folder


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (a Path for each of many thousand names is slow)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise MissingInputError(f"The folder {folder} cannot be read: {error.strerror}.") from error


def _is_participant(root: Path, name: str) -> bool:
    return name.startswith("sub-") and "." not in name and (root / name).is_dir()


def _has_participants(root: Path) -> bool:
    with os.scandir(root) as entries:
        return any(_is_participant(root, entry.name) for entry in entries)


def _is_derivative(root: Path) -> bool:
    described = description(root)
    return described.get("DatasetType") == "derivative" or "PipelineDescription" in described


def _is_own_output(root: Path) -> bool:
    makers = description(root).get("GeneratedBy")
    return isinstance(makers, list) and any(
        isinstance(one, dict) and one.get("Name") == "ocl" for one in makers[:1]
    )


def _pipelines(folder: Path, depth: int = 2) -> list[Path]:
    """The folders with participants at or below this one, such as `derivatives/out/fmriprep`."""
    if not _is_open(folder) or _is_own_output(folder):
        return []
    if _has_participants(folder) and folder.name != "derivatives":
        return [folder]
    names = [
        name for name in _names(folder) if not name.startswith((".", "sub-")) and name not in _NOT_PIPELINES
    ]
    below = [root for name in sorted(names) if depth for root in _pipelines(folder / name, depth - 1)]
    return [folder, *below] if _has_participants(folder) else below


def _find_raw(derivatives: Path) -> Path | None:
    above = [
        _raw_within(folder.parent)
        for folder in [derivatives, *derivatives.parents[:2]]
        if folder.name == "derivatives"
    ]
    candidates = [*above, *_linked(derivatives), derivatives / "sourcedata/raw", derivatives / "sourcedata"]
    # fMRIPrep records the path that the raw set had in its container, which may now hold the derivatives.
    candidates = [folder for folder in candidates if folder != derivatives]
    return next((_existing(folder) for folder in candidates if _is_dataset(folder)), None)


def _linked(derivatives: Path) -> list[Path]:
    """The folders that a description gives as its raw set, or as its only source."""
    described = description(derivatives)
    links, sources = described.get("DatasetLinks"), described.get("SourceDatasets")
    source = sources[0] if isinstance(sources, list) and len(sources) == 1 else None
    urls = [entry.get(key) for entry, key in ((links, "raw"), (source, "URL")) if isinstance(entry, dict)]
    return [derivatives / unquote(url.removeprefix("file://")) for url in urls if isinstance(url, str)]


def _raw_within(folder: Path) -> Path:
    """The folder itself or, where it only gathers a study's data sets, the raw one among them."""
    if not _is_open(folder) or _has_participants(folder):
        return folder
    sources = folder / "sourcedata"
    others = [sources / name for name in (_names(sources) if _is_open(sources) else ())]
    described = [other for other in others if _is_open(other) and description(other)]
    candidates = [sources / "raw", folder / "rawdata", *(described if len(described) == 1 else ())]
    return next((one for one in candidates if _is_dataset(one) and not _is_derivative(one)), folder)


def _is_dataset(folder: Path) -> bool:
    return _is_open(folder) and (_has_participants(folder) or (folder / "dataset_description.json").exists())


def _is_open(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()


def _functional_folders(folder: Path, depth: int = 2) -> Iterator[Path]:
    names = _names(folder)
    if names:
        yield folder
    for name in sorted(names) if depth else ():
        if "." not in name and name not in _NOT_FUNCTIONAL:
            yield from _functional_folders(folder / name, depth - 1)

"""Finding the raw half and the derivative half of a data set, given either."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ocl_cli.bids.metadata.text import read_json
from ocl_cli.bids.query.foreign import check_finished, import_hint
from ocl_cli.bids.query.layout import Dataset, is_participant, names_in
from ocl_cli.errors import MissingInputError, NotBidsError, OclError
from ocl_cli.imaging.files import BIND_HINT

_NOT_PIPELINES = ("code", "freesurfer", "logs", "sourcedata", "work")


def find_dataset(
    bids_dir: Path, raw: Path | None, derivatives: Path | None, site: str | None = None, prefix: str = ""
) -> Dataset:
    """Both halves of a data set, given either."""
    bids_dir = _existing(bids_dir)
    check_finished(bids_dir)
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
            + import_hint(bids_dir)
        )
    raw = _existing(raw) if raw else _find_raw(bids_dir) or _find_raw(roots[0]) or roots[0]
    return Dataset(raw, tuple(dict.fromkeys(roots)), site, prefix)


def _description(root: Path) -> dict[str, Any]:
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
        raise NotBidsError(f"{folder} is a file. Give the data set's folder.{import_hint(folder)}")
    if not _is_open(folder):
        raise MissingInputError(f"The folder {folder} cannot be read. Ask its owner for permission.")
    return folder


def _has_participants(root: Path) -> bool:
    with os.scandir(root) as entries:
        return any(is_participant(root, entry.name) for entry in entries)


def _is_derivative(root: Path) -> bool:
    described = _description(root)
    return described.get("DatasetType") == "derivative" or "PipelineDescription" in described


def _is_own_output(root: Path) -> bool:
    makers = _description(root).get("GeneratedBy")
    return isinstance(makers, list) and any(
        isinstance(one, dict) and one.get("Name") == "ocl" for one in makers[:1]
    )


def _pipelines(folder: Path, depth: int = 2) -> list[Path]:
    """The folders with participants at or below this one, such as `derivatives/out/fmriprep`."""
    if not _is_open(folder) or _is_own_output(folder):
        return []
    check_finished(folder)
    if _has_participants(folder) and folder.name != "derivatives":
        return [folder]
    names = [
        name for name in names_in(folder) if not name.startswith((".", "sub-")) and name not in _NOT_PIPELINES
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
    described = _description(derivatives)
    links, sources = described.get("DatasetLinks"), described.get("SourceDatasets")
    source = sources[0] if isinstance(sources, list) and len(sources) == 1 else None
    urls = [entry.get(key) for entry, key in ((links, "raw"), (source, "URL")) if isinstance(entry, dict)]
    return [derivatives / local_path(url) for url in urls if isinstance(url, str)]


def local_path(link: str) -> str:
    """The path that a link means. That of file:///C:/data is C:/data, and file://host/share is a share."""
    return re.sub(r"(?i)^file:(//localhost(?=/)|//(?=[/.]|[a-z]:))?(/(?=[a-z]:))?", "", unquote(link))


def _raw_within(folder: Path) -> Path:
    """The folder itself or, where it only gathers a study's data sets, the raw one among them."""
    if not _is_open(folder) or _has_participants(folder):
        return folder
    sources = folder / "sourcedata"
    others = [sources / name for name in (names_in(sources) if _is_open(sources) else ())]
    described = [other for other in others if _is_open(other) and _description(other)]
    candidates = [sources / "raw", folder / "rawdata", *(described if len(described) == 1 else ())]
    return next((one for one in candidates if _is_dataset(one) and not _is_derivative(one)), folder)


def _is_dataset(folder: Path) -> bool:
    return _is_open(folder) and (_has_participants(folder) or (folder / "dataset_description.json").exists())


def _is_open(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()

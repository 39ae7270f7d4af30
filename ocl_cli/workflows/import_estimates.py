"""`ocl import`: a data set from estimates in other forms."""

import logging
from pathlib import Path
from typing import Any

from ocl_cli.atomic import atomic_folder, move_files, write_json
from ocl_cli.bids.derivatives import read_entry
from ocl_cli.bids.importing.sources import list_samples
from ocl_cli.bids.importing.writing import Import
from ocl_cli.bids.loading.digests import whole_digest
from ocl_cli.errors import OutputError
from ocl_cli.findings import Remarks
from ocl_cli.locks import locked
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.commands import ImportSettings
from ocl_cli.settings.running import RunSettings

logger = logging.getLogger(__name__)

_RECORD = Path("code", "import.json")


def import_estimates(
    source: Path,
    out_dir: Path,
    settings: ImportSettings | None = None,
    running: RunSettings | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write a data set of response estimates that every command reads, as `ocl import` does.

    All headers are checked first, and the data set appears whole or not at all.

    Parameters
    ----------
    source : Path
        A table with a row per sample (`participant_id`, `file`, and optionally `run`, `session`, `task`,
        `space`, `variable` and labels), or a folder with the output of SPM or GLMsingle at or below it.
    out_dir : Path
        A new or empty folder, or one that holds an earlier import.
    settings : ImportSettings, optional
        What the source leaves unsaid.
    running : RunSettings, optional
        Of these, `overwrite` and `dry_run` count.
    progress : callable, optional
        Called with a step's description, the units done and the units in all.

    Returns
    -------
    summary : dict
        `images` (a row per participant, session, task and space), and the path `data_set`.

    Raises
    ------
    DataError
        If a count does not match, a matrix is transposed or pickled, or grids are mixed.
    MissingInputError
        If a file is missing or unreadable.
    OutputError
        If the folder holds something else, or another import and `overwrite` is off.
    """
    settings, running, remarks = settings or ImportSettings(), running or RunSettings(), Remarks()
    earlier = read_entry(out_dir / _RECORD, "Files")
    if not earlier and out_dir.exists() and (not out_dir.is_dir() or any(out_dir.glob("[!.]*"))):
        raise OutputError(f"{out_dir} holds something that is not an import. Give a new or empty folder.")
    planned = Import(list_samples(source, settings, remarks), remarks)
    images = planned.describe()
    if not any("space" in row for row in images):
        logger.info("No space is named, so voxels are not taken to correspond between people; see --space.")
    if running.dry_run:
        return {"images": images, "dry_run": True}

    def write(folder: Path) -> dict[str, str]:
        planned.write(folder, out_dir.resolve().name, progress)
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): whole_digest(path) for path in paths}
        write_json(
            folder / _RECORD, {"Source": source.absolute(), "Settings": settings.to_dict(), "Files": files}
        )
        return files

    if not out_dir.exists():
        with atomic_folder(out_dir) as temporary:
            write(temporary)
    else:  # It may be a mount point, or hold results by now.
        staged = out_dir / ".importing"
        with locked(staged):
            with atomic_folder(staged) as temporary:
                files = write(temporary)
                if earlier and files != earlier and not running.overwrite:
                    raise OutputError(f"{out_dir} holds another import. Give --overwrite, or a new folder.")
            move_files(staged, out_dir, replaced=earlier)
    return {"images": images, "data_set": str(out_dir)}

"""`ocl import`: a data set from estimates in other forms."""

import logging
from pathlib import Path
from typing import Any

from ocl_cli.bids.importing.folder import ImportFolder
from ocl_cli.bids.importing.sources import list_samples
from ocl_cli.bids.importing.writing import Import
from ocl_cli.findings import Remarks
from ocl_cli.imaging import matrices
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.commands import ImportSettings
from ocl_cli.settings.idle import idle_import
from ocl_cli.settings.running import RunSettings

logger = logging.getLogger(__name__)


def import_estimates(
    source: Path,
    out_dir: Path,
    settings: ImportSettings | None = None,
    running: RunSettings | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write a data set of response estimates that every command reads, as `ocl import` does.

    All headers are checked first, and the data set appears whole or not at all. Importing the same data again
    changes nothing, and `overwrite` sets aside the files that were edited since.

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
        If the folder holds something else, an input that would be replaced, or another import and `overwrite`
        is off.
    """
    settings, running, remarks = settings or ImportSettings(), running or RunSettings(), Remarks()
    folder = ImportFolder(out_dir, remarks)
    samples = list_samples(source, settings, remarks)
    folder.check_inputs(sorted({source, *(path for one in samples for path in one.source.files)}))
    arrays = {one.source for one in samples if one.source.path.name.lower().endswith(matrices.EXTENSIONS)}
    idle = idle_import(settings, [one.entities for one in samples], [one.is_of_glmsingle for one in arrays])
    warnings = idle.warn(settings.given())
    planned = Import(samples, remarks)
    images = planned.describe()
    if not any("space" in row for row in images):
        logger.info("No space is named, so voxels are not taken to correspond between people; see --space.")
    if running.dry_run:
        return {"images": images, "dry_run": True, "warnings": warnings}
    about = {"Source": source.absolute(), "Settings": idle.drop(settings.to_dict())}
    folder.fill(lambda new: planned.write(new, out_dir.resolve().name, progress), about, running.overwrite)
    return {"images": images, "data_set": str(out_dir), "warnings": warnings}

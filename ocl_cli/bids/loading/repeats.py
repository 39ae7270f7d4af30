"""Leaving out the volumes of a run that copies another."""

from collections.abc import Sequence

import numpy as np

from ocl_cli.bids.loading.runs import Run
from ocl_cli.bids.query.names import run_label
from ocl_cli.copies import compared_voxels, copied_runs
from ocl_cli.findings import Remarks
from ocl_cli.participant import Array


def repeated_volumes(
    files: Sequence[tuple[Run, Array, Array]], measured: Array, remarks: Remarks
) -> list[Array]:
    """For each of one participant's files, True for the volumes that are copies of an earlier run's.

    A file comes with its values (volumes, V) as read, and with which volumes were acquired.
    """
    voxels = compared_voxels(measured)
    compared = np.concatenate([values[:, voxels][acquired] for _, values, acquired in files])
    names = [_name(run, row) for run, _, acquired in files for row in np.flatnonzero(acquired).tolist()]
    is_acquired = np.concatenate([acquired for _, _, acquired in files])
    copies = np.zeros_like(is_acquired)
    for name, owner, rows in copied_runs(compared, np.array(names, dtype=object)):
        copies[np.flatnonzero(is_acquired)[rows]] = True
        remarks.warn(
            f"{len(rows)} volumes of {name} are also in {owner}. With a run twice even noise scores "
            "well, so they are left out. Restore the run that belongs there, or remove the copy."
        )
    return np.split(copies, np.cumsum([len(acquired) for _, _, acquired in files])[:-1])


def _name(run: Run, row: int) -> str:
    """The run that a volume belongs to. A file of estimates may hold several."""
    path = run.scan.file.path
    return f"run {run_label(run.parts[row])} of {path}" if run.parts else str(path)

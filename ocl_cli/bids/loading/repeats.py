"""Finding a run that repeats another. Their common noise would be decoded as if it were signal."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ocl_cli.bids.loading.runs import Run
from ocl_cli.bids.query.names import run_label
from ocl_cli.findings import Remarks
from ocl_cli.participant import Array

COMPARED_VOXELS = 256
FEWEST_VOXELS = 8
"""With fewer, volumes of whole numbers can be equal by chance."""


def repeated_volumes(
    files: Sequence[tuple[Run, Array, Array]], measured: Array, remarks: Remarks
) -> list[Array]:
    """For each of one participant's files, True for the volumes that are copies of an earlier run's.

    A file comes with its values (volumes, V) as read, and with which volumes were acquired. Two runs are
    copies if most of the shorter one's volumes are in the other.
    """
    copies = [np.zeros_like(acquired) for _, _, acquired in files]
    voxels = np.flatnonzero(measured)
    if len(voxels) < FEWEST_VOXELS:
        return copies
    voxels = voxels[:: len(voxels) // COMPARED_VOXELS + 1]
    owners, sizes = dict[bytes, str](), Counter[str]()
    for (run, values, acquired), is_copy in zip(files, copies, strict=True):
        compared, repeats = values[:, voxels], defaultdict(list)
        for row in np.flatnonzero(acquired).tolist():
            name = _name(run, row)
            sizes[name] += 1
            if (owner := owners.setdefault(compared[row].tobytes(), name)) != name:
                repeats[name, owner].append(row)
        for (name, owner), rows in repeats.items():
            if 2 * len(rows) > min(sizes[name], sizes[owner]):
                is_copy[rows] = True
                remarks.warn(
                    f"{len(rows)} volumes of {name} are also in {owner}. With a run twice even noise scores "
                    "well, so they are left out. Restore the run that belongs there, or remove the copy."
                )
    return copies


def _name(run: Run, row: int) -> str:
    """The run that a volume belongs to. A file of estimates may hold several."""
    path = run.scan.file.path
    return f"run {run_label(run.parts[row])} of {path}" if run.parts else str(path)

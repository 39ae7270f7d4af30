"""Volumes that an earlier pipeline, such as XCP-D, cut out of an image or filled in."""

from pathlib import Path

import numpy as np

from ocl_cli.bids.metadata.tables import read_table
from ocl_cli.bids.query.layout import Dataset
from ocl_cli.bids.query.scans import Scan
from ocl_cli.errors import DataError
from ocl_cli.imaging.images import count_volumes
from ocl_cli.participant import Array

_FLAGS = ("denoising", "framewise_displacement")


def length_error(witness: str, scan: Scan, volumes: int) -> DataError:
    """The error for an image whose length differs from that of another of its run's files."""
    return DataError(
        f"{witness}, but {scan.file.path.name} has {volumes} volumes, so their times are unknown. Nothing is "
        "trimmed. If volumes were removed from the image, list them in the run's *_outliers.tsv: a column "
        "framewise_displacement with a row for each acquired volume, 1 if it was removed and else 0."
    )


def read_censoring(dataset: Dataset, scan: Scan, volumes: int) -> tuple[Array, Array, Path | None]:
    """Over all acquired volumes: those that the image holds, those that are censored, and their table."""
    stored, censored = np.ones(volumes, dtype=bool), np.zeros(volumes, dtype=bool)
    is_denoised = scan.entities.get("desc", "preproc") != "preproc"
    path = dataset.time_series(scan.root, scan, "outliers")
    flags = _read_flags(path) if path else None
    if flags is None or (len(flags) == volumes and not is_denoised):
        path = None
    elif volumes in (len(flags), np.count_nonzero(~flags)):
        stored, censored = ~flags | (len(flags) == volumes), flags
    else:
        raise length_error(f"{path} has {len(flags)} rows and flags {flags.sum()}", scan, volumes)
    if (raw := dataset.raw_image(scan)) and (count := count_volumes(raw)) not in (None, len(stored)):
        raise length_error(f"{raw} has {count} volumes", scan, volumes)
    tables = [dataset.confounds(root, scan) for root in dataset.derivatives if root != scan.root]
    tables += [dataset.time_series(scan.root, scan, suffix) for suffix in ("motion", "design")]
    for table in filter(None, tables if is_denoised else ()):
        if (
            table.exists()
            and table.stat().st_size
            and not volumes <= (count := len(read_table(table, ()))) <= len(stored)
        ):
            raise length_error(f"{table} has {count} rows", scan, volumes)
    return stored, censored, path


def _read_flags(path: Path) -> Array | None:
    """(T,) from a column of zeros and ones, or from one column for each outlier. None for other tables."""
    table = read_table(path, _FLAGS)
    names = [name for name in _FLAGS if name in table][:1] or list(filter(None, table.header))
    if not len(table) or not all(set(table.texts(name)) <= {"0", "1", "0.0", "1.0"} for name in names):
        return None
    return np.any([np.zeros(len(table)), *map(table.numbers, names)], axis=0)

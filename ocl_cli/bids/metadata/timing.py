"""When a BOLD run's volumes were acquired, from its sidecars, and which an earlier pipeline cut out."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ocl_cli.bids.metadata.tables import column_key, read_table
from ocl_cli.bids.metadata.text import read_json
from ocl_cli.bids.query.layout import Dataset
from ocl_cli.bids.query.scans import Scan
from ocl_cli.errors import DataError
from ocl_cli.findings import Remarks
from ocl_cli.imaging.images import count_volumes
from ocl_cli.participant import Array
from ocl_cli.signal.timing import Timing

_LONGEST_STEP = 60
_FLAGS = ("denoising", "framewise_displacement")


def read_timing(
    dataset: Dataset, scan: Scan, volumes: int, claimed: float | None, remarks: Remarks
) -> Timing:
    """Merge the sidecars from the raw set's root down. `claimed` is the TR in the image's header."""
    values: dict[str, tuple[Any, Path]] = {}
    for root in dict.fromkeys([dataset.raw, scan.root]):
        for file in dataset.inherited(root, scan, "bold", (".json",)):
            content = read_json(file.path).items()
            values |= {
                column_key(key): (value, file.path) for key, value in content if value not in (None, "n/a")
            }
    image = scan.file.path
    if "repetitiontime" not in values:
        hint = f" (the image's header says {claimed:g}, but headers are often wrong)" if claimed else ""
        sparse = " VolumeTiming is not supported." if "volumetiming" in values else ""
        raise DataError(
            f"No JSON sidecar gives {image} a RepetitionTime{hint}.{sparse} "
            f"Add it, in seconds, to task-{scan.task}_bold.json in {dataset.raw}."
        )
    step = _seconds("RepetitionTime", *values["repetitiontime"], least=1e-3)
    start, source = values.get("starttime", (0, None))
    start = _seconds("StartTime", start, source, least=-_LONGEST_STEP)
    origin = f"from {source.name}" if source else "as no sidecar gives one"
    remarks.note(f"{image.name} is read with a StartTime of {start:g} s, {origin}.", topic=f"start {start}")
    if not source and values.get("slicetimingcorrected", (False,))[0] is True:
        remarks.warn(
            f"{image} is slice-time corrected but has no StartTime, so 0 is used. If slices were shifted to "
            f'the middle of a volume, as by fMRIPrep, add "StartTime": {step / 2:g} to its sidecar.',
            topic="no start",
        )
    if claimed is not None and not math.isclose(claimed, step, rel_tol=1e-3):
        remarks.warn(
            f"The header of {image} has a TR of {claimed:g}, and its JSON a RepetitionTime of {step:g} s. "
            "Using the JSON's, here and wherever they differ so.",
            topic=f"TR {claimed} {step}",
        )
    return Timing(start, step, volumes)


def _seconds(key: str, value: Any, path: Path | None, least: float) -> float:
    if isinstance(value, list) and len(value) == 1:  # as R and MATLAB write a scalar
        value = value[0]
    try:
        seconds = float(str(value).replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not least <= seconds <= _LONGEST_STEP:
        hint = " It looks like milliseconds: divide it by 1000." if seconds > _LONGEST_STEP else ""
        raise DataError(f"{path}: {key} must be a time in seconds, such as 1.5, not {str(value)[:40]}.{hint}")
    return seconds


def length_error(witness: str, scan: Scan, volumes: int) -> DataError:
    """The error for an image whose length differs from that of another of its run's files."""
    return DataError(
        f"{witness}, but {scan.file.path.name} has {volumes} volumes, so their times are unknown. Nothing is "
        "trimmed. If volumes were removed from the image, list them in the run's *_outliers.tsv: a column "
        "framewise_displacement with a row for each acquired volume, 1 if it was removed and else 0."
    )


def read_censoring(dataset: Dataset, scan: Scan, volumes: int) -> tuple[Array, Array, Path | None]:
    """Over all acquired volumes: those that the image holds, those that are censored, and their table.

    Pipelines such as XCP-D cut volumes out of an image, or fill them in.
    """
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

"""When a BOLD run's volumes were acquired, from its sidecars."""

import math
from pathlib import Path
from typing import Any

from ocl_cli.bids.metadata.tables import column_key
from ocl_cli.bids.metadata.text import read_json
from ocl_cli.bids.query.layout import Dataset
from ocl_cli.bids.query.scans import Scan
from ocl_cli.errors import DataError
from ocl_cli.findings import Remarks
from ocl_cli.signal.timing import Timing

_LONGEST_STEP = 60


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

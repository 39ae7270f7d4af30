"""When a BOLD run's volumes were acquired, from its sidecars."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ocl_cli.bids.metadata.tables import column_key
from ocl_cli.bids.metadata.text import read_json
from ocl_cli.bids.query.layout import Dataset
from ocl_cli.bids.query.scans import Scan
from ocl_cli.errors import DataError
from ocl_cli.findings import Remarks
from ocl_cli.imaging.images import Series
from ocl_cli.participant import Array

_LONGEST_STEP = 60


@dataclass(frozen=True)
class Timing:
    """Volume i lies at start + i * step seconds."""

    start: float
    step: float
    volumes: int

    @property
    def times(self) -> Array:
        return np.round(self.start + self.step * np.arange(self.volumes), 9)

    @property
    def end(self) -> float:
        return max(self.start, 0) + self.step * self.volumes


def read_timing(dataset: Dataset, scan: Scan, series: Series, remarks: Remarks) -> Timing:
    """The sidecars are merged from the raw set's root down to the image's own."""
    values: dict[str, tuple[Any, Path]] = {}
    for root in dict.fromkeys([dataset.raw, scan.root]):
        for file in dataset.inherited(root, scan.folder, scan.file.entities, "bold", (".json",)):
            content = read_json(file.path).items()
            values |= {
                column_key(key): (value, file.path) for key, value in content if value not in (None, "n/a")
            }
    image, claimed = scan.file.path, series.header_step
    if "repetitiontime" not in values:
        hint = f" (the image's header says {claimed:g}, but headers are often wrong)" if claimed else ""
        sparse = " VolumeTiming is not supported." if "volumetiming" in values else ""
        raise DataError(
            f"No JSON sidecar gives {image} a RepetitionTime{hint}.{sparse} "
            f"Add it, in seconds, to task-{scan.task}_bold.json in {dataset.raw}."
        )
    step = _seconds("RepetitionTime", *values["repetitiontime"], least=1e-3)
    start = (
        _seconds("StartTime", *values["starttime"], least=-_LONGEST_STEP) if "starttime" in values else 0.0
    )
    if claimed is not None and not math.isclose(claimed, step, rel_tol=1e-3):
        remarks.warn(
            f"The header of {image} has a TR of {claimed:g}, and its JSON a RepetitionTime of {step:g} s. "
            "Using the JSON's, here and wherever they differ so.",
            topic=f"TR {claimed} {step}",
        )
    return Timing(start, step, series.volumes)


def _seconds(key: str, value: Any, path: Path, least: float) -> float:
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

"""Masked matrices kept in the work folder, and the digests that tell when an input has changed."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from ocl_cli.atomic import atomic_path
from ocl_cli.bids.loading.regions import Region
from ocl_cli.bids.loading.runs import Run
from ocl_cli.bids.metadata.text import read_start
from ocl_cli.imaging.sampling import Sampler
from ocl_cli.participant import Array, Matrix, StoredMatrix

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
STORE_FROM_BYTES = 8 * 2**20
_PROBE_BYTES, _PROBES = 2**16, 64


def digest(*parts: Any) -> str:
    """A hash of arrays and of anything that JSON can hold."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(json.dumps(part, sort_keys=True, default=list).encode())
    return state.hexdigest()[:32]


def content_digest(path: Path) -> str:
    """A hash that a copy shares: of all of a small file, and of evenly spread pieces of a large one.

    The last piece of a gzip file holds the checksum of all its data.
    """
    read_start(path, 64)
    size = path.stat().st_size
    state = hashlib.sha256(str(size).encode())
    with path.open("rb") as stream:
        if size <= _PROBE_BYTES * _PROBES:
            state.update(stream.read())
        else:
            for offset in np.linspace(0, size - _PROBE_BYTES, _PROBES):
                stream.seek(round(offset))
                state.update(stream.read(_PROBE_BYTES))
    return state.hexdigest()


def masked(run: Run, region: Region, fwhm: float | None, work_dir: Path | None) -> Array:
    """(volumes, V) uncleaned values: from the work folder, if the image and the region are as they were."""
    path = None
    if work_dir is not None:
        images = [(content_digest(file.path), file.path.stat().st_mtime_ns) for file in run.scan.files]
        key = digest(images, region.grid.name, region.voxels, fwhm)
        path = work_dir / f"masked-v{FORMAT_VERSION}" / f"{key}.npy"
        try:
            return np.load(path).reshape(run.series.volumes, len(region.voxels))
        except (OSError, ValueError, EOFError) as error:
            logger.debug("Reading %s, as it is not cached: %s", run.scan.file.path, error)
    values = run.series.read(Sampler(run.series.grid, region.grid, region.voxels, fwhm))
    if path is not None:
        _save(path, values)
    return values


def kept(values: Array, work_dir: Path | None) -> Matrix:
    """The matrix itself or, where it is large and there is a work folder, its file."""
    if work_dir is None or values.nbytes < STORE_FROM_BYTES:
        return values
    path = work_dir / f"samples-v{FORMAT_VERSION}" / f"{digest(values)}.npy"
    if not path.exists() or path.stat().st_size <= values.nbytes:
        _save(path, values)
    return StoredMatrix(path, values.shape)


def _save(path: Path, values: Array) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as stream:
        np.save(stream, values)

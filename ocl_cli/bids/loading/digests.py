"""The digests that recognise an input file, and that tell when it has changed."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ocl_cli.atomic import write_text
from ocl_cli.bids.derivatives.ownership import checksum
from ocl_cli.imaging.files import read_start, stamp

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
    """A quick hash that recognises a file: of all of a small one, and of evenly spread pieces of a large one.

    Saved models hold these, so the recipe must stay.
    """
    read_start(path)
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


def full_digest(path: Path, work_dir: Path | None) -> str:
    """A hash of every byte; empty where `content_digest` covers them all.

    It does so for a small file, and for a gzip file of one member, which ends with its data's checksum.
    Others are read once, and then known by their inode's change time, which no edit can restore.
    """
    status = path.stat()
    if status.st_size <= _PROBE_BYTES * _PROBES:
        return ""
    with path.open("rb") as stream:
        stream.seek(-4, os.SEEK_END)
        if path.suffix.lower() == ".gz" and int.from_bytes(stream.read(), "little") >= status.st_size:
            return ""
    if os.name == "nt" or (numbers := stamp(path)) is None:  # Windows has no change time.
        return checksum(path)
    return _remembered(path, digest(str(path), *numbers), work_dir)


@lru_cache(maxsize=10_000)
def _remembered(path: Path, key: str, work_dir: Path | None) -> str:
    if work_dir is None:
        return checksum(path)
    record = work_dir / "digests-v1" / key
    value, _, proof = (record.read_text("ascii", "replace") if record.is_file() else "").partition(" ")
    if proof != digest(key, value):
        value = checksum(path)
        write_text(record, f"{value} {digest(key, value)}")
    return value

"""A pretraining run's whole state, as one file that is replaced in one step."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ocl_cli.atomic import atomic_path, remove_leftovers
from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.method.storage.encoders import digest

FORMAT_VERSION = 1
_KEY = "ocl_checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    """Batches follow from the plan and the iteration, so no random state is needed."""

    plan: dict[str, Any]
    iteration: int
    history: list[dict[str, Any]]
    unreported_losses: list[float]
    """Training losses since the last validation."""
    tensors: Mapping[str, Tensor]


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Replace the file; if that fails or is killed, the previous one stays."""
    tensors = {name: tensor.cpu() for name, tensor in checkpoint.tensors.items()}
    record = {name: value for name, value in vars(checkpoint).items() if name != "tensors"}
    text = json.dumps(record)
    metadata = {_KEY: str(FORMAT_VERSION), "record": text, "checksum": _checksum(text, tensors)}
    remove_leftovers(path)
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(tensors, metadata))


def read_checkpoint(path: Path) -> Checkpoint:
    """Read and verify the file."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
    except SafetensorError as error:
        raise _unusable(path, "it is damaged, or not a checkpoint") from error
    except OSError as error:
        raise MissingInputError(f"Cannot read {path}: {error}.\nCheck its permissions.") from error
    if _KEY not in metadata:
        raise _unusable(path, "`ocl pretrain` did not write it")
    if metadata[_KEY] != str(FORMAT_VERSION):
        raise _unusable(path, f"it has format version {metadata[_KEY]}, which needs a newer ocl")
    if metadata.get("checksum") != _checksum(metadata.get("record", ""), tensors):
        raise _unusable(path, "it is damaged (its checksum does not match)")
    return Checkpoint(**json.loads(metadata["record"]), tensors=tensors)


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    return hashlib.sha256((text + digest(tensors)).encode()).hexdigest()


def _unusable(path: Path, cause: str) -> DataError:
    return DataError(
        f"Cannot resume from {path}: {cause}.\nRestore a copy, or start afresh with --overwrite."
    )

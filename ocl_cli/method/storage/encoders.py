"""Encoders as JSON and safetensors."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ocl_cli.atomic import atomic_path, write_json
from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.method.encoder.anchored import AnchoredEncoder
from ocl_cli.method.encoder.architecture import Architecture
from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.fixed import IdentityEncoder, SmoothingEncoder
from ocl_cli.method.encoder.paper import PaperEncoder
from ocl_cli.method.storage.records import PINNED
from ocl_cli.settings import remedies

FORMAT_VERSION = 2
DESCRIPTION_FILE = "encoder.json"
WEIGHTS_FILE = "encoder.safetensors"
_KINDS = {
    "anchored": AnchoredEncoder,
    "paper": PaperEncoder,
    "smoothing": SmoothingEncoder,
    "none": IdentityEncoder,
}


def new_encoder(architecture: Architecture) -> Encoder:
    """An encoder on the CPU, with weights drawn from the architecture's seed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(architecture.seed)
        return _KINDS[architecture.kind](architecture)


def digest(tensors: Mapping[str, Tensor]) -> str:
    """A SHA-256 of the names and contents."""
    checksum = hashlib.sha256()
    for name in sorted(tensors):
        checksum.update(name.encode())
        checksum.update(tensors[name].detach().cpu().flatten().view(torch.uint8).numpy().data)
    return checksum.hexdigest()


def encoder_state(encoder: Encoder) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A description for JSON, and the weights on the CPU."""
    tensors = {name: weight.cpu().clone() for name, weight in encoder.state_dict().items()}
    description = {
        "format_version": FORMAT_VERSION,
        "architecture": asdict(encoder.architecture),
        "start": encoder.start,
        "pretrained": encoder.pretrained,
        "digest": digest(tensors),
    }
    return description, tensors


def restore_encoder(description: Mapping[str, Any], tensors: Mapping[str, Tensor], device: str) -> Encoder:
    """Undo `encoder_state`."""
    try:
        if description["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise DataError(f"it has format version {description['format_version']}; upgrade ocl to read it")
        if description["digest"] != digest(tensors):
            raise DataError("its weights do not match their checksum")
        encoder = new_encoder(Architecture(**PINNED["architecture"] | description["architecture"]))
        encoder.stored_architecture = description["architecture"]
        encoder.load_state_dict(tensors)
        encoder.start, encoder.pretrained = description["start"], description["pretrained"]
    except DataError as error:
        raise DataError(f"The encoder cannot be used: {error}.") from error
    except (KeyError, TypeError, ValueError, RuntimeError, ZeroDivisionError) as error:
        raise DataError(
            "The encoder cannot be used: ocl did not write it, or it was changed since."
        ) from error
    return encoder.to(device)


def save_encoder(encoder: Encoder, folder: Path, provenance: Mapping[str, Any] | None = None) -> None:
    """Write the two files that make `folder` a start for fitting."""
    description, tensors = encoder_state(encoder)
    with atomic_path(folder / WEIGHTS_FILE) as temporary:
        temporary.write_bytes(save(tensors))
    write_json(folder / DESCRIPTION_FILE, description | {"provenance": dict(provenance or {})})


def load_encoder(folder: Path, device: str) -> Encoder:
    """Undo `save_encoder`."""
    try:
        description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        return restore_encoder(description, load((folder / WEIGHTS_FILE).read_bytes()), device)
    except OSError as error:
        raise MissingInputError(
            f"Cannot read {error.filename}: {error.strerror}.\n" + remedies.START
        ) from error
    except (ValueError, SafetensorError) as error:
        raise DataError(
            f"{folder / DESCRIPTION_FILE} or {WEIGHTS_FILE} beside it is damaged or foreign. {error}\n"
            "Copy the folder again, or make a new one with `ocl pretrain`."
        ) from error


def made_by_pretraining(folder: Path) -> bool:
    """Whether the encoder in `folder`, which must be readable, was written by `ocl pretrain`."""
    return bool(json.loads((folder / DESCRIPTION_FILE).read_bytes()).get("provenance"))

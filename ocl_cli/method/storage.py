"""Model folders: JSON and safetensors, with no pickle and no device."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ocl_cli.atomic import atomic_path, write_json
from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.method import encoder as network
from ocl_cli.method.encoder.storage import DESCRIPTION_FILE as ENCODER_FILE
from ocl_cli.method.model import Model
from ocl_cli.method.records import flatten, restore

FORMAT_VERSION = 1
DESCRIPTION_FILE = "model.json"
TENSOR_FILE = "model.safetensors"


def save_model(model: Model, folder: Path, provenance: Mapping[str, Any] | None = None) -> None:
    """Write a model into an existing folder. The description comes last and vouches for the rest."""
    tensors: dict[str, Tensor] = {}
    stored = flatten(model, tensors)
    network.save_encoder(model.encoder, folder)
    with atomic_path(folder / TENSOR_FILE) as temporary:
        temporary.write_bytes(save(tensors))
    header = {"format_version": FORMAT_VERSION, "digest": model.digest}
    write_json(folder / DESCRIPTION_FILE, header | {"model": stored, "provenance": dict(provenance or {})})


def load_model(folder: Path, device: str = "cpu") -> Model:
    """Read a model folder, whichever device wrote it."""
    path = folder / DESCRIPTION_FILE
    if (folder / ENCODER_FILE).exists() and not path.exists():
        raise DataError(
            f"{folder} holds only an encoder, with no classifier. Give it to --init, not --model."
        )
    try:
        description = json.loads(path.read_bytes())
        if (version := description["format_version"]) != FORMAT_VERSION:
            raise DataError(
                f"{path} has format version {version}, which this release cannot read. Upgrade ocl."
            )
        tensors = load((folder / TENSOR_FILE).read_bytes())
        others = {"encoder": network.load_encoder(folder, device), "provenance": description["provenance"]}
        model: Model = restore(Model, description["model"], tensors, device, **others)
        if model.digest != description["digest"]:
            raise ValueError("the contents do not match their checksum")
    except OSError as error:
        raise MissingInputError(
            f"Cannot read {error.filename}: {error.strerror}.\n"
            "A model folder is the `model` folder that `ocl align` writes, or what `ocl merge` writes."
        ) from error
    except DataError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise DataError(
            f"The model in {folder} is damaged, or ocl did not write it ({error}).\n"
            "Copy the whole folder again, or fit a new model."
        ) from error
    return model

"""Nested dataclasses as JSON plus named tensors. Field names are therefore part of the stored format."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import torch
from torch import Tensor

from ocl_cli.settings.base import Settings, without_none

PINNED: dict[str, dict[str, Any]] = json.loads(Path(__file__).with_name("pinned.json").read_bytes())
"""The `constants` and the `architecture` of a stored model or encoder that does not state them itself.

These values never change. A new field is added here with the value that keeps the earlier answers.
"""

NOT_STORED = {"key": None}
"""The metadata of a field that is left out."""


def stored_as(key: str) -> dict[str, str]:
    """The metadata of a field that is stored under another key than its name."""
    return {"key": key}


def flatten(value: Any, tensors: dict[str, Tensor], path: str = "") -> Any:
    """`value` for JSON. Each array moves to `tensors`, and its name there takes its place."""
    if isinstance(value, Settings):
        return value.to_dict()
    if isinstance(value, Tensor | np.ndarray):
        tensors[path] = torch.as_tensor(value).cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": path}
    if is_dataclass(value):
        value = {key: getattr(value, name) for key, name in _names(value).items()}
    if isinstance(value, dict):
        return {key: flatten(item, tensors, f"{path}.{key}".lstrip(".")) for key, item in value.items()}
    return value


def restore(
    kind: Any,
    stored: Any,
    tensors: Mapping[str, Tensor],
    device: str,
    subclasses: Mapping[str, type] | None = None,
    **others: Any,
) -> Any:
    """Undo `flatten` for a value of the type `kind`.

    `subclasses` are the types of its abstract fields, and `others` fill those that are not stored. The items
    of a dict get their types from their keys, if the declared type has a method `variant`.
    """
    kind = without_none(kind)
    if stored is None:
        return None
    if isinstance(stored, dict) and stored.keys() == {"tensor"}:
        tensor = tensors[stored["tensor"]]
        return tensor.to(device) if kind is Tensor else tensor.numpy()
    if get_origin(kind) is dict:
        declared = get_args(kind)[1]
        variant = getattr(declared, "variant", lambda key: declared)
        return {key: restore(variant(key), item, tensors, device) for key, item in stored.items()}
    if get_origin(kind) is tuple:
        return tuple(stored)
    if not (isinstance(kind, type) and is_dataclass(kind)):
        return stored
    if issubclass(kind, Settings):
        return kind.from_dict(stored)
    hints, names = get_type_hints(kind) | dict(subclasses or {}), _names(kind)
    values = {names[key]: restore(hints[names[key]], item, tensors, device) for key, item in stored.items()}
    return kind(**values, **others)


def _names(kind: Any) -> dict[str, str]:
    """The stored fields' names, by their keys."""
    return {key: field.name for field in fields(kind) if (key := field.metadata.get("key", field.name))}

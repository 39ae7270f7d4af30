"""Finished work, kept under the hash of all that it depends on, so that a job that is killed resumes.

Folds, batches of spheres, and the models of sites and regions all lie in such a store. Whatever is missing,
damaged or renamed counts as not done.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ocl_cli import __version__
from ocl_cli.atomic import atomic_folder, atomic_path, to_json
from ocl_cli.bids.loading.digests import digest
from ocl_cli.errors import OclError
from ocl_cli.method import Model, load_model, save_model
from ocl_cli.participant import Array


def key_of(kind: str, *inputs: Any) -> str:
    """The name of a piece of work, from anything that JSON can hold. Another release gets another name."""
    return f"{kind}_{digest(__version__, to_json(inputs))}"


@dataclass(frozen=True)
class Store:
    """A folder that several processes may fill at once."""

    folder: Path

    def save(self, key: str, arrays: Mapping[str, Array], header: Any = None) -> None:
        """Keep arrays, and a header that JSON can hold. The file holds no pickle."""
        content: dict[str, Any] = {**arrays, "header": np.array(to_json(header))}
        with atomic_path(self.folder / f"{key}.npz") as temporary:
            np.savez(temporary, digest=_checksum(key, content), **content)

    def load(self, key: str) -> tuple[dict[str, Array], Any] | None:
        """The arrays and the header, if they are as they were saved."""
        try:
            with (self.folder / f"{key}.npz").open("rb") as stream, np.load(stream) as file:
                arrays = dict(file)
        except Exception:  # A damaged archive can raise nearly anything.
            return None
        if str(arrays.pop("digest", "")) != _checksum(key, arrays):
            return None
        return arrays, json.loads(str(arrays.pop("header")))

    def require(self, key: str) -> tuple[dict[str, Array], Any]:
        """What a finished job saved."""
        if (found := self.load(key)) is None:
            raise OclError(
                f"A job finished, but {self.folder / key}.npz is not there.\n"
                "Put OUT_DIR on a file system that all nodes share."
            )
        return found

    def model_folder(self, key: str) -> Path:
        """Where a model is kept."""
        return self.folder / f"{key}.model"

    def save_model(self, key: str, model: Model) -> None:
        """Keep a model."""
        with atomic_folder(self.model_folder(key)) as temporary:
            save_model(model, temporary, {"task": key})

    def load_model(self, key: str, device: str = "cpu") -> Model | None:
        """The model, if it is as it was saved."""
        with suppress(OclError):
            if (model := load_model(self.model_folder(key), device)).provenance == {"task": key}:
                return model
        return None


def _checksum(key: str, arrays: Mapping[str, Array]) -> str:
    return digest(key, *(part for name in sorted(arrays) for part in (name, np.asarray(arrays[name]))))

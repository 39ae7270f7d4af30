"""What a task gives, and how it is kept on disk so that an interrupted evaluation resumes."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ocl_cli.atomic import atomic_path, to_json
from ocl_cli.participant import Array


@dataclass(frozen=True, eq=False)
class Prediction:
    """One method's answers for the n scored samples of one held-out participant."""

    truth: Array
    """(n,) class names."""
    predicted: Array
    """(classifiers, n) class names. Only the search tries more than one classifier."""
    details: dict[str, Array] = field(default_factory=dict)
    """What else the report shows, such as confidence and embeddings."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """The result of fitting one method in one fold."""

    predictions: dict[str, Prediction]
    """By participant."""
    seconds: float = 0.0
    failure: str | None = None
    """Why the method could not run, in which case there are no predictions."""
    warnings: list[str] = field(default_factory=list)
    model: dict[str, Any] = field(default_factory=dict)
    """Classes, class geometry and training history, where the method has them."""
    arrays: dict[str, Array] = field(default_factory=dict)
    """What belongs to no held-out participant, such as the cross-fitted evidence that weighs regions."""


def save_outcome(outcome: Outcome, path: Path) -> None:
    """Write one `.npz` file, which holds no pickle."""
    arrays: dict[str, Any] = {
        f"{index}.{name}": array
        for index, prediction in enumerate(outcome.predictions.values())
        for name, array in {
            "truth": prediction.truth,
            "predicted": prediction.predicted,
            **prediction.details,
        }.items()
    }
    arrays |= {f"fold.{name}": array for name, array in outcome.arrays.items()}
    names = {"predictions": list(outcome.predictions), "arrays": list(outcome.arrays)}
    arrays["header"] = np.array(to_json(vars(outcome) | names))
    with atomic_path(path) as temporary:
        np.savez(temporary, digest=_digest(path, arrays), **arrays)


def load_outcome(path: Path) -> Outcome | None:
    """The kept outcome, or None if it is missing or not as it was written, and must be computed."""
    try:
        with path.open("rb") as stream, np.load(stream) as file:
            arrays = dict(file)
    except Exception:  # A damaged archive can raise nearly anything.
        return None
    if str(arrays.pop("digest", "")) != _digest(path, arrays):
        return None
    header, predictions = json.loads(str(arrays["header"])), {}
    for index, name in enumerate(header.pop("predictions")):
        own = {key.split(".")[1]: array for key, array in arrays.items() if key.startswith(f"{index}.")}
        predictions[name] = Prediction(own.pop("truth"), own.pop("predicted"), own)
    header["arrays"] = {name: arrays[f"fold.{name}"] for name in header.get("arrays", ())}
    return Outcome(predictions, **header)


def _digest(path: Path, arrays: Mapping[str, Array]) -> str:
    """It covers the file's name too, so that one task's outcome cannot pass for another's."""
    digest = hashlib.sha256(path.name.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()

"""What can be said of a fit from headers and tables alone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ocl_cli.errors import DataError, UsageError
from ocl_cli.limits import check_classes
from ocl_cli.method.encoder import build_encoder
from ocl_cli.method.model import KINDS, Model
from ocl_cli.settings.method import MethodSettings


@dataclass(frozen=True)
class Outline:
    """A participant before any voxel is read."""

    name: str
    kind: str
    samples: int
    voxels: int
    space: str | None
    has_shared: bool
    classes: Collection[str]
    site: str | None


def uses_calibration(settings: MethodSettings) -> bool:
    """Whether a new participant's labels shape their embedding."""
    return settings.preset != "paper"


def has_linear_map(settings: MethodSettings) -> bool:
    """Whether a linear map from voxels precedes the encoder."""
    return settings.preset != "paper"


def check_plan(settings: MethodSettings, people: Sequence[Outline]) -> None:
    """Raise what fitting a model on these people would."""
    if len(kinds := sorted({KINDS[one.kind] for one in people})) > 1:
        raise DataError(f"The participants mix {' and '.join(kinds)}. Select one kind with --input.")
    check_classes(len({name for one in people for name in one.classes}))
    if settings.keep_voxels is not None and any(one.space is None for one in people):
        raise UsageError("--keep-voxels needs a common space.")
    shape = build_encoder(settings, min(one.voxels for one in people), "cpu").architecture
    if shape.kind == "paper" and (fewest := min(one.samples for one in people)) < shape.dimensions:
        raise DataError(
            f"The published encoder keeps {shape.dimensions} dimensions, but a participant has only {fewest} "
            f"usable samples.\nLower --dimensions to at most {fewest}."
        )


def check_model(model: Model, person: Outline) -> None:
    """Raise what decoding this person would."""
    if person.kind != model.kind:
        raise DataError(
            f"The model was trained on {KINDS[model.kind]}, but sub-{person.name} has {KINDS[person.kind]}.\n"
            "Give the --input and --samples that the model was trained with, or fit a new model."
        )

"""Where an encoder's weights come from: chance, a pretrained folder, or an average of other encoders."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import torch

from ocl_cli.errors import DataError
from ocl_cli.method.devices import enough_memory
from ocl_cli.method.encoder.architecture import (
    FREE_SETTINGS,
    PUBLISHED_SIZE,
    WEIGHT_SETTINGS,
    WIDTHS,
    Architecture,
    given,
)
from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.storage.encoders import digest, load_encoder, made_by_pretraining, new_encoder
from ocl_cli.settings import remedies
from ocl_cli.settings.network import NetworkSettings

logger = logging.getLogger(__name__)

ZERO_FOLDER = Path(__file__).parent / "zero"
"""OCL_zero, as `ocl pretrain` wrote it. Below it, `repaired` has the published network's for each d."""


class Smallest(NamedTuple):
    """What the encoder must suit: the participants' fewest voxels and usable samples, and the states."""

    voxels: int
    samples: int
    states: int


def check_start(settings: NetworkSettings, data: Smallest) -> None:
    """Refuse a start that cannot be read, or that does not suit the smallest participant."""
    if not settings.published and settings.init in ("zero", "random"):
        Architecture.from_settings(settings)  # It checks its heads, and the default encoder suits any data.
        return
    encoder = _start(_sized(settings, data, _silent), _silent)
    encoder.check_input(data.voxels, data.samples)
    encoder.check_states(data.states)


def build_encoder(
    settings: NetworkSettings, device: str, data: Smallest | None = None, shared: bool = False
) -> Encoder:
    """The encoder that fitting starts from. If it may be `shared` with other fits, it must not be changed."""
    encoder = _start(_sized(settings, data, logger.warning) if data else settings, logger.warning)
    encoder.start = encoder.start or digest(encoder.later_weights())
    with enough_memory("loading the encoder"):
        return encoder if shared and device == "cpu" else copy.deepcopy(encoder).to(device)


def _silent(*message: object) -> None:
    pass


def _sized(settings: NetworkSettings, data: Smallest, warn: Callable[..., None]) -> NetworkSettings:
    """With the published network's d suited to the data, unless a setting or a start fixes it."""
    if not settings.published or settings.dimensions or settings.init not in ("zero", "random"):
        return settings
    shape = Architecture.from_settings(settings)
    needed = next((width for width in WIDTHS if width >= data.states), data.states) if shape.aligned else 2
    if settings.size == "small":
        return replace(settings, dimensions=needed) if shape.aligned else settings
    return replace(settings, dimensions=_lowered(shape, needed, data, warn))


def _lowered(shape: Architecture, needed: int, data: Smallest, warn: Callable[..., None]) -> int:
    """The largest d that the data and the heads allow, from what is `needed` up to the shape's."""
    step = shape.heads // math.gcd(2, shape.heads)
    most = data.samples if shape.aligned else min(data.samples, data.voxels)
    dimensions = min(max(most // step, math.ceil(needed / step)) * step, shape.dimensions)
    if dimensions < shape.dimensions:
        cause = "usable samples" if most == data.samples else "voxels"
        warn(
            "d is lowered from %d to %d: a participant has %d %s.", shape.dimensions, dimensions, most, cause
        )
    return dimensions


def _start(settings: NetworkSettings, warn: Callable[..., None]) -> Encoder:
    """The pretrained encoder that the settings name, or a random one."""
    if settings.encoder != "ocl":
        return with_shipped_adaptation(new_encoder(Architecture.from_settings(settings)))
    if settings.init == "random":
        return new_encoder(Architecture.from_settings(settings))
    shipped = settings.init == "zero"
    folder = _zero_folder(settings) if shipped else Path(settings.init).expanduser()
    stored = _shipped(folder) if shipped else load_encoder(folder, "cpu")
    if not shipped and not made_by_pretraining(folder):
        warn(
            "The encoder in %s was fitted to participants. Any of them who is scored now is not held out.",
            folder,
        )
    conflicts = _conflicts(stored.architecture, settings)
    if conflicts and shipped:
        warn(
            "The encoder starts at random: the shipped OCL_zero was made with %s. "
            "`ocl pretrain` makes a start for other settings.",
            conflicts[0],
        )
        return with_shipped_adaptation(new_encoder(Architecture.from_settings(settings)))
    if conflicts:
        raise DataError(
            f"The encoder in {settings.init} was made with {', '.join(conflicts)}.\n"
            "Give the same here, or pretrain another with the settings that you want."
        )
    architecture = replace(stored.architecture, **given(settings, FREE_SETTINGS)).complete()
    return (_from_shipped if shipped else _from_stored)(stored, architecture)


def _from_stored(stored: Encoder, architecture: Architecture) -> Encoder:
    encoder = new_encoder(architecture)
    encoder.load_state_dict(encoder.state_dict() | stored.state_dict())
    encoder.pretrained = True
    return encoder if stored.adaptation else with_shipped_adaptation(encoder)


_from_shipped = lru_cache(maxsize=4)(_from_stored)


def with_shipped_adaptation(encoder: Encoder) -> Encoder:
    """The encoder, whose layers across runs are now OCL_zero's. No setting changes their shape."""
    if encoder.adaptation and (shipped := _shipped(ZERO_FOLDER).adaptation):
        encoder.adaptation.load_state_dict(shipped.state_dict())
    return encoder


def _zero_folder(settings: NetworkSettings) -> Path:
    shape = Architecture.from_settings(settings)
    width = shape.dimensions if shape.dimensions in WIDTHS else WIDTHS[-1]
    return ZERO_FOLDER / "repaired" / f"d{width}" if shape.aligned else ZERO_FOLDER


@cache
def _shipped(folder: Path) -> Encoder:
    return load_encoder(folder, "cpu")


def _conflicts(stored: Architecture, settings: NetworkSettings) -> list[str]:
    """The stored flags and values that the settings contradict. The default size contradicts none."""
    size = {} if settings.size == "small" else PUBLISHED_SIZE
    kind = {"preset": _preset(Architecture.from_settings(settings)), "variant": settings.variant}
    wanted = kind | size | given(settings, WEIGHT_SETTINGS)
    found = asdict(stored) | {"preset": _preset(stored)}
    return remedies.as_flags({name: found[name] for name, value in wanted.items() if found[name] != value})


def _preset(shape: Architecture) -> str:
    return "repaired" if shape.aligned else shape.kind


@torch.no_grad()
def average_encoders(encoders: Sequence[Encoder], weights: Sequence[float]) -> Encoder:
    """The weighted mean of encoders that were fitted from one start."""
    for other in encoders[1:]:
        _check_averageable(encoders[0], other)
    # An encoder of format 1 lacks the layers across runs, so it has no say in them.
    average = copy.deepcopy(max(encoders, key=lambda one: one.architecture.adapting_layers))
    states = [one.state_dict() for one in encoders]
    for name, mean in average.state_dict().items():
        parts = [(own[name], weight) for own, weight in zip(states, weights, strict=True) if name in own]
        total = float(sum(weight for _, weight in parts))
        # As differences from the first, so that equal weights stay exactly as they are.
        mean += sum(float(weight) / total * (own.to(mean.device) - mean) for own, weight in parts)
    return average


def _check_averageable(first: Encoder, other: Encoder) -> None:
    ours, theirs = (asdict(one.architecture.complete()) for one in (first, other))
    differences = [f"{name} {ours[name]} and {theirs[name]}" for name in ours if ours[name] != theirs[name]]
    if any(ours[name] != theirs[name] for name in ours if name != "seed"):
        raise DataError(
            f"The encoders have different shapes ({', '.join(differences)}).\n" + remedies.SITES_SHAPE
        )
    if differences or first.start != other.start:
        raise DataError(
            "The encoders were fitted from different starts, so their mean would be meaningless.\n"
            + remedies.SITES_START
        )

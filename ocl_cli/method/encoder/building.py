"""Where an encoder's weights come from: chance, a pretrained folder, or an average of other encoders."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import torch

from ocl_cli.errors import DataError
from ocl_cli.method.devices import enough_memory
from ocl_cli.method.encoder.architecture import FREE_SETTINGS, SIZES, WEIGHT_SETTINGS, Architecture, given
from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.storage import digest, load_encoder, made_by_pretraining, new_encoder
from ocl_cli.settings import remedies
from ocl_cli.settings.base import flag
from ocl_cli.settings.network import NetworkSettings

logger = logging.getLogger(__name__)

ZERO_FOLDER = Path(__file__).parent / "zero"
"""OCL_zero, as `ocl pretrain` wrote it."""


def check_start(settings: NetworkSettings, voxels: int, samples: int) -> None:
    """Refuse a start that cannot be read, or that does not suit the smallest participant."""
    _start(settings, lambda *message: None).check_input(voxels, samples)


def build_encoder(settings: NetworkSettings, device: str) -> Encoder:
    """The encoder that fitting starts from."""
    encoder = _start(settings, logger.warning)
    encoder.start = digest(encoder.state_dict())
    with enough_memory("loading the encoder"):
        return encoder.to(device)


def _start(settings: NetworkSettings, warn: Callable[..., None]) -> Encoder:
    """The pretrained encoder that the settings name, or a random one."""
    if settings.encoder != "ocl" or settings.init == "random":
        return new_encoder(Architecture.from_settings(settings))
    shipped = settings.init == "zero"
    folder = ZERO_FOLDER if shipped else Path(settings.init).expanduser()
    stored = _shipped() if shipped else load_encoder(folder, "cpu")
    if not made_by_pretraining(folder):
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
        return new_encoder(Architecture.from_settings(settings))
    if conflicts:
        raise DataError(
            f"The encoder in {settings.init} was made with {', '.join(conflicts)}.\n"
            "Give the same here, or pretrain another with the settings that you want."
        )
    encoder = new_encoder(replace(stored.architecture, **given(settings, FREE_SETTINGS)))
    encoder.load_state_dict(stored.state_dict())
    encoder.pretrained = True
    return encoder


@cache
def _shipped() -> Encoder:
    return load_encoder(ZERO_FOLDER, "cpu")


def _conflicts(stored: Architecture, settings: NetworkSettings) -> list[str]:
    """The stored flags and values that the settings contradict. The default size contradicts none."""
    size = {} if settings.size == "small" else SIZES[settings.preset, settings.size]
    wanted = (
        {"preset": settings.preset, "variant": settings.variant} | size | given(settings, WEIGHT_SETTINGS)
    )
    found = asdict(stored) | {"preset": stored.kind}
    return [f"{flag(name)} {found[name]}" for name, value in wanted.items() if found[name] != value]


@torch.no_grad()
def average_encoders(encoders: Sequence[Encoder], weights: Sequence[float]) -> Encoder:
    """The weighted mean of encoders that were fitted from one start."""
    for other in encoders[1:]:
        _check_averageable(encoders[0], other)
    average = copy.deepcopy(encoders[0])
    shares = [float(weight) / float(sum(weights)) for weight in weights]
    first = encoders[0].state_dict()
    for encoder, share in zip(encoders, shares, strict=True):
        for (name, mean), own in zip(
            average.state_dict().items(), encoder.state_dict().values(), strict=True
        ):
            mean.add_(
                own.to(mean.device) - first[name], alpha=share
            )  # Equal weights stay exactly as they are.
    return average


def _check_averageable(first: Encoder, other: Encoder) -> None:
    ours, theirs = asdict(first.architecture), asdict(other.architecture)
    differences = [f"{name} {ours[name]} and {theirs[name]}" for name in ours if ours[name] != theirs[name]]
    if any(ours[name] != theirs[name] for name in ours if name != "seed"):
        raise DataError(
            f"The encoders have different shapes ({', '.join(differences)}).\n"
            "Fit every site with the same settings."
        )
    if differences or first.start != other.start:
        raise DataError(
            "The encoders were fitted from different starts, so their mean would be meaningless.\n"
            + remedies.SITES_START
        )

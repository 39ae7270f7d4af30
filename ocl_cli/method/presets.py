"""The parts before and after the encoder, as a preset and the settings that override it choose them."""

from typing import NamedTuple

from ocl_cli.method.alignment.anchor.aligner import Anchor
from ocl_cli.method.alignment.base import Aligner
from ocl_cli.method.alignment.identity import IdentityAligner
from ocl_cli.method.decoding.decoders import Decoder, EvidenceDecoder
from ocl_cli.settings.network import NetworkSettings

ALIGNERS: dict[str, type[Aligner]] = {"anchor": Anchor, "none": IdentityAligner}


class Parts(NamedTuple):
    """Named as the model's fields."""

    aligner: type[Aligner]
    decoder: type[Decoder]


def parts(settings: NetworkSettings) -> Parts:
    """The published network's columns are no class scores, so its SVM reads them as they are."""
    return Parts(ALIGNERS[settings.chosen("aligner")], Decoder if settings.published else EvidenceDecoder)

"""A preset is one choice of aligner, encoder and decoder. Its encoder is the network of the same name."""

from typing import NamedTuple

from ocl_cli.method.alignment.anchor.aligner import Anchor
from ocl_cli.method.alignment.base import Aligner
from ocl_cli.method.alignment.identity import IdentityAligner
from ocl_cli.method.decoding.decoders import Decoder, EvidenceDecoder


class Preset(NamedTuple):
    """The parts before and after the encoder."""

    aligner: type[Aligner]
    decoder: type[Decoder]


PRESETS = {"anchored": Preset(Anchor, EvidenceDecoder), "paper": Preset(IdentityAligner, Decoder)}

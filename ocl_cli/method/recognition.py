"""Knowing a training participant again by their data, whatever they are called."""

from collections.abc import Sequence
from typing import Any

from ocl_cli.participant import Labelled, Labels, Participant

Fingerprint = dict[str, Any]
"""What a model keeps of one participant. JSON can hold it."""


def fingerprints_of(training: Sequence[Labelled]) -> list[Fingerprint]:
    """The record that a model fitted on these participants keeps."""
    return [{"name": one.participant.name} for one in training]


def guard_training(training: Sequence[Labelled], start: str) -> Sequence[Labelled]:
    """The participants to fit on, given the encoder's start."""
    return training


def guard_decoding(
    participant: Participant, known: Labels | None, seen: Sequence[Fingerprint]
) -> Participant:
    """The participant to decode with a model that saw these."""
    return participant


def guard_merging(sites: Sequence[Sequence[Fingerprint]]) -> list[Fingerprint]:
    """The record of a model that is merged from these."""
    return [one for site in sites for one in site]

"""Warnings where the same data are used twice, whatever the participants are called."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ocl_cli.copies import compared_voxels, copied_runs, shares_samples
from ocl_cli.method.cache import kept
from ocl_cli.method.fingerprints import Fingerprint, fingerprint, matches, signatures, stored_signatures
from ocl_cli.participant import Array, Labelled, Labels, Participant
from ocl_cli.warnings import LeakageWarning

TWINS = "sub-{} has the same images as sub-{}. Trained on one, a model scores too well on the other."


def fingerprints_of(training: Sequence[Labelled]) -> list[Fingerprint]:
    """The record that a model keeps of those whose labels it saw."""
    return [fingerprint(one.participant) for one in training if one.has_class.any()]


def fingerprints_of_start(start: str) -> list[Fingerprint]:
    """The record of the model that an encoder starts from. A pretrained encoder has none."""
    from ocl_cli.method import load_model  # A model imports this module.

    folder = Path(start).expanduser()
    if start in ("zero", "random") or not (folder / "model.json").exists():
        return []
    return [one | {"start": True} for one in load_model(folder).fingerprints]


def guard_training(training: Sequence[Labelled]) -> None:
    """Warn of participants who are there twice, and of copies within each."""
    participants = [one.participant for one in training]
    _warn([TWINS.format(*pair) for pair in twins(participants)])
    for participant in participants:
        _warn(copies(participant))


def guard_decoding(
    participant: Participant, known: Labels | None, seen: Sequence[Fingerprint]
) -> Participant:
    """Warn if the model saw this participant's labels, and of copies within their data."""
    sentences = [
        f"The {'init ' * ('start' in one)}model saw the labels of these data, as sub-{one['name']}, "
        "so results for them are in sample. Score a participant whom it was not fitted on."
        for one in (recognised(participant, seen) if seen else [])
    ]
    _warn(sentences[:1] + copies(participant))
    return participant


def guard_merging(sites: Sequence[Sequence[Fingerprint]]) -> list[Fingerprint]:
    """The record of a model that is merged from these, with a warning for everybody who counts twice."""
    _warn(
        [
            f"Models {first + 1} and {second + 1} were both fitted on sub-{name}, who counts twice."
            for first, second, name in shared_participants(sites)
        ]
    )
    return [one for site in sites for one in site]


def recognised(participant: Participant, seen: Sequence[Fingerprint]) -> list[Fingerprint]:
    """Those among `seen` who have some of this participant's data."""
    seen = list(
        {one.get("bits"): one for one in reversed(seen)}.values()
    )  # The start may have seen them too.
    return [
        seen[index] for index in matches(signatures(participant), [stored_signatures(one) for one in seen])
    ]


def twins(participants: Sequence[Participant]) -> list[tuple[str, str]]:
    """The names of each participant who has data of an earlier one, and of that one."""
    pairs = _same_data([signatures(participant) for participant in participants])
    return [(participants[later].name, participants[earlier].name) for later, earlier in pairs]


def exact_twins(participants: Sequence[Participant], targets: Sequence[int]) -> list[tuple[int, int]]:
    """The positions of each target and of everybody with a copy of their data, by the fine bits alone."""
    people = [signatures(participant) for participant in participants]
    pairs = [(index, other) for index in targets for other in matches(people[index], people, exact=True)]
    return [(index, other) for index, other in pairs if index != other]


def shared_participants(sites: Sequence[Sequence[Fingerprint]]) -> list[tuple[int, int, str]]:
    """The positions of two models that were fitted on one participant, and that participant's name."""
    people = [(index, one) for index, site in enumerate(sites) for one in site if not one.get("start")]
    pairs = [(people[i], people[j]) for i, j in _same_data([stored_signatures(one) for _, one in people])]
    return [(first, second, one["name"]) for (second, one), (first, _) in pairs if first != second]


@kept
def copies(participant: Participant) -> list[str]:
    """A sentence for a run that copies another, and for a shared stimulus that copies the samples."""
    return list(_copies(participant))


def _copies(participant: Participant) -> Iterator[str]:
    samples, usable = np.asarray(participant.samples), np.flatnonzero(participant.usable)
    voxels = compared_voxels((samples[usable[:1]] != samples[usable[1:8]]).any(0))
    values, runs = samples[:, voxels][usable], participant.runs[usable]
    if not np.isfinite(values).all():  # Standardising refuses these, with the cause.
        return
    for _, _, rows in copied_runs(values, runs):
        yield (
            f"{len(rows)} samples of sub-{participant.name}, from row {usable[rows[0]]} on, copy those of an "
            "earlier run. With a run twice even noise scores well. Remove the copy."
        )
    shared = participant.shared
    if shared is not None and shares_samples(np.asarray(shared.samples)[:, voxels], values, runs):
        yield (
            f"The shared stimulus of sub-{participant.name} holds samples that are also decoded, so even "
            "noise scores above chance. Align on other data than those that are scored."
        )


def _same_data(people: Sequence[Array]) -> list[tuple[int, int]]:
    """The positions of each two with the same data, the later one first."""
    pairs = set()
    for index, own in enumerate(people):
        others = [other[:0] if position == index else other for position, other in enumerate(people)]
        pairs |= {(max(index, other), min(index, other)) for other in matches(own, others)}
    return sorted(pairs)


def _warn(sentences: Sequence[str]) -> None:
    for sentence in sentences:
        warnings.warn(sentence, LeakageWarning, stacklevel=3)

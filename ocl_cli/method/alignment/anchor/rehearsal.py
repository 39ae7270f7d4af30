"""Rehearsals: a training participant is left out of the group's sums, and placed as a new one would be.

They show how much each kind of evidence is worth and how often classes come out exchanged, and they give the
encoder and the classifier rows that are as noisy as a new participant's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ocl_cli.method.alignment.anchor.brain import Brain
from ocl_cli.method.alignment.anchor.cues import (
    AMPLITUDE,
    PRIOR_TRUST,
    Patterns,
    reliability,
)
from ocl_cli.method.alignment.anchor.geometry import Geometry
from ocl_cli.method.alignment.anchor.group import Anchor
from ocl_cli.method.alignment.anchor.kernel import run_count
from ocl_cli.method.alignment.anchor.placing import Placing
from ocl_cli.method.alignment.anchor.search import matching
from ocl_cli.method.weighting import fit_weights
from ocl_cli.progress import Progress
from ocl_cli.settings.method import MethodSettings

REHEARSAL_STARTS = 50
CALIBRATED_REHEARSALS = 6
LEAST_OWN_WEIGHT = 0.02
"""A calibration run can make a participant's own patterns useful where, without labels, they were not."""


@dataclass(frozen=True)
class Member:
    """One training participant's part in the group's sums."""

    brain: Brain
    labels: Tensor
    patterns: dict[str, Patterns]
    geometry: Geometry
    naming_geometry: Geometry

    @classmethod
    def of(cls, brain: Brain, labels: Tensor, anchor: Anchor) -> "Member":
        """Given one-hot labels (T, k), of which there are none for a stimulus alone."""
        patterns = {name: Patterns.of(view, labels) for name, view in brain.views.items() if labels.any()}
        geometries = [Geometry.empty(labels.shape[1], labels.device)] * 2
        if labels.any() and run_count(brain.participant) > 1:
            geometries = [
                Geometry.of(kernel, labels) for kernel in (brain.kernel(anchor), brain.naming_kernel(anchor))
            ]
        return cls(brain, labels, patterns, *geometries)


def rehearse(
    anchor: Anchor, members: Sequence[Member], settings: MethodSettings, progress: Progress
) -> tuple[Anchor, list[Tensor]]:
    """The anchor with its weights and its record of exchanges, and the members' coordinates."""
    cue_logits = [
        {
            name: cue.patterns.without(one.patterns[name]).logits(one.brain.views[name])
            for name, cue in anchor.cues.items()
        }
        for one in members
    ]
    blurred_cues = [
        {name: one.brain.blurred(scores, anchor) for name, scores in logits.items()}
        for one, logits in zip(members, cue_logits, strict=True)
    ]
    labels = [one.labels for one in members]
    anchor = _weigh_cues(anchor, blurred_cues, labels)

    placings, own_logits, exchanged = [], [], []
    for member, logits in zip(members, cue_logits, strict=True):
        geometries = (
            anchor.geometry.without(member.geometry),
            anchor.naming_geometry.without(member.naming_geometry),
        )
        placing = Placing(
            anchor, member.brain, settings, logits, torch.zeros_like(member.labels), *geometries
        )
        own, share = _place_and_correct(placing, member.labels)
        # A copy forgets the search, and with it the kernel.
        placings.append(replace(placing))
        own_logits.append(own)
        exchanged += [] if share is None or len(members) < 2 else [share]
        progress("Rehearsing on training participants", len(placings), len(members))

    blurred_own = [
        None if own is None else one.brain.blurred(own, anchor)
        for one, own in zip(members, own_logits, strict=True)
    ]
    anchor = _weigh_all(anchor, blurred_cues, blurred_own, labels)
    if not anchor.decisive_cues:
        anchor = _weigh_calibration(anchor, placings[:CALIBRATED_REHEARSALS], labels)
    anchor = replace(anchor, exchanged=sum(exchanged), tried=len(exchanged))
    coordinates = [
        replace(placing, anchor=anchor).coordinates(own)
        for placing, own in zip(placings, own_logits, strict=True)
    ]
    return anchor, coordinates


def _place_and_correct(placing: Placing, truth: Tensor) -> tuple[Tensor | None, float | None]:
    """A participant's own logits, with only whole-class exchanges put right, and the share of those."""
    if placing.search is None or not truth.any():
        return None, None
    labels, _ = placing.infer(min(placing.settings.restarts, REHEARSAL_STARTS))
    truth, classes = placing.search.kernel.pool(truth).T, placing.anchor.classes
    corrected = labels[matching(labels, truth)]
    agreement = float((labels * truth)[:classes].sum() / (corrected * truth)[:classes].sum().clamp_min(1e-6))
    return placing.own_logits(placing.search.refine(corrected)), max(0.0, 1 - agreement)


def _weigh_cues(anchor: Anchor, logits: Sequence[dict[str, Tensor]], labels: Sequence[Tensor]) -> Anchor:
    """Weigh the cues by how well they predict without a participant's own patterns."""
    cues = {}
    for name, cue in anchor.cues.items():
        least = 0.0 if name == AMPLITUDE else PRIOR_TRUST
        trust, naming_weight = reliability([own[name] for own in logits], labels, least)
        if name == AMPLITUDE and len(labels) < 3:
            trust = naming_weight = 0.0
        cues[name] = replace(cue, trust=trust, naming_weight=naming_weight)
    names = [name for name, cue in cues.items() if cue.trust]
    weights = _weights([[own[name] for own in logits] for name in names], labels, anchor)
    for name, weight in zip(names, weights, strict=True):
        weight *= cues[name].trust
        cues[name] = replace(cues[name], prior_weight=weight, weight=weight)
    return replace(anchor, cues=cues)


def _weigh_all(
    anchor: Anchor,
    logits: Sequence[dict[str, Tensor]],
    own: Sequence[Tensor | None],
    labels: Sequence[Tensor],
) -> Anchor:
    """Weigh the participants' own patterns and the cues together."""
    placed = [index for index, scores in enumerate(own) if scores is not None]
    if not placed:
        return anchor
    names = [name for name, cue in anchor.cues.items() if cue.prior_weight]
    scores = [[scores for scores in own if scores is not None]]
    scores += [[logits[index][name] for index in placed] for name in names]
    own_weight, *weights = _weights(scores, [labels[index] for index in placed], anchor)
    weighed = {
        name: replace(anchor.cues[name], weight=weight) for name, weight in zip(names, weights, strict=True)
    }
    return replace(anchor, cues=anchor.cues | weighed, own_weight=max(own_weight, LEAST_OWN_WEIGHT))


def _weigh_calibration(anchor: Anchor, placings: Sequence[Placing], labels: Sequence[Tensor]) -> Anchor:
    """Weigh inferred patterns against the calibration labels' own, taking each first run as calibration."""
    own, direct, scored = [], [], []
    for blind, truth in zip(placings, labels, strict=False):
        brain = blind.brain
        known = truth * brain.whitened.factor.data.membership[:, :1]
        placing = replace(blind, known=known)
        if placing.search is None or not known[:, : anchor.classes].any(0).all():
            continue
        inferred = placing.search.refine(placing.infer(placing.settings.restarts)[0])
        own.append(brain.blurred(placing.own_logits(inferred), anchor))
        direct.append(brain.blurred(brain.calibration_logits(known)[0], anchor))
        scored.append(truth - known)
    if not own:
        return anchor
    own_weight, weight = _weights([own, direct], scored, anchor)
    return replace(anchor, calibrated_own_weight=max(own_weight, LEAST_OWN_WEIGHT), calibration_weight=weight)


def _weights(scores: Sequence[Sequence[Tensor]], labels: Sequence[Tensor], anchor: Anchor) -> list[float]:
    truth = torch.cat(list(labels))
    rows = truth.any(1)
    pooled = [torch.cat(list(score))[rows] for score in scores]
    return fit_weights(pooled, truth[rows].argmax(1), anchor.proportions.log())

"""How far a participant's class names can be trusted, and what to tell the user about it.

Samples can be told apart with certainty and still carry each other's names, so the chance of that is kept
apart from the chance that one sample is in the wrong cluster.
"""

from dataclasses import dataclass

import numpy as np

from ocl_cli.method.alignment.anchor.cues import AMPLITUDE, COMMON_SPACE, SHARED_STIMULUS
from ocl_cli.method.alignment.anchor.kernel import run_count
from ocl_cli.method.alignment.anchor.placing import Placing
from ocl_cli.participant import Array

SURE_NAMING = 0.85
"""Below this mean chance that a class has its own name, a participant is called ambiguous."""
NOTABLE_EXCHANGES = 0.1
REMEDY = (
    "A calibration run (--calibration-run), a few labels (`ocl suggest`), a shared stimulus (--shared-task) "
    "or data in a common space would help."
)


@dataclass(frozen=True)
class Doubt:
    """The verdict on one participant's naming."""

    naming: Array
    """(k, k) the chance that what is called class a is really class b."""
    evidence: tuple[str, ...]
    notes: tuple[str, ...]
    ambiguous: bool


def assess(placing: Placing, posterior: Array | None) -> Doubt:
    """Temper the search's `posterior` over namings (None without a search) with the training record."""
    anchor, classes = placing.anchor, placing.anchor.classes
    named = placing.known.any(0)[:classes].cpu().numpy() & (posterior is not None)
    cues = [name for name in placing.cue_logits if name != AMPLITUDE and anchor.cues[name].trust]
    by_geometry = posterior is not None and placing.geometry.measured
    evidence = ["labels"] * bool(named.any()) + ["geometry"] * by_geometry + cues

    notes = []
    if run_count(placing.brain.participant) < 2:
        notes.append(
            "With a single run, geometry is off: pairs of samples from one run would decode pure noise."
        )
    if COMMON_SPACE in anchor.cues and COMMON_SPACE not in placing.cue_logits:
        notes.append("This participant is not in the model's common space, so their anatomy is not used.")

    if not cues and not named.any() and (classes == 2 or not by_geometry):
        cause = "two classes have a symmetric geometry" if by_geometry else "there is no geometry to match"
        notes.append(f"Nothing can name the classes, as {cause}: the predictions are guesses. {REMEDY}")
        return Doubt(np.full((classes, classes), 1 / classes), tuple(evidence), tuple(notes), ambiguous=True)

    naming = np.eye(classes) if posterior is None else posterior[:classes, :classes] + 1e-9
    risk = _exchange_risk(placing) * max(classes - 1 - named.sum(), 0) / (classes - 1)
    naming = _capped(naming / naming.sum(1, keepdims=True), max(1 - risk, 1 / classes))
    ambiguous = bool(naming.diagonal().mean() < SURE_NAMING)
    if ambiguous:
        notes.append(
            "The class names are ambiguous: the geometry is nearly symmetric or too weak, so whole classes "
            f"may be exchanged. {REMEDY}"
        )
    elif risk > NOTABLE_EXCHANGES:
        notes.append(
            f"Whole classes may be exchanged: by the training participants' record the risk is {risk:.0%}, "
            f"which caps the confidence. {REMEDY}"
        )
    return Doubt(naming, tuple(evidence), tuple(notes), ambiguous)


def assess_published(classes: int, common_space: bool, calibrated: bool) -> Doubt:
    """The published method has only corresponding columns to go by."""
    notes = ("The published method does not use calibration labels.",) * calibrated
    if common_space:
        return Doubt(np.eye(classes), (COMMON_SPACE,), notes, ambiguous=False)
    reason = (
        "Nothing can name the classes, as the published method needs a common space. Use --preset anchored."
    )
    return Doubt(np.full((classes, classes), 1 / classes), (), (*notes, reason), ambiguous=True)


def _exchange_risk(placing: Placing) -> float:
    """The share of classes that came out under another name when training participants were left out."""
    anchor = placing.anchor
    if not anchor.decisive_cues <= set(placing.cue_logits):
        return 0.5  # The record was earned with a cue that this participant lacks.
    if anchor.decisive_cues and anchor.geometry.counts.max() != 1:
        return anchor.exchanged / max(anchor.tried, 1)
    # A few successes can be luck: Jeffreys' prior adds half a failure.
    return (anchor.exchanged + 0.5) / (anchor.tried + 1)


def _capped(naming: Array, most: float) -> Array:
    """Move what exceeds `most` from the diagonal to the other names, the likelier ones first."""
    own = np.minimum(naming.diagonal(), most)
    others = (naming + 0.01 / len(naming)) * (1 - np.eye(len(naming)))
    return np.diag(own) + others / others.sum(1, keepdims=True) * (1 - own)[:, None]


def planned_evidence(
    preset: str, *, runs: int, common_space: bool, shared_stimulus: bool, calibrated: bool
) -> tuple[str, ...]:
    """The evidence that a held-out participant's design offers, before any data are read."""
    if preset == "paper":
        return (COMMON_SPACE,) * common_space
    offered = {
        "labels": calibrated and runs > 1,
        "geometry": runs > 1,
        COMMON_SPACE: common_space,
        SHARED_STIMULUS: shared_stimulus,
    }
    return tuple(name for name, present in offered.items() if present)

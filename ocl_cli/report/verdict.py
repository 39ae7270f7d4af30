"""The results in a few sentences."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ocl_cli.evaluation.design.check import CUES
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.evaluation.tables import summarise

_UNMIXED = 0.1  # How far above chance permuted labels may leave an honest method.
_UNEVEN = 1.2  # The commonest class's share, relative to an even one.
_ONSET_GAIN = 0.04
_ONSET_AGREEMENT = 0.8  # The share of participants who must gain.


def verdict(results: Results) -> list[str]:
    """The headline first. Alarms are not among these, as they are shown apart."""
    if results.scores.empty:
        return _film(results)
    parts = _headline, _basis, _comparisons, _controls, _caveats
    return [sentence for part in parts for sentence in part(results)]


def better_shift(results: Results) -> float | None:
    """The onset shift at which the diagnostic peaks, if that clearly beats the given one."""
    onsets = results.onsets
    if onsets.empty or not onsets.given.any():
        return None
    wide = onsets.pivot(index="participant_id", columns="onset_shift", values="balanced_accuracy")
    best = wide.columns[int(wide.mean().argmax())]
    gains = wide[best] - wide[onsets[onsets.given].onset_shift.iloc[0]]
    return float(best) if gains.mean() > _ONSET_GAIN and (gains > 0).mean() >= _ONSET_AGREEMENT else None


def joined(words: Sequence[str]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def format_p(p: float) -> str:
    """`p < 0.001`, or `p = 0.123`."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _headline(results: Results) -> list[str]:
    row, tests = results.ours, results.our_tests
    level, p = f"the chance level of {round(row.balanced_chance, 3)}", format_p(results.p or 1)
    if results.above_chance:
        finding = f"is above {level}" + " and above what the design alone gives" * ("design" in tests)
    elif tests["group"].p < LEVEL <= (results.p or 1):
        finding = f"is not shown to be above what the design alone gives, though it exceeds {level}"
    else:
        finding = f"is not shown to be above {level}"
    if not results.above_chance and (results.p or 1) < LEVEL:
        p = "see the controls"
    sentences = [
        f"ocl decodes held-out participants with a balanced accuracy of {row.balanced_accuracy:.2f} (95% "
        f"interval {row.low:.2f} to {row.high:.2f}, {row.participants} participants), which {finding} ({p})."
    ]
    if (smallest := tests["group"].smallest_p) >= LEVEL:
        sentences.append(
            f"The study is too small to reach p < {LEVEL}: with so few participants and classes, even "
            f"perfect decoding would give {format_p(smallest)}."
        )
    elif results.above_chance and "design" in tests and tests["design"].p == tests["design"].smallest_p:
        sentences.append(
            f"It beat all {tests['design'].draws} surrogates of the design, so only more --surrogates could "
            f"lower that test's p. Against exchanged class names, {format_p(tests['group'].p)}."
        )
    if results.above_chance and row.low <= row.balanced_chance:
        sentences.append(
            "The test shows decoding in these participants. The interval is for the mean of further ones, "
            "and still includes chance: it takes more participants to narrow it."
        )
    return sentences


def _basis(results: Results) -> list[str]:
    return basis(results.evidence, results.ours) if results.above_chance else []


def basis(used: Sequence[str], row: Any) -> list[str]:
    """What a score above chance is evidence of, given the kinds of evidence and its row of the summary."""
    if "labels" in used:
        return [
            "With calibration labels, this shows that the classes differ within each participant. It does "
            "not show that people share their patterns."
        ]
    sentences, by_geometry = [], "geometry" in used
    if shared := [f"the {name}" for name in ("common space", "shared stimulus") if name in used]:
        sentences.append(
            f"It rests on {joined(shared + ['class geometry'] * by_geometry)}, so it shows that people share "
            f"class patterns{', or at least the distances between them' * by_geometry}."
        )
    elif by_geometry:
        sentences.append(
            "It rests on geometry alone, so it shows that people share the distances between classes, and "
            "not that they share the patterns."
        )
    if not shared and row.chance > _UNEVEN * row.balanced_chance:
        sentences.append("The classes' unequal frequencies may have helped to name them.")
    return sentences


def _comparisons(results: Results) -> list[str]:
    """A difference counts if both corrected tests show it. A lead counts only for a score above chance."""
    table = results.comparisons
    clear = (table.p_t_holm < LEVEL) & (table.p_permutation_holm < LEVEL)
    groups = {
        "It is better than": table[clear & (table.difference > 0) & results.above_chance],
        "It is worse than": table[clear & (table.difference < 0)],
        "The corrected tests do not both tell it from": table[~clear],
    }
    sentences = [
        f"{start} {joined([f'{row.method} ({row.difference:+.2f})' for row in rows.itertuples()])}."
        for start, rows in groups.items()
        if len(rows)
    ]
    if len(table) * 0.5 ** (len(results.predictions) - 1) >= LEVEL:
        sentences.append(f"With so few participants, no corrected comparison can reach p < {LEVEL}.")
    return sentences


def _controls(results: Results) -> list[str]:
    if results.controls.empty:
        return ["No control was run, so nothing shows that these scores come from the brain's response."]
    controls, sentences = results.controls[results.controls.control != "design"], []
    if controls.flagged.any():
        sentences.append(
            f"Above chance in a control: {joined(list(controls[controls.flagged].method.unique()))}."
        )
    elif names := list(controls.control.unique()):
        sentences.append(
            f"No method lies above chance in the {joined(names)} control{'s' * (len(names) > 1)}."
        )
    sentences += [
        f"In the {row.control!s} control ocl collapsed to a single class for {row.collapsed!s} of "
        f"{len(results.predictions)} participants, whose scores are then at chance whatever the data."
        for row in results.controls.itertuples()
        if row.method == "ocl" and row.collapsed
    ]
    if (controls.expected > results.ours.balanced_chance + _UNMIXED).any():
        sentences.append("Labels hardly vary within runs, so permuting them there is a weak control.")
    return sentences


def design_caveat(design: pd.DataFrame) -> list[str]:
    """For a confounded design that met no design test."""
    if not design.confounded.any():
        return []
    cues = [CUES[cue][0] for cue in design.cue[design.confounded]]
    return [f"The class goes with {joined(cues)}, and no design test ruled that out as the cause."]


def _caveats(results: Results) -> list[str]:
    sentences = [] if "design" in results.our_tests else design_caveat(results.design)
    if ambiguous := [one.details for one in results.predictions.values() if one.details["ambiguous"]]:
        can_calibrate = all(details["lacks_calibration"] for details in ambiguous)
        sentences.append(
            f"For {len(ambiguous)} of {len(results.predictions)} participants, whole classes may carry each "
            f"other's names{'; calibration labels would settle that' * can_calibrate}."
        )
    if (shift := better_shift(results)) is not None and not results.alarms:
        sentences.append(
            f"The events fit the data better at an onset shift of {shift:g} s: check their timing."
        )
    return sentences


def _film(results: Results) -> list[str]:
    rows = summarise(results.studies, ["method", "control"])
    return [
        f"{row.method} matches {row.accuracy:.2f} of a held-out participant's film segments"
        f"{' on pure noise' * (row.control == 'noise')} (chance {row.chance:.3f})."
        for row in rows.itertuples()
        if row.control == "none" or row.method == "ocl"
    ]

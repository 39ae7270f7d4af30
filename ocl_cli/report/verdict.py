"""The results in a few sentences."""

from collections.abc import Sequence

import pandas as pd

from ocl_cli.evaluation.design.check import CUES, likely_cause
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.evaluation.tables import summarise
from ocl_cli.findings import listed
from ocl_cli.imaging.atlases import ALL

_UNMIXED = 0.1  # How far above chance permuted labels may leave an honest method.
_UNEVEN = 1.2  # The commonest class's share, relative to an even one.
_ONSET_GAIN = 0.04
_ONSET_AGREEMENT = 0.8  # The share of participants who must gain.
_NOT_A_DIFFERENCE = "That one {0} passes and another does not is no evidence that they differ."


def verdict(results: Results) -> list[str]:
    """The headline first. Alarms are not among these, as they are shown apart."""
    if results.ours.empty:
        return _film(results.whole["studies"])
    if not results.our_tests:
        return _first_look(results)
    headline = {"mask": _mask, "regions": _regions, "spheres": _spheres}[results.unit]
    parts = headline, _limits, _basis, _comparisons, _controls, _caveats
    return [sentence for part in parts for sentence in part(results)]


def alarms(results: Results) -> list[str]:
    """A few sentences for each flagged method and control, from its highest score."""
    controls, texts = results.tables["controls"], []
    flagged = controls[controls.flagged].sort_values("balanced_accuracy", ascending=False)
    for (_, control), rows in flagged.groupby(["method", "control"], sort=False):
        row, is_design, start = rows.iloc[0], control == "design", ""
        if results.unit == "regions":
            start = f"In region {row.region}{f' and {len(rows) - 1} more' * (len(rows) > 1)}, "
        elif results.unit == "spheres":
            start = (
                f"In {len(results.explained):,} spheres, " if is_design else "By the spheres' majority vote, "
            )
        texts.append(start + (_design_alarm(results) if is_design else _control_alarm(row)))
    return texts


def better_shift(onsets: pd.DataFrame) -> float | None:
    """The onset shift at which the diagnostic peaks, if that clearly beats the given one."""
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


def _design_alarm(results: Results) -> str:
    test = results.our_tests["design"]
    figures = (
        f" ({test.balanced_accuracy:.2f} against {test.expected:.2f} in the design test, p = {test.p:.2f})"
    )
    return (
        "ocl beats chance, but not surrogate data that have this study's design and no class patterns"
        f"{figures * (results.unit == 'mask')}, so do not report its score as decoding. "
        + likely_cause(results.whole["design"])
    )


def _control_alarm(row: pd.Series) -> str:
    data = "on pure noise" if row.control == "noise" else "with permuted labels"
    return (
        f"{row.method} scores {row.balanced_accuracy:.2f} {data}, above the chance level of "
        f"{row.expected:.2f} (corrected p = {row.p_holm:.1g}). It reads something other than the "
        "brain's response, so do not report its score."
    )


def _first_look(results: Results) -> list[str]:
    is_atlas = results.unit == "regions"
    best = (results.ours[results.ours.region != ALL] if is_atlas else results.ours).iloc[0]
    where = {"mask": "", "regions": f" in the best region, {best.region}", "spheres": " in the best sphere"}
    return [
        f"At a first look, ocl's balanced accuracy on held-out participants is {best.balanced_accuracy:.2f}"
        f"{where[results.unit]} (chance {round(best.balanced_chance, 3)}).",
        "No test and no control was run, so this is no verdict. Drop --quick before you report a score.",
    ]


def _mask(results: Results) -> list[str]:
    row, has_design = results.ours.iloc[0], "design" in results.our_tests
    level, p = f"the chance level of {round(row.balanced_chance, 3)}", format_p(row.p)
    if results.above_chance:
        finding = f"is above {level}" + " and above what the design alone gives" * has_design
    elif len(results.explained):
        finding = f"is not shown to be above what the design alone gives, though it exceeds {level}"
    else:
        finding, p = f"is not shown to be above {level}", "see the controls" if row.p < LEVEL else p
    return [
        f"ocl decodes held-out participants with a balanced accuracy of {row.balanced_accuracy:.2f} (95% "
        f"interval {row.low:.2f} to {row.high:.2f}, {row.participants} participants), which {finding} ({p})."
    ]


def _count(results: Results, passed: int, count: int) -> str:
    level, unit = f"the chance level of {round(results.ours.balanced_chance.iloc[0], 3)}", results.unit
    if passed and not results.above_chance:
        return f"{passed:,} of {count:,} {unit} pass the corrected test, but a control raised an alarm."
    if not passed:
        combined = " It does so in all of them combined." * results.above_chance
        return (
            f"In none of {count:,} {unit} is ocl shown to decode above {level}, corrected for their number."
            + combined
        )
    return (
        f"ocl decodes held-out participants above {level} in {passed:,} of {count:,} {unit} "
        f"(p < {LEVEL}, corrected for their number)."
    )


def _score(row: pd.Series) -> str:
    interval = f"95% interval {row.low:.2f} to {row.high:.2f}"
    return f"{row.balanced_accuracy:.2f} ({interval}, corrected {format_p(row.p)})"


def _regions(results: Results) -> list[str]:
    ours, pairs = results.ours[results.ours.region != ALL], results.tables["pairs"]
    best, passed = ours.iloc[0], results.found[results.found.region != ALL]
    sentences = [
        _count(results, len(passed), len(ours)),
        f"The best region is {best.region}, with a balanced accuracy of {_score(best)}.",
        f"All regions combined score {_score(results.ours[results.ours.region == ALL].iloc[0])}.",
    ]
    if len(rivals := pairs[pairs.region == best.region]):
        beaten = list(rivals.other[rivals.p < LEVEL])
        whom = joined(beaten) if len(beaten) <= 3 else f"{len(beaten)} of the next {len(rivals)} regions"
        sentences.append(
            f"By corrected paired tests, {best.region} is ahead of {whom or 'no other region'}. "
            + _NOT_A_DIFFERENCE.format("region")
        )
    if explained := list(results.explained.region):
        sentences.append(f"Above chance, but not above what the design alone gives: {listed(explained)}.")
    if unsure := list(passed.region[passed.n_ambiguous > 0]):
        sentences.append(
            f"For some participants, whole classes may carry each other's names in: {listed(unsure)}."
        )
    return sentences


def _spheres(results: Results) -> list[str]:
    peak, explained = results.ours.iloc[0], len(results.explained)
    return [
        _count(results, len(results.found), len(results.ours)),
        f"The best sphere, at ({peak.x:g}, {peak.y:g}, {peak.z:g}) mm, has a balanced accuracy of "
        f"{_score(peak)}. Being the best of many, that overstates it.",
        *[f"{explained:,} spheres lie above chance, but not above what the design alone gives."]
        * bool(explained),
    ]


def _limits(results: Results) -> list[str]:
    """What the number of participants and of surrogates lets the tests show."""
    tests, row, sentences = results.our_tests, results.ours.iloc[0], []
    if (smallest := tests["group"].smallest_p) >= LEVEL:
        return [
            f"The study is too small to reach p < {LEVEL}: with so few participants and classes, even "
            f"perfect decoding would give {format_p(smallest)}."
        ]
    if not (results.above_chance and results.unit == "mask"):
        return []
    if "design" in tests and tests["design"].p == tests["design"].smallest_p:
        sentences.append(
            f"It beat all {tests['design'].draws} surrogates of the design, so only more --surrogates could "
            f"lower that test's p. Against exchanged class names, {format_p(tests['group'].p)}."
        )
    if row.low <= row.balanced_chance:
        sentences.append(
            "The test shows decoding in these participants. The interval is for the mean of further ones, "
            "and still includes chance: it takes more participants to narrow it."
        )
    return sentences


def _basis(results: Results) -> list[str]:
    """What a score above chance is evidence of, by what aligned the participants in the best place."""
    if not results.above_chance:
        return []
    row = results.found.iloc[0]
    if results.unit == "spheres":
        return [
            "It rests on the common space, so it shows that people share class patterns somewhere in such a "
            f"sphere, not at its centre. {_NOT_A_DIFFERENCE.format('sphere')}"
        ]
    if "labels" in row.evidence:
        return [
            "With calibration labels, this shows that the classes differ within each participant. It does "
            "not show that people share their patterns."
        ]
    sentences, by_geometry = [], "geometry" in row.evidence
    if shared := [f"the {name}" for name in ("common space", "shared stimulus") if name in row.evidence]:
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
    table, subject = (
        results.whole["comparisons"],
        "It" if results.unit == "mask" else "In all regions combined, ocl",
    )
    clear, has_passed = (
        (table.p_t_holm < LEVEL) & (table.p_permutation_holm < LEVEL),
        ALL in set(results.found.region),
    )
    groups = {
        f"{subject} is better than": table[
            clear & (table.difference > 0) & has_passed & results.above_chance
        ],
        f"{subject} is worse than": table[clear & (table.difference < 0)],
        f"{subject} does not differ significantly, after correction, from": table[~clear],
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
    if results.tables["controls"].empty:
        return ["No control was run, so nothing shows that these scores come from the brain's response."]
    controls, sentences = results.tables["controls"].query("control != 'design'"), []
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
        for row in results.whole["controls"].itertuples()
        if row.method == "ocl" and row.collapsed
    ]
    if (controls.expected > results.ours.balanced_chance.iloc[0] + _UNMIXED).any():
        sentences.append("Labels hardly vary within runs, so permuting them there is a weak control.")
    return sentences


def _caveats(results: Results) -> list[str]:
    design, controls, sentences = results.whole["design"], results.tables["controls"], []
    if design.confounded.any() and "design" not in {*results.our_tests, *controls.control}:
        cues = [CUES[cue][0] for cue in design.cue[design.confounded]]
        sentences.append(
            f"The class goes with {joined(cues)}, and no design test ruled that out as the cause."
        )
    ambiguous = [one.details for one in results.predictions.values() if one.details["ambiguous"]]
    if ambiguous and results.unit == "mask":
        can_calibrate = all(details["lacks_calibration"] for details in ambiguous)
        sentences.append(
            f"For {len(ambiguous)} of {len(results.predictions)} participants, whole classes may carry each "
            f"other's names{'; calibration labels would settle that' * can_calibrate}."
        )
    if (shift := better_shift(results.whole["onsets"])) is not None and not controls.flagged.any():
        sentences.append(
            f"The events fit the data better at an onset shift of {shift:g} s: check their timing."
        )
    return sentences


def _film(studies: pd.DataFrame) -> list[str]:
    return [
        f"{row.method} matches {row.accuracy:.2f} of a held-out participant's film segments"
        f"{' on pure noise' * (row.control == 'noise')} (chance {row.chance:.3f})."
        for row in summarise(studies, ["method", "control"]).itertuples()
        if row.control == "none" or row.method == "ocl"
    ]

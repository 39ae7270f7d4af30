"""The results in a few sentences that can be quoted."""

import pandas as pd

from ocl_cli.evaluation.design.check import CUES, cue_name
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.findings import listed
from ocl_cli.imaging.atlases import ALL
from ocl_cli.report import findings
from ocl_cli.report.phrases import format_chance, format_p, format_spread, joined, subject_of
from ocl_cli.report.target_text import further_measures
from ocl_cli.targets import Quantity

_UNMIXED = 0.1  # How far above chance permuted labels may leave an honest method.
_UNEVEN = 1.2  # The commonest class's share, relative to an even one.
_VISIBLE_LEAD, _MOST_NAMED = 0.01, 5
_FEW = 6  # With fewer participants, a single shared contrast cannot be shown.
_ONSET_GAIN = 0.04
_ONSET_AGREEMENT = 0.8  # The share of participants who must gain.
_NO_VERDICT = "No test and no control was run, so this is no verdict. Drop --quick before you report a score."


def verdict(results: Results) -> list[str]:
    """The answer, what it rests on, and then the rest. Alarms are shown apart."""
    if results.ours.empty:
        return _film(results)
    if not results.is_tested:
        return [_first_look(results), _NO_VERDICT, *further_measures(results), *findings.time_course(results)]
    answer, *details = {"mask": _mask, "regions": _regions, "spheres": _spheres}[results.unit](results)
    parts = (
        findings.effects,
        findings.time_course,
        findings.side_by_side,
        _comparisons,
        _controls,
        _design,
        _caveats,
    )
    rest = [sentence for part in parts for sentence in part(results)]
    if results.is_within:
        shared = [_basis(results)] * bool(results.shared_patterns)
        return [answer, *further_measures(results), findings.prevalence(results), *details, *shared, *rest]
    return [answer, *further_measures(results), _too_small(results) or _basis(results), *details, *rest]


def better_shift(onsets: pd.DataFrame) -> float | None:
    """The onset shift at which the diagnostic peaks, if that clearly beats the given one."""
    if onsets.empty or not onsets.given.any():
        return None
    wide = onsets.pivot(index="participant_id", columns="onset_shift", values="balanced_accuracy")
    best = wide.columns[int(wide.mean().argmax())]
    gains = wide[best] - wide[onsets[onsets.given].onset_shift.iloc[0]]
    return float(best) if gains.mean() > _ONSET_GAIN and (gains > 0).mean() >= _ONSET_AGREEMENT else None


def _single(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Without the combination of all regions."""
    return rows[rows.region != ALL] if results.unit == "regions" else rows


def _first_look(results: Results) -> str:
    best = _single(results, results.ours).iloc[0]
    where = {"mask": "", "regions": f" in the best region, {best.region}", "spheres": " in the best sphere"}
    return (
        f"At a first look, {subject_of(results).lower()} is {best.score:.2f}"
        f"{where[results.unit]} (chance {format_chance(best.score_chance)})."
    )


def _finding(results: Results, p: float, is_explained: bool, design: str | None) -> str:
    """Whether one score is above chance, and above the `design` if that was tested."""
    if results.above_chance:
        return f"This is above chance{f' and above {design}' * bool(design)} ({format_p(p)})."
    if is_explained:
        return f"This is not significantly above {design} ({format_p(p)})."
    if p < LEVEL:
        return "This does not count as above chance: see the controls."
    return f"This is not significantly above chance ({format_p(p)})."


def _mask(results: Results) -> list[str]:
    row, design = results.ours.iloc[0], "what the design alone gives" * ("design" in results.our_tests)
    return [
        f"{subject_of(results)} is {row.score:.2f} (chance "
        f"{format_chance(row.score_chance)}; {format_spread(row)}). "
        + _finding(results, row.p, bool(len(results.explained)), design)
    ]


def _count(results: Results) -> str:
    passed, count = (len(_single(results, rows)) for rows in (results.found, results.ours))
    chance, unit = f"chance ({format_chance(results.ours.score_chance.iloc[0])})", results.unit
    bar = chance + " and above what the design alone gives" * ("design" in results.our_tests)
    if passed and not results.above_chance:
        return f"{passed:,} of {count:,} {unit} pass the corrected test, but a control raised an alarm."
    start = f"{subject_of(results)} is"
    if not passed:
        combined = " In all of them combined, it is." * results.above_chance
        return f"{start} significantly above {bar} in none of {count:,} {unit}, after correction.{combined}"
    return f"{start} above {bar} in {passed:,} of {count:,} {unit} (p < {LEVEL}, family-wise corrected)."


def _score(row: pd.Series) -> str:
    return f"{row.score:.2f} ({format_spread(row)}; corrected {format_p(row.p)})"


def _regions(results: Results) -> list[str]:
    passed, pairs = _single(results, results.found), results.tables["pairs"]
    combined = results.ours[results.ours.region == ALL].iloc[0]
    sentences = [_count(results), f"All regions combined score {_score(combined)}."]
    if len(passed):
        best = passed.iloc[0]
        sentences.insert(1, f"The best region that passed is {best.region}, with {_score(best)}.")
        if len(rivals := pairs[pairs.region == best.region]) and not results.is_single_case:
            beaten = list(rivals.other[rivals.p < LEVEL])
            whom = joined(beaten) if len(beaten) <= 3 else f"{len(beaten)} of the next {len(rivals)} regions"
            sentences.append(
                f"After correction, {best.region} scores significantly higher than "
                f"{whom or 'no other region'}. That one region passes and another does not is no evidence "
                "that they differ."
            )
    if explained := list(results.explained.region):
        sentences.append(f"Above chance, but not above what the design alone gives: {listed(explained, 8)}.")
    if not results.target and (unsure := list(passed.region[passed.n_ambiguous > 0])):
        sentences.append(f"For some participants, whole classes may be swapped in: {listed(unsure, 8)}.")
    return sentences + _ahead_in_regions(results)


def _ahead_in_regions(results: Results) -> list[str]:
    """The baselines that score higher than ocl in a region where either of the two passed."""
    ours, tests, sentences = (
        _single(results, results.ours).set_index("region"),
        results.tables["comparisons"],
        [],
    )
    for method, rows in _single(results, results.places).groupby("method", sort=False):
        theirs = rows.set_index("region")
        lead = (theirs.score - ours.score).dropna()
        lead = lead[(theirs.p.combine(ours.p, min) < LEVEL) | (ours.p < LEVEL)]
        if len(ahead := lead[lead >= _VISIBLE_LEAD]):
            own = tests[(tests.method == method) & tests.region.isin(ahead.index)]
            clear = list(own.region[own.p * len(ours) < LEVEL])
            sentences.append(
                f"The {method} baseline scores higher than ocl in {len(ahead)} of the {len(lead)} regions in "
                f"which either passed, most in {ahead.idxmax()} ({ahead.max():+.2f}). After correction, this "
                f"is significant in {listed(clear, 8)}{' of them' * (not clear)}."
            )
    return sentences


def _spheres(results: Results) -> list[str]:
    sentences = [_count(results)]
    if len(results.found):
        peak = results.found.iloc[0]
        owner = f" in {peak.participant_id}" if "participant_id" in peak else ""
        sentences.append(
            f"The best sphere that passed, at ({peak.x:g}, {peak.y:g}, {peak.z:g}) mm{owner}, scores "
            f"{_score(peak)}. As the best of many, that is an overestimate. The information lies somewhere "
            "in a sphere, not necessarily at its centre."
        )
    if explained := len(results.explained):
        sentences.append(
            f"{explained:,} spheres lie above chance, but not above what the design alone gives."
        )
    return sentences


def _too_small(results: Results) -> str:
    smallest = results.our_tests["group"].smallest_p
    if smallest < LEVEL or results.above_chance:
        return ""
    return (
        f"The study is too small to reach p < {LEVEL}: with so few participants"
        f"{' and classes' * (not results.target)}, even perfect decoding would give {format_p(smallest)}."
    )


def _basis(results: Results) -> str:
    """Whether people share class patterns and, if that is not shown, what else named the classes."""
    ours, p = results.ours, "corrected " * (results.unit != "mask") + format_p(results.ours.p_patterns.min())
    kind = "patterns for the target" if isinstance(results.target, Quantity) else "class patterns"
    if results.shared_patterns:
        count, where = (_single(results, ours).p_patterns < LEVEL).sum(), ""
        if results.unit != "mask":
            where = f" in {count:,} of these {results.unit}" if count else " in all regions together"
        return (
            f"People share {kind}{where}: their class means agree beyond any difference in the "
            f"strength of one common response ({p if results.unit == 'mask' else f'corrected p < {LEVEL}'})."
        )
    if results.shared_patterns is None:
        start = f"Shared {kind} cannot be tested without a common space or a shared stimulus."
    elif results.our_tests["patterns"].smallest_p >= LEVEL:
        start = f"There are too few participants to show shared {kind}."
    else:
        start = f"Shared {kind} were not shown ({p})."
    return f"{start} {_named_by(results)}" if results.above_chance and not results.target else start


def _named_by(results: Results) -> str:
    found, mean = results.found, results.whole["summary"].iloc[0]
    evidence = found.evidence.iloc[0]
    if "labels" in evidence:
        return (
            "The score rests on calibration labels, so it shows that the classes differ within each person."
        )
    if (found.p_strength < LEVEL).any():
        return (
            "The classes differ in the strength of one response, as far as the test can tell. Order, "
            "duration or attention can produce that."
        )
    by_geometry = results.unit != "spheres" and evidence != "connectivity"
    causes = {
        "connectivity at rest": "connectivity" in evidence,
        "their unequal frequencies": mean.chance > _UNEVEN * mean.score_chance,
        "the distances between them": mean.score_chance < 0.5 and by_geometry,
        "the strength of one response": results.shared_patterns is not None and mean.participants < _FEW,
        "shared patterns too weak for this test": results.shared_patterns is not None,
    }
    named = [cause for cause, applies in causes.items() if applies]
    if not named:
        return "The classes can have been told apart by the strength of the region's mean response."
    return f"The classes {'can have been' if named[1:] else 'were'} told apart by {joined(named, 'or by')}."


def _differences(table: pd.DataFrame, start: str, may_lead: bool, participants: int) -> list[str]:
    """A lead counts only for a score above chance."""
    if participants == 1:
        return ["With one participant, the differences between methods cannot be tested."] * bool(len(table))
    clear = table.p < LEVEL
    groups = {
        "scores significantly higher than": table[clear & (table.difference > 0) & may_lead],
        "scores significantly lower than": table[clear & (table.difference < 0)],
        "does not differ significantly from": table[~clear],
    }
    parts = [
        f"{relation} {joined([f'{row.method} ({row.difference:+.2f})' for row in rows.itertuples()])}"
        for relation, rows in groups.items()
        if len(rows)
    ]
    sentences = [f"{start} {'; it '.join(parts)}."] * bool(parts)
    if len(table) * 0.5 ** (participants - 1) >= LEVEL:
        sentences.append(f"With so few participants, no corrected comparison can reach p < {LEVEL}.")
    return sentences


def _comparisons(results: Results) -> list[str]:
    start = "After correction, ocl" if results.unit == "mask" else "In all regions combined, ocl"
    may_lead = results.above_chance and ALL in set(results.found.region)
    return _differences(results.whole["comparisons"], start, may_lead, len(results.predictions))


def _controls(results: Results) -> list[str]:
    if results.tables["controls"].empty:
        return ["No control was run, so nothing shows that these scores come from the brain's response."]
    controls, sentences = results.tables["controls"].query("control != 'design'"), []
    data = [
        {"noise": "on pure noise", "permuted": "with permuted labels"}[one]
        for one in controls.control.unique()
    ]
    if methods := list(controls[controls.flagged].method.unique()):
        sentences.append(f"A control lies above chance for {joined(methods)}.")
    elif data:
        sentences.append(f"No method scores above chance {joined(data, 'or')}.")
    collapsed = results.whole["controls"].query("method == 'ocl' and collapsed > 0")
    sentences += [
        f"In the {joined(list(rows.control))} control{'s' * (len(rows) > 1)} ocl predicted a single class "
        f"for {count!s} of {len(results.predictions)} participants, whose scores are then at chance whatever "
        "the data."
        for count, rows in collapsed.groupby("collapsed")
    ]
    if (controls.expected > results.ours.score_chance.iloc[0] + _UNMIXED).any():
        sentences.append("Labels hardly vary within runs, so permuting them there is a weak control.")
    return sentences


def _design(results: Results) -> list[str]:
    """What else goes with the class, and what could not be looked at."""
    design, sentences, noun = results.whole["design"], [], results.measure.noun
    confounded, is_column = design[design.confounded], ~design.cue.isin(list(CUES))
    lacking = [
        word for cue, word in (("time", "onset"), ("duration", "duration")) if cue not in set(design.cue)
    ]
    if lacking:
        subject = "Timing" if "onset" in lacking else "The events' duration"
        sentences.append(
            f"{subject} was not tested, because the estimates come with no {joined(lacking, 'or')} column. "
            f"If the {noun} goes with {joined(lacking, 'or').replace('onset', 'order')}, that alone can be "
            "decoded."
        )
    cues = [cue_name(cue) for cue in confounded.cue[~is_column]]
    if cues and "design" not in {*results.our_tests, *results.tables["controls"].control}:
        sentences.append(
            f"The {noun} goes with {joined(cues)}, and no design test ruled that out as the cause."
        )
    if results.control_for:
        sentences.append(
            f"These scores are controlled for {joined(results.control_for)}: that effect was regressed out, "
            "and only counterbalanced events were scored."
        )
    controlled = [f"the column {name!r}" for name in results.control_for]
    if columns := [name for cue in confounded.cue[is_column] if (name := cue_name(cue)) not in controlled]:
        sentences.append(
            f"The {noun} goes with {joined(columns[:_MOST_NAMED])}, so the score may reflect that instead."
            + " See --control-for." * (not results.target)
        )
    return sentences


def _caveats(results: Results) -> list[str]:
    sentences = []
    ambiguous = [one.details for one in results.predictions.values() if one.details["ambiguous"]]
    if ambiguous and results.unit == "mask" and not results.target:
        can_calibrate = all(details["lacks_calibration"] for details in ambiguous)
        sentences.append(
            f"For {len(ambiguous)} of {len(results.predictions)} participants, whole classes may be swapped"
            f"{'; calibration labels would settle that' * can_calibrate}."
        )
    shift = better_shift(results.whole["onsets"])
    if shift is not None and not results.tables["controls"].flagged.any():
        sentences.append(
            f"The events fit the data better at an onset shift of {shift:g} s: check their timing."
        )
    return sentences


def _film(results: Results) -> list[str]:
    scores, tests = results.film_scores, results.our_tests
    row = scores.query("method == 'ocl' and control == 'none'").iloc[0]
    answer = (
        f"Time-segment matching accuracy in held-out participants is {row.accuracy:.2f} (chance "
        f"{format_chance(row.chance)}; {format_spread(row)})."
    )
    if (p := results.film_p) is None:
        return [answer, _NO_VERDICT]
    design = "what the start of each run alone gives" * ("film design" in tests)
    means = {
        kind: pd.Series(
            [one.details[kind].mean() for one in results.film.values() if kind in one.details]
        ).mean()
        for kind in ("isc_before", "isc_after")
    }
    before = f", against {means['isc_before']:.2f} before" * bool(pd.notna(means["isc_before"]))
    sentences = [
        f"{answer} {_finding(results, p, 'design' in results.film_alarms, design)}",
        "Participants were aligned on the first half of the film, and tested on the second. There, the mean "
        f"inter-subject correlation is {means['isc_after']:.2f} after alignment{before}.",
    ]
    if len(compared := results.whole["films"]):
        matching = compared[compared.measure == "accuracy"]
        sentences += _differences(matching, "After correction, ocl", results.above_chance, row.participants)
    return sentences + ["No control for the start of runs was run."] * (not design)

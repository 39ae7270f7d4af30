"""The results in a few sentences."""

from collections.abc import Sequence
from typing import Any

from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.evaluation.tables import summarise

_UNMIXED = 0.1  # How far above chance permuted labels may leave an honest method.
_ONSET_GAIN = 0.04
_ONSET_AGREEMENT = 0.8  # The share of participants who must gain.


def verdict(results: Results) -> list[str]:
    """The headline first. Alarms are not among these, as they are shown apart."""
    if results.scores.empty:
        return _film(results)
    return [_headline(results), *_comparisons(results), *_controls(results), *_caveats(results)]


def ours(results: Results) -> Any:
    """The summary's row for ocl on the real data."""
    summary = results.summary
    return summary[(summary.method == "ocl") & (summary.control == "none")].iloc[0]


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


def _headline(results: Results) -> str:
    row = ours(results)
    relation = "above" if row.low > row.balanced_chance else "not shown to be above"
    return (
        f"ocl decodes held-out participants with a balanced accuracy of {row.balanced_accuracy:.2f} "
        f"(95% interval {row.low:.2f} to {row.high:.2f}, {row.participants} participants), which is "
        f"{relation} the chance level of {round(row.balanced_chance, 3)}."
    )


def _comparisons(results: Results) -> list[str]:
    table = results.comparisons
    clear = table.p_t_holm < LEVEL
    groups = {
        "It is better than": table[clear & (table.difference > 0)],
        "It is worse than": table[clear & (table.difference < 0)],
        "The corrected t-test cannot tell it from": table[~clear],
    }
    return [
        f"{start} {joined([f'{row.method} ({row.difference:+.2f})' for row in rows.itertuples()])}."
        for start, rows in groups.items()
        if len(rows)
    ]


def _controls(results: Results) -> list[str]:
    controls = results.controls
    if controls.empty:
        return ["No control was run, so nothing shows that these scores come from the brain's response."]
    if controls.flagged.any():
        return [f"Above chance in a control: {joined(list(controls[controls.flagged].method.unique()))}."]
    names = list(controls.control.unique())
    return [f"No method lies above chance in the {joined(names)} control{'s' * (len(names) > 1)}."]


def _caveats(results: Results) -> list[str]:
    sentences = []
    if (results.controls.expected > ours(results).balanced_chance + _UNMIXED).any():
        sentences.append("Labels hardly vary within runs, so permuting them there is a weak control.")
    if ambiguous := [one.details for one in results.predictions.values() if one.details["ambiguous"]]:
        can_calibrate = all(details["lacks_calibration"] for details in ambiguous)
        sentences.append(
            f"For {len(ambiguous)} of {len(results.predictions)} participants, whole classes may carry each "
            f"other's names{'; calibration labels would settle that' * can_calibrate}."
        )
    if (shift := better_shift(results)) is not None:
        sentences.append(
            f"The events fit the data better at an onset shift of {shift:g} s: check their timing."
        )
    if len(results.comparisons) * 0.5 ** (len(results.predictions) - 1) >= LEVEL:
        sentences.append("With so few participants, no corrected permutation test can reach p < 0.05.")
    return sentences


def _film(results: Results) -> list[str]:
    rows = summarise(results.studies, ["method", "control"])
    return [
        f"{row.method} matches {row.accuracy:.2f} of a held-out participant's film segments"
        f"{' on pure noise' * (row.control == 'noise')} (chance {row.chance:.3f})."
        for row in rows.itertuples()
        if row.control == "none" or row.method == "ocl"
    ]

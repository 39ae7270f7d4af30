"""From outcomes to the tables that are written and shown."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ocl_cli.evaluation import statistics
from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.evaluation.cross_validation import films
from ocl_cli.evaluation.cross_validation.folds import Fold
from ocl_cli.evaluation.cross_validation.outcomes import Outcome, Prediction
from ocl_cli.evaluation.cross_validation.tasks import FoldTask
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.evaluation.statistics.controls import ALARM_LEVEL, above_chance

Finished = Sequence[tuple[FoldTask, Outcome]]

_MEASURES = ["accuracy", "balanced_accuracy", "rank_accuracy", "chance", "balanced_chance"]
FILM_CORRELATIONS = ["correlation", "prediction_correlation"]
_SCORES = ["method", "control", "participant_id", *_MEASURES, "n_samples", "fold"]


def predictions_of(finished: Finished, method: str, control: str = "none") -> dict[str, Prediction]:
    """One method's predictions over all folds, by participant."""
    found = {
        name: prediction
        for task, outcome in finished
        if (task.method, task.control) == (method, control)
        for name, prediction in outcome.predictions.items()
    }
    return dict(sorted(found.items()))


def folds_table(folds: Sequence[Fold], cohort: Cohort) -> pd.DataFrame:
    """Every participant's part in every fold."""
    rows = [
        (fold.name, f"sub-{name}", role, cohort[name].participant.site)
        for fold in folds
        for role, names in (("training", fold.training), ("test", fold.test))
        for name in names
    ]
    return pd.DataFrame(rows, columns=["fold", "participant_id", "role", "site"])


def scores_table(finished: Finished) -> pd.DataFrame:
    """One row for each method, control and participant."""
    return with_chance(
        pd.DataFrame([row for pair in finished for row in _score_rows(*pair)], columns=_SCORES)
    )


def studies_table(finished: Iterable[tuple[str, str, FoldTask, Outcome]]) -> pd.DataFrame:
    """One row for each study, level, method, control and participant."""
    rows = [
        {"study": study, "level": level, **row}
        for study, level, task, outcome in finished
        for row in _score_rows(task, outcome)
    ]
    return with_chance(pd.DataFrame(rows, columns=["study", "level", *_SCORES, *FILM_CORRELATIONS]))


def summarise(scores: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Means over participants, with the 95% interval of the balanced accuracy."""
    rows = []
    for keys, group in scores.groupby(by, sort=False):
        bounds = statistics.score_interval(group.balanced_accuracy.to_numpy(), group.balanced_chance.mean())
        rows.append([*keys, *group[_MEASURES].mean(), *bounds, len(group)])
    return pd.DataFrame(rows, columns=[*by, *_MEASURES, "low", "high", "participants"])


def summary_table(scores: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    """Means by method and control. An interval reaches down to chance unless the group test rules it out."""
    table, doubted = (
        summarise(scores, ["method", "control"]),
        tests[(tests.test == "group") & (tests.p >= LEVEL)],
    )
    rows = (table.control == "none") & table.method.isin(doubted.method)
    table.loc[rows, "low"] = table[["low", "balanced_chance"]].min(axis=1)
    return table


def comparisons_table(scores: pd.DataFrame, seed: int, measure: str = "balanced_accuracy") -> pd.DataFrame:
    """Paired tests of ocl's measure against each other method's, on the participants they share."""
    real = scores[(scores.control == "none") & scores[measure].notna()]
    wide = real.pivot(index="participant_id", columns="method", values=measure)
    rows = []
    for method in real.method[real.method != "ocl"].unique():
        differences = (wide["ocl"] - wide[method]).dropna().to_numpy()
        rows.append(
            {"method": method, "participants": len(differences), **statistics.paired_tests(differences, seed)}
        )
    columns = ["method", "participants", "difference", "low", "high", "t", "p_t", "p_permutation"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(**{f"{p}_holm": statistics.holm(table[p].to_numpy(float)) for p in columns[-2:]})


def films_table(studies: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The paired tests of segment matching, and of how well each method predicts a participant's data."""
    rows = studies[(studies.study == "films") & (studies.control == "none")]
    if "ocl" not in set(rows.method):
        return pd.DataFrame()
    parts = {name: comparisons_table(rows, seed, name) for name in ("accuracy", "prediction_correlation")}
    return pd.concat(parts, names=["measure"]).reset_index("measure").reset_index(drop=True)


def controls_table(
    finished: Finished, cohorts: Mapping[str, Cohort], tests: pd.DataFrame, seed: int
) -> pd.DataFrame:
    """For each method and control: the score, the null distribution's mean, and the test between them.

    `design` may lie above chance. It is flagged only where a method beats chance, but not the surrogates.
    """
    rows = []
    for method, control in dict.fromkeys((task.method, task.control) for task, _ in finished):
        if control != "none" and (found := predictions_of(finished, method, control)):
            pairs = [(cohorts[control][name], one.predicted[0]) for name, one in found.items()]
            score = np.mean([statistics.balanced_accuracy(one.truth, row) for one, row in pairs])
            collapsed = sum(len(set(row)) == 1 < len(set(one.truth)) for one, row in pairs)
            rows.append((method, control, score, collapsed, *above_chance(pairs, control, seed)))
    table = pd.DataFrame(
        rows, columns=["method", "control", "balanced_accuracy", "collapsed", "expected", "p"]
    )
    is_design, corrected = (table.control == "design").to_numpy(bool), np.full(len(table), np.nan)
    corrected[~is_design] = statistics.holm(table.p.to_numpy(float)[~is_design])
    passed = tests[tests.method == "ocl"].set_index("test").p < LEVEL
    is_explained = bool(passed.get("group") and not passed.get("design", True))
    flagged = (corrected < ALARM_LEVEL) | (is_design & (table.method == "ocl").to_numpy(bool) & is_explained)
    return table.assign(p_holm=corrected, flagged=flagged)


def confusions_table(finished: Finished) -> pd.DataFrame:
    """How often each class was taken for each other, by method and participant; zeros are left out."""
    columns = ["method", "participant_id", "trial_type", "predicted"]
    rows = [
        (task.method, f"sub-{name}", *pair)
        for task, outcome in finished
        if task.control == "none"
        for name, one in outcome.predictions.items()
        for pair in sorted(zip(one.truth.tolist(), one.predicted[0].tolist(), strict=True))
    ]
    return (
        pd.DataFrame(rows, columns=columns).groupby(columns, sort=False).size().reset_index(name="n_samples")
    )


def reliability_table(predictions: Iterable[Prediction]) -> pd.DataFrame:
    """How often ocl was right at each level of its confidence, over all scored samples."""
    pairs = [(one.details["confidence"], one.truth == one.predicted[0]) for one in predictions]
    return statistics.reliability(*map(np.concatenate, zip(*pairs, strict=True))) if pairs else pd.DataFrame()


def timing_table(finished: Finished) -> pd.DataFrame:
    """The seconds that each method took to fit and predict each fold of the real data."""
    rows = [
        (task.method, task.fold.name, outcome.seconds)
        for task, outcome in finished
        if task.control == "none" and outcome.predictions
    ]
    return pd.DataFrame(rows, columns=["method", "fold", "seconds"])


def with_chance(scores: pd.DataFrame) -> pd.DataFrame:
    """A participant with a single class, which no method is told, gets the others' chance level, not 1."""
    single, columns = scores.balanced_chance == 1, ["chance", "balanced_chance"]
    if single.any() and not single.all():
        scores.loc[single, columns] = scores.loc[~single, columns].mean().to_numpy()
    return scores


def _score_rows(task: FoldTask, outcome: Outcome) -> list[dict[str, Any]]:
    rows = []
    for name, prediction in outcome.predictions.items():
        row = {"method": task.method, "control": task.control, "participant_id": f"sub-{name}"}
        scores = statistics.score(prediction.truth, prediction.predicted[0], prediction.details.get("ranks"))
        if task.is_film:
            chance = films.matching_chance(len(prediction.truth))
            scores |= {"chance": chance, "balanced_chance": chance}
            scores |= {name: float(prediction.details.get(name, np.nan)) for name in FILM_CORRELATIONS}
        rows.append({**row, **scores, "fold": task.fold.name})
    return rows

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
from ocl_cli.evaluation.statistics.controls import ALARM_LEVEL, above_chance

Finished = Sequence[tuple[FoldTask, Outcome]]

_MEASURES = ["accuracy", "balanced_accuracy", "chance", "balanced_chance"]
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
    return pd.DataFrame([row for pair in finished for row in _score_rows(*pair)], columns=_SCORES)


def studies_table(finished: Iterable[tuple[str, str, FoldTask, Outcome]]) -> pd.DataFrame:
    """One row for each study, level, method, control and participant."""
    rows = [
        {"study": study, "level": level, **row}
        for study, level, task, outcome in finished
        for row in _score_rows(task, outcome)
    ]
    return pd.DataFrame(rows, columns=["study", "level", *_SCORES, "correlation"])


def summarise(scores: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Means over participants, with the 95% interval of the balanced accuracy."""
    rows = []
    for keys, group in scores.groupby(by, sort=False):
        bounds = np.clip(statistics.interval(group.balanced_accuracy.to_numpy()), 0, 1)
        rows.append([*keys, *group[_MEASURES].mean(), *bounds, len(group)])
    return pd.DataFrame(rows, columns=[*by, *_MEASURES, "low", "high", "participants"])


def comparisons_table(scores: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Paired tests of ocl's balanced accuracy against each other method's, on the participants they share."""
    real = scores[scores.control == "none"]
    wide = real.pivot(index="participant_id", columns="method", values="balanced_accuracy")
    rows = []
    for method in real.method[real.method != "ocl"].unique():
        differences = (wide["ocl"] - wide[method]).dropna().to_numpy()
        rows.append(
            {"method": method, "participants": len(differences), **statistics.paired_tests(differences, seed)}
        )
    columns = ["method", "participants", "difference", "low", "high", "t", "p_t", "p_permutation"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(**{f"{p}_holm": statistics.holm(table[p].to_numpy(float)) for p in columns[-2:]})


def controls_table(finished: Finished, cohorts: Mapping[str, Cohort], seed: int) -> pd.DataFrame:
    """For each method and control: the score, the null distribution's mean, and the test between them."""
    rows = []
    for method, control in dict.fromkeys((task.method, task.control) for task, _ in finished):
        if control != "none" and (found := predictions_of(finished, method, control)):
            people = [cohorts[control][name] for name in found]
            predicted = [prediction.predicted[0] for prediction in found.values()]
            score = np.mean(
                [statistics.balanced_accuracy(one.truth, one.predicted[0]) for one in found.values()]
            )
            rows.append((method, control, score, *above_chance(people, predicted, control, seed)))
    table = pd.DataFrame(rows, columns=["method", "control", "balanced_accuracy", "expected", "p"])
    corrected = statistics.holm(table.p.to_numpy(float))
    return table.assign(p_holm=corrected, flagged=corrected < ALARM_LEVEL)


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


def _score_rows(task: FoldTask, outcome: Outcome) -> list[dict[str, Any]]:
    rows = []
    for name, prediction in outcome.predictions.items():
        row = {"method": task.method, "control": task.control, "participant_id": f"sub-{name}"}
        scores = statistics.score(prediction.truth, prediction.predicted[0])
        if task.is_film:
            chance, correlation = (
                films.matching_chance(len(prediction.truth)),
                prediction.details["correlation"],
            )
            scores |= {"chance": chance, "balanced_chance": chance, "correlation": float(correlation)}
        rows.append({**row, **scores, "fold": task.fold.name})
    return rows

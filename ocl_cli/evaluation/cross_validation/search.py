"""The inner loop: choose each fold's settings on its training participants alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.evaluation.cross_validation.folds import inner_folds
from ocl_cli.evaluation.cross_validation.grids import Grid, grid_for, points
from ocl_cli.evaluation.cross_validation.outcomes import Outcome
from ocl_cli.evaluation.cross_validation.runner import Decode
from ocl_cli.evaluation.cross_validation.tasks import FoldTask
from ocl_cli.evaluation.statistics import balanced_accuracy, interval
from ocl_cli.method.outline import Outline
from ocl_cli.participant import Array
from ocl_cli.settings.evaluation import EvaluationSettings

SMALLEST_GAIN = 0.02
_COLUMNS = ["method", "fold", "settings", "balanced_accuracy", "n_inner", "chosen"]


def search(
    outer: Sequence[FoldTask], evaluation: EvaluationSettings, cohort: Cohort, decode: Decode
) -> tuple[list[FoldTask], pd.DataFrame, list[str]]:
    """The outer tasks with their chosen settings, a table of every point that was tried, and warnings."""
    people = [Outline.of(one.participant) for one in cohort.values()]
    given = {task.method: task.settings for task in outer}
    grids = {name: grid_for(name, settings, evaluation, people) for name, settings in given.items()}
    inner = [_inner_tasks(task, grids[task.method], cohort, evaluation.inner_folds) for task in outer]
    flat = [task for fits in inner for fit in fits for task in fit]
    finished = decode(_sharing_fits(flat), "Searching the grid")
    warnings = [
        f"The search for {task.method} skipped settings that failed: {outcome.failure}"
        for task, outcome in zip(flat, finished, strict=True)
        if outcome.failure
    ]
    outcomes, chosen, rows = iter(finished), [], []
    for task, fits in zip(outer, inner, strict=True):
        scores = [score for fit in fits for score in _scores(fit, [next(outcomes) for _ in fit])]
        tried = points(grids[task.method])
        same = next((i for i, point in enumerate(tried) if task.with_settings(point) == task), None)
        best = choose(scores, same) if any(score is not None for score in scores) else same or 0
        chosen.append(task.with_settings(tried[best]))
        for index, (point, score) in enumerate(zip(tried, scores, strict=False)):
            if score is not None:
                words = " ".join(f"{name}={value}" for name, value in point.items()) or "as given"
                rows.append((task.method, task.fold.name, words, score.mean(), len(score), index == best))
    return chosen, pd.DataFrame(rows, columns=_COLUMNS), warnings


def choose(scores: Sequence[Array | None], given: int | None) -> int:
    """The index of the point to use, from each point's inner scores (None where it failed).

    Few inner participants are noisy, so the given settings stay unless another point is clearly better:
    by `SMALLEST_GAIN` on average, and with the 95% interval of its paired gain above zero.
    """
    usable = {index: score for index, score in enumerate(scores) if score is not None}
    if given not in usable:
        return max(usable, key=lambda index: usable[index].mean())
    gains = {index: score - usable[given] for index, score in usable.items()}
    bounds = {index: interval(gain)[0] for index, gain in gains.items() if gain.mean() >= SMALLEST_GAIN}
    clear = [index for index, bound in bounds.items() if bound > 0]
    return max(clear, key=lambda index: bounds[index], default=given)


def _inner_tasks(outer: FoldTask, grid: Grid, cohort: Cohort, count: int) -> list[list[FoldTask]]:
    """For each of the grid's fits, one task per inner fold."""
    # Choosing settings by their cross-decoding would use the labels of the tested task.
    is_crossed = any(one.participant.tested is not None for one in cohort.values())
    folds = inner_folds(outer.fold, cohort, count) if len(points(grid)) > 1 and not is_crossed else []
    able = [task for fold in folds if (task := replace(outer, fold=fold).testable(cohort)).fold.test]
    return [
        [replace(task.with_settings(fit), classifiers=tried) for task in able] for fit, tried in grid if able
    ]


def _sharing_fits(tasks: Sequence[FoldTask]) -> list[FoldTask]:
    """Make tasks equal where they train alike, by joining their test sets, so that each fit is done once.

    Neighbouring outer folds have half of their inner training sets in common.
    """
    keys = [(task.method, task.fold.training, task.fold.half) for task in tasks]
    tested: dict[object, set[str]] = defaultdict(set)
    for key, task in zip(keys, tasks, strict=True):
        tested[key] |= set(task.fold.test)
    return [
        replace(task, fold=replace(task.fold, test=tuple(sorted(tested[key]))))
        for key, task in zip(keys, tasks, strict=True)
    ]


def _scores(tasks: Sequence[FoldTask], outcomes: Sequence[Outcome]) -> list[Array | None]:
    """For each classifier, the scores of the tasks' own test participants. An outcome may hold others too."""
    if any(outcome.failure for outcome in outcomes):
        return [None] * len(tasks[0].classifiers)
    found = [
        one.predictions[name] for task, one in zip(tasks, outcomes, strict=True) for name in task.fold.test
    ]
    return list(np.array([[balanced_accuracy(one.truth, row) for row in one.predicted] for one in found]).T)

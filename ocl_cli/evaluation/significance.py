"""The two tests behind `p`: is a score above chance, and is it above what the design alone gives?"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ocl_cli.evaluation.cohort import Cohort, Scorable
from ocl_cli.evaluation.cross_validation.folds import Fold, participant_splits, progressive_folds
from ocl_cli.evaluation.cross_validation.runner import Runner
from ocl_cli.evaluation.cross_validation.tasks import METHODS, FoldTask
from ocl_cli.evaluation.statistics import LEVEL, balanced_accuracy
from ocl_cli.method.planning import has_linear_map
from ocl_cli.participant import Array
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings

EXCHANGES = 4999
ALLOWANCE = 1.25
"""A surrogate's gain over chance counts this many times, as no model of the confounds is complete."""

_COLUMNS = ["test", "method", "balanced_accuracy", "expected", "draws", "smallest_p", "p"]
_LARGEST_BATCH = 8


def run_tests(
    methods: Sequence[str],
    folds: Sequence[Fold],
    settings: TrialSettings,
    evaluation: EvaluationSettings,
    runner: Runner,
) -> pd.DataFrame:
    """The group test of each method that learns from others and, for BOLD, the design test of ocl.

    They use the given settings, without the search and without fine-tuning.
    """
    cohort, rows = runner.cohorts["none"], []
    if has_linear_map(settings) and settings.init != "random":
        settings = replace(settings, iterations=0)
    stages = progressive_folds(folds, cohort, evaluation.by_site)
    tested = [method for method in methods if not METHODS[method].sees_labels]
    tasks = [task for method in tested for task in _tasks(method, stages, settings, cohort)]
    finished = list(zip(tasks, runner.run(tasks, "Testing against chance"), strict=True))
    for method in tested:
        found = [
            (cohort[name], prediction.predicted[0])
            for task, outcome in finished
            if task.method == method
            for name, prediction in outcome.predictions.items()
        ]
        rows.append(("group", method, *exchange_test(found, settings.random_seed)))
    if "design" in runner.cohorts and "ocl" in methods:
        halves = folds if evaluation.by_site else participant_splits(Fold("design", tuple(cohort), ()), 2)
        ours = _tasks("ocl", halves, settings, cohort)
        rows.append(("design", "ocl", *_design_test(ours, evaluation.surrogates, runner)))
    return pd.DataFrame(rows, columns=_COLUMNS)


def exchange_test(
    found: Sequence[tuple[Scorable, Array]], seed: int
) -> tuple[float, float, int, float, float]:
    """Rank the mean balanced accuracy among those with each participant's class names exchanged.

    The predictions stay, so they must come from `progressive_folds`: a participant's model was then fitted
    on earlier ones only, and whatever luck those had, this one's names are as likely to fit as any others.
    Calibration labels would follow an exchange of names, so with those it is made in each scored run.
    In cross-decoding they would not: the tested task's names are exchanged against the fitted task's.

    Parameters
    ----------
    found : the tested participants, each with the predictions of their scored samples.
    seed : for the exchanges.

    Returns
    -------
    The score, the null distribution's mean, its size, the smallest p that it can give, and p.
    """
    if not found:
        return np.nan, np.nan, 0, 1.0, 1.0
    generator, score, null, smallest = np.random.default_rng(seed), 0.0, np.zeros(EXCHANGES), 1.0
    for one, predicted in found:
        names, truth, sizes = np.unique(one.truth, return_inverse=True, return_counts=True)
        is_by_run = one.known is not None and one.participant.tested is None
        units, places = one.participant.runs[one.scored] * is_by_run, np.arange(len(names))
        for unit in np.unique(units):
            shares = (truth[units == unit] == places[:, None]) / (sizes[:, None] * len(names) * len(found))
            table = shares @ (predicted[units == unit, None] == names)
            score += table.trace()
            null += table[places, generator.permuted(np.tile(places, (EXCHANGES, 1)), axis=1)].sum(axis=1)
            smallest *= 1 / math.perm(len(names), int(shares.any(axis=1).sum()))
    p = max((1 + np.sum(null >= score - 1e-9)) / (1 + EXCHANGES), smallest)
    return score, null.mean(), EXCHANGES, max(smallest, 1 / (1 + EXCHANGES)), float(p)


def _design_test(
    tasks: Sequence[FoldTask], most: int, runner: Runner
) -> tuple[float, float, int, float, float]:
    """Rank the real score among refitted surrogates, and stop as soon as p cannot come under the level."""
    cohort = runner.cohorts["none"]
    chance = 1 / len({label for one in cohort.values() for label in one.truth})

    def scores(control: str, draws: range) -> list[float]:
        batch = [replace(task, control=control, draw=draw) for draw in draws for task in tasks]
        outcomes = runner.run(batch, "Testing against the design")
        found: dict[int, list[float]] = {draw: [] for draw in draws}
        for task, outcome in zip(batch, outcomes, strict=True):
            found[task.draw] += [
                balanced_accuracy(p.truth, p.predicted[0]) for p in outcome.predictions.values()
            ]
        return [float(np.mean(own or chance)) for own in found.values()]

    null: list[float] = []
    real, matched = scores("none", range(1))[0], 0
    while len(null) < most and (1 + matched) / (1 + most) < LEVEL:
        size = min(max(len(null), 2), max(_LARGEST_BATCH, most // 4), most - len(null))
        null += scores("design", range(len(null) + 1, len(null) + 1 + size))
        matched = sum(max(one, chance + ALLOWANCE * (one - chance)) >= real - 1e-9 for one in null)
    return real, float(np.mean(null)), len(null), 1 / (1 + most), (1 + matched) / (1 + len(null))


def _tasks(method: str, folds: Sequence[Fold], settings: TrialSettings, cohort: Cohort) -> list[FoldTask]:
    return [task for fold in folds if (task := FoldTask(method, fold, settings).testable(cohort)).fold.test]

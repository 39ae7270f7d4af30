"""The two tests behind `p`: is a score above chance, and is it above what the design alone gives?"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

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


class Ranked(NamedTuple):
    """One test of one method: a score, and the scores among which it is ranked."""

    test: str
    method: str
    score: float
    expected: float
    null: Array
    """(draws,) Equal seeds give equal draws, so regions can be corrected by their largest value."""
    smallest_p: float

    @property
    def p(self) -> float:
        """The share of the draws, and of the score itself, that reach the score."""
        return max(float(1 + np.sum(self.null >= self.score - 1e-9)) / (1 + len(self.null)), self.smallest_p)


def tests_table(ranked: Sequence[Ranked]) -> pd.DataFrame:
    """A row for each test and method."""
    rows = [(*one[:4], len(one.null), one.smallest_p, one.p) for one in ranked]
    return pd.DataFrame(rows, columns=_COLUMNS)


def with_allowance(surrogates: Array, chance: float) -> Array:
    """Surrogates' scores as the design test counts them."""
    return np.maximum(surrogates, chance + ALLOWANCE * (surrogates - chance))


def design_folds(folds: Sequence[Fold], cohort: Cohort, by_site: bool) -> Sequence[Fold]:
    """Those of the design test: two halves of the participants, or the sites' own."""
    return folds if by_site else participant_splits(Fold("design", tuple(cohort), ()), 2)


def run_tests(
    methods: Sequence[str],
    folds: Sequence[Fold],
    settings: TrialSettings,
    evaluation: EvaluationSettings,
    runner: Runner,
    is_region: bool = False,
) -> list[Ranked]:
    """The group test of each method that learns from others and, for BOLD, the design test of ocl.

    They use the given settings, without the search and without fine-tuning. One of several regions keeps
    its evidence, and meets every surrogate, as the correction needs them all.
    """
    cohort, rows = runner.cohorts["none"], []
    if has_linear_map(settings) and not settings.published and settings.init != "random":
        settings = replace(settings, iterations=0)
    stages = progressive_folds(folds, cohort, evaluation.by_site)
    tested = [method for method in methods if not METHODS[method].sees_labels]
    tasks = [task for method in tested for task in _tasks(method, stages, settings, cohort, is_region)]
    finished = list(zip(tasks, runner.run(tasks, "Testing against chance"), strict=True))
    for method in tested:
        found = [
            (cohort[name], prediction.predicted[0])
            for task, outcome in finished
            if task.method == method
            for name, prediction in outcome.predictions.items()
        ]
        rows.append(exchange_test(found, settings.random_seed)._replace(method=method))
    if "design" in runner.cohorts and "ocl" in methods:
        ours = _tasks("ocl", design_folds(folds, cohort, evaluation.by_site), settings, cohort, is_region)
        rows.append(_design_test(ours, evaluation.surrogates, runner, stops_early=not is_region))
    return rows


def exchange_test(found: Sequence[tuple[Scorable, Array]], seed: int) -> Ranked:
    """Rank the mean balanced accuracy among those with each participant's class names exchanged.

    The predictions stay, so they must come from `progressive_folds`: a participant's model was then fitted
    on earlier ones only, and whatever luck those had, this one's names are as likely to fit as any others.
    Calibration labels would follow an exchange of names, so with those it is made in each scored run.
    In cross-decoding they would not: the tested task's names are exchanged against the fitted task's.

    Parameters
    ----------
    found : the tested participants, each with the predictions of their scored samples.
    seed : for the exchanges.
    """
    if not found:
        return Ranked("group", "ocl", np.nan, np.nan, np.zeros(0), 1.0)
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
    return Ranked("group", "ocl", score, float(null.mean()), null, max(smallest, 1 / (1 + EXCHANGES)))


def _design_test(tasks: Sequence[FoldTask], most: int, runner: Runner, stops_early: bool) -> Ranked:
    """Rank the real score among refitted surrogates. Drawing may stop once p cannot come under the level."""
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
    while len(null) < most and (not stops_early or (1 + matched) / (1 + most) < LEVEL):
        size = min(max(len(null), 2), max(_LARGEST_BATCH, most // 4), most - len(null))
        null += scores("design", range(len(null) + 1, len(null) + 1 + size))
        matched = int(np.sum(with_allowance(np.array(null), chance) >= real - 1e-9))
    counted = with_allowance(np.array(null), chance)
    return Ranked("design", "ocl", real, float(np.mean(null)), counted, 1 / (1 + most))


def _tasks(
    method: str, folds: Sequence[Fold], settings: TrialSettings, cohort: Cohort, is_region: bool
) -> list[FoldTask]:
    tasks = [FoldTask(method, fold, settings, combinable=is_region and method == "ocl") for fold in folds]
    return [able for task in tasks if (able := task.testable(cohort)).fold.test]

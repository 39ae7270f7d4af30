"""The settings that the search tries for each method."""

import math
import random
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from ocl_cli.errors import UsageError
from ocl_cli.evaluation.cross_validation.tasks import METHODS
from ocl_cli.evaluation.methods import Changes
from ocl_cli.method.outline import Outline
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings, parse_grid
from ocl_cli.settings.method import ClassifierSettings

MOST_POINTS = 100_000

PAPER_GRID: dict[str, tuple[Any, ...]] = {
    "temperature": (0.01, 0.1, 0.5, 0.9, 0.99),
    "margin": (0.1, 0.2, 0.5, 0.8, 0.9),
    "negative_weight": (0.1, 0.2, 0.3, 0.4, 0.5),
    "learning_rate": (0.1, 0.2, 0.3, 0.4),
    "hash_width": (0.9, 1.0, 1.1, 1.2),
    "nu": (0.2, 0.5, 0.8),
    "kernel": ("rbf",),
    "kernel_scale": (0.25, 1.0, 4.0),
}


Grid = list[tuple[Changes, tuple[Changes, ...]]]
"""Each fit's changes, with the changes to its classifier, which need no new fit."""


def grid_for(
    method: str,
    given: TrialSettings,
    evaluation: EvaluationSettings,
    people: Sequence[Outline],
) -> Grid:
    """What the search tries for a method. The quick grid varies one setting at a time."""
    grid: Grid = [({}, ({},))]
    if method == "ocl" and (evaluation.grid or evaluation.search == "paper"):
        grid = _full_grid(parse_grid(evaluation.grid) if evaluation.grid else PAPER_GRID)
    elif evaluation.searches:
        chosen = {name for name, value in vars(TrialSettings()).items() if value != getattr(given, name)}
        fits, classifiers = METHODS[method].fit_grid(given, people), METHODS[method].classifier_grid
        grid = [({}, ({}, *filter(chosen.isdisjoint, classifiers)))]
        grid += [(fit, ({},)) for fit in filter(chosen.isdisjoint, fits)]
    if method != "ocl" or evaluation.search_limit is None or len(grid) <= evaluation.search_limit:
        return grid
    drawn = random.Random(given.random_seed).sample(range(len(grid)), evaluation.search_limit)
    return [grid[index] for index in sorted(drawn)]


def points(grid: Grid) -> list[Changes]:
    """Every combination that the grid tries, in its order."""
    return [fit | classifier for fit, classifiers in grid for classifier in classifiers]


def _full_grid(values: Mapping[str, Sequence[Any]]) -> Grid:
    size = math.prod(map(len, values.values()))
    if size > MOST_POINTS:
        raise UsageError(
            f"The grid has {size:,} points, and at most {MOST_POINTS:,} are searched. Shorten it."
        )
    cheap = {name: options for name, options in values.items() if name in ClassifierSettings.types()}
    costly = {name: options for name, options in values.items() if name not in cheap}
    return [(fit, _combinations(cheap)) for fit in _combinations(costly)]


def _combinations(values: Mapping[str, Sequence[Any]]) -> tuple[Changes, ...]:
    return tuple(dict(zip(values, point, strict=True)) for point in product(*values.values()))

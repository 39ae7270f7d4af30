"""The settings that the search tries for each method."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from ocl_cli.errors import UsageError
from ocl_cli.evaluation.cross_validation.tasks import METHODS
from ocl_cli.evaluation.methods import Changes
from ocl_cli.participant import Participant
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


@dataclass(frozen=True)
class Grid:
    """Every fit is tried with every classifier, which costs little."""

    fits: list[Changes]
    classifiers: list[Changes]

    @property
    def points(self) -> list[Changes]:
        """All combinations, with the classifiers changing fastest."""
        return [fit | classifier for fit, classifier in product(self.fits, self.classifiers)]


def grid_for(
    method: str,
    given: TrialSettings,
    evaluation: EvaluationSettings,
    participants: Sequence[Participant] = (),
) -> Grid:
    """What the search tries for a method. The quick grid varies one setting of the fit at a time."""
    if evaluation.search == "off":
        return Grid([{}], [{}])
    if method == "ocl" and (evaluation.grid or evaluation.search == "paper"):
        grid = _full_grid(parse_grid(evaluation.grid) if evaluation.grid else PAPER_GRID)
    else:
        fits, classifiers = METHODS[method].fit_grid(given, participants), METHODS[method].classifier_grid
        grid = Grid(_left_open(fits, given), _left_open(classifiers, given))
    if method != "ocl" or evaluation.search_limit is None or len(grid.fits) <= evaluation.search_limit:
        return grid
    drawn = random.Random(given.random_seed).sample(range(len(grid.fits)), evaluation.search_limit)
    return Grid([grid.fits[index] for index in sorted(drawn)], grid.classifiers)


def _left_open(candidates: Sequence[Changes], given: TrialSettings) -> list[Changes]:
    """The given settings, then the candidates that override no choice of the user's."""
    defaults = TrialSettings()
    chosen = {name for name, value in vars(given).items() if value != getattr(defaults, name)}
    return [{}, *(changes for changes in candidates if chosen.isdisjoint(changes))]


def _full_grid(values: Mapping[str, Sequence[Any]]) -> Grid:
    size = math.prod(map(len, values.values()))
    if size > MOST_POINTS:
        raise UsageError(
            f"The grid has {size:,} points, and at most {MOST_POINTS:,} are searched. Shorten it."
        )
    cheap = {name: options for name, options in values.items() if name in ClassifierSettings.types()}
    costly = {name: options for name, options in values.items() if name not in cheap}
    return Grid(_combinations(costly), _combinations(cheap))


def _combinations(values: Mapping[str, Sequence[Any]]) -> list[Changes]:
    return [dict(zip(values, point, strict=True)) for point in product(*values.values())]

"""Everything that an evaluation found."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ocl_cli.evaluation.cross_validation.outcomes import Prediction
from ocl_cli.evaluation.design.check import likely_cause
from ocl_cli.evaluation.significance import Ranked
from ocl_cli.evaluation.statistics import LEVEL


@dataclass(frozen=True, eq=False)
class Results:
    """The tables are described in `tables`, `search`, `significance` and `design.check`."""

    folds: pd.DataFrame
    search: pd.DataFrame
    scores: pd.DataFrame
    summary: pd.DataFrame
    tests: pd.DataFrame
    comparisons: pd.DataFrame
    controls: pd.DataFrame
    confusions: pd.DataFrame
    reliability: pd.DataFrame
    timing: pd.DataFrame
    studies: pd.DataFrame
    unavailable: pd.DataFrame
    """The `name` of each method or study that could not run, for some or all, and the `reason`."""
    predictions: dict[str, Prediction]
    """ocl's, with their details, by participant."""
    models: dict[str, dict[str, Any]]
    """By participant: classes, geometry and history of the model that predicted them."""
    warnings: list[str]
    ranked: list[Ranked] = field(default_factory=list)
    """The null distributions behind `tests`."""
    design: pd.DataFrame = field(default_factory=pd.DataFrame)
    onsets: pd.DataFrame = field(default_factory=pd.DataFrame)
    rdms: pd.DataFrame = field(default_factory=pd.DataFrame)
    films: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The paired tests of the films study."""

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, pd.DataFrame)}

    @property
    def ours(self) -> Any:
        """The summary's row for ocl on the real data."""
        return self.summary[(self.summary.method == "ocl") & (self.summary.control == "none")].iloc[0]

    @property
    def evidence(self) -> list[str]:
        """The kinds by which ocl aligned any held-out participant."""
        return sorted({str(name) for one in self.predictions.values() for name in one.details["evidence"]})

    @property
    def our_tests(self) -> dict[str, Any]:
        """ocl's rows of `tests`, by `group` and `design`."""
        return {str(row.test): row for row in self.tests[self.tests.method == "ocl"].itertuples()}

    @property
    def p(self) -> float | None:
        """The larger p-value of ocl's tests. A film without labels has none."""
        return max((row.p for row in self.our_tests.values()), default=None)

    @property
    def above_chance(self) -> bool:
        """Whether ocl passed its tests, with no alarm about it."""
        if self.p is None or self.p >= LEVEL or self.controls.flagged[self.controls.method == "ocl"].any():
            return False
        return bool(self.ours.balanced_accuracy > self.ours.balanced_chance)

    @property
    def alarms(self) -> list[str]:
        """A few sentences for each flagged control."""
        return [self._alarm(row) for row in self.controls[self.controls.flagged].itertuples()]

    def _alarm(self, row: Any) -> str:
        if row.control == "design":
            test = self.our_tests["design"]
            figures = f"{test.balanced_accuracy:.2f} against {test.expected:.2f} in the design test"
            return design_alarm(self.design, f" ({figures}, p = {test.p:.2f})")
        return control_alarm(row)


def design_alarm(design: pd.DataFrame, figures: str = "") -> str:
    """For a score that the design explains, with the likely cause from the design check."""
    return (
        "ocl beats chance, but not surrogate data that have this study's design and no class "
        f"patterns{figures}, so do not report its score as decoding. {likely_cause(design)}"
    )


def control_alarm(row: Any) -> str:
    """For a flagged row of the noise or the permuted control."""
    data = "on pure noise" if row.control == "noise" else "with permuted labels"
    return (
        f"{row.method} scores {row.balanced_accuracy:.2f} {data}, above the chance level of "
        f"{row.expected:.2f} (corrected p = {row.p_holm:.1g}). It reads something other than the "
        "brain's response, so do not report its score."
    )

"""Everything that an evaluation found."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ocl_cli.evaluation.cross_validation.outcomes import Prediction


@dataclass(frozen=True, eq=False)
class Results:
    """The tables are described in `tables` and `search`."""

    folds: pd.DataFrame
    search: pd.DataFrame
    scores: pd.DataFrame
    summary: pd.DataFrame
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
    onsets: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, pd.DataFrame)}

    @property
    def alarms(self) -> list[str]:
        """One sentence for each control that lies above chance."""
        data = {"noise": "on pure noise", "permuted": "with permuted labels"}
        return [
            f"{row.method} scores {row.balanced_accuracy:.2f} {data[str(row.control)]}, above the chance "
            f"level of {row.expected:.2f} (corrected p = {row.p_holm:.1g}). It reads something other than "
            "the brain's response, so do not report its score."
            for row in self.controls[self.controls.flagged].itertuples()
        ]

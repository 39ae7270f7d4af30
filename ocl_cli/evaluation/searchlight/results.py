"""Everything that a searchlight found."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ocl_cli.evaluation.results import control_alarm, design_alarm
from ocl_cli.evaluation.statistics import LEVEL, score_interval
from ocl_cli.evaluation.tables import summarise
from ocl_cli.imaging.spheres import Spheres
from ocl_cli.participant import Array

_MOST_PEAKS = 100


@dataclass(frozen=True, eq=False)
class SearchlightResults:
    """The scores and corrected p-values of S spheres."""

    spheres: Spheres
    balanced: Array
    """(P, S) each held-out participant's balanced accuracy."""
    p_group: Array
    p_design: Array | None
    """None without BOLD or its control, and where no sphere passed the group test."""
    smallest_p: float
    """That the group test could give, were its exchanges unlimited."""
    folds: pd.DataFrame
    scores: pd.DataFrame
    """Means over spheres."""
    controls: pd.DataFrame
    design: pd.DataFrame = field(default_factory=pd.DataFrame)
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def accuracy(self) -> Array:
        """(S,) the mean over participants."""
        return self.balanced.mean(axis=0)

    @cached_property
    def p_values(self) -> Array:
        """(S,) the larger of the two tests'."""
        return self.p_group if self.p_design is None else np.maximum(self.p_group, self.p_design)

    @property
    def chance(self) -> float:
        """Of the balanced accuracy."""
        return float(self.scores.balanced_chance.mean())

    @property
    def found(self) -> Array:
        """(S,) True for the spheres that pass."""
        return (self.p_values < LEVEL) & (self.accuracy > self.chance)

    @property
    def explained(self) -> Array:
        """(S,) True for those that beat chance, but not the surrogates of the design."""
        return (self.p_group < LEVEL) & (self.p_values >= LEVEL)

    @property
    def p(self) -> float:
        """The smallest corrected p-value."""
        return float(self.p_values.min())

    @property
    def above_chance(self) -> bool:
        """Whether some sphere passed, with no alarm."""
        return bool(self.found.any()) and not self.alarms

    @property
    def alarms(self) -> list[str]:
        """A few sentences for each flagged control."""
        return [
            f"In {self.explained.sum():,} spheres, {design_alarm(self.design)}"
            if row.control == "design"
            else f"By the spheres' majority vote, {control_alarm(row)}"
            for row in self.tables["controls"].itertuples()
            if row.flagged
        ]

    @cached_property
    def peaks(self) -> pd.DataFrame:
        """The best spheres among those that hold no better one's centre."""
        spheres = self.spheres
        rows: list[tuple[float, ...]] = []
        is_taken = np.zeros(spheres.centres.max() + 1, bool)
        for index in np.argsort(-self.accuracy, kind="stable"):
            members = spheres.members[index]
            if not is_taken[members].any() and len(rows) < _MOST_PEAKS:
                bounds = score_interval(self.balanced[:, index], self.chance)
                place = spheres.centres[index], *spheres.points[index].round(1), len(members)
                rows.append((*place, self.accuracy[index], *bounds, self.p_values[index]))
            is_taken[spheres.centres[index]] = True
        return pd.DataFrame(
            rows, columns=["voxel", *"xyz", "n_voxels", "balanced_accuracy", "low", "high", "p"]
        )

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By name."""
        is_explained = bool(self.explained.any()) and self.p >= LEVEL
        flagged = self.controls.flagged | ((self.controls.control == "design") & is_explained)
        return {
            "folds": self.folds,
            "scores": self.scores,
            "summary": summarise(self.scores, ["method", "control"]),
            "controls": self.controls.assign(flagged=flagged),
            "design": self.design,
            "peaks": self.peaks,
        }

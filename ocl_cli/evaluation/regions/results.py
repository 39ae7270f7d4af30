"""The regions' results side by side, with every test corrected for their number."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from ocl_cli.evaluation import statistics
from ocl_cli.evaluation.results import Results, control_alarm, design_alarm
from ocl_cli.evaluation.statistics import LEVEL, families
from ocl_cli.evaluation.statistics.controls import ALARM_LEVEL
from ocl_cli.imaging.atlases import ALL

MOST_COMPARED = 100
"""Pairs are listed among so many of the best regions. The correction counts all pairs."""

_SAME_EVERYWHERE = ("folds", "design", "onsets")


@dataclass(frozen=True, eq=False)
class RegionResults:
    """Everything that an evaluation of regions found."""

    each: Mapping[str, Results]
    """By region, with `all` last."""
    sizes: Mapping[str, int]
    """Each region's mean number of measured voxels."""
    left_out: Mapping[str, str]
    """Why a region was not evaluated."""
    seed: int

    @property
    def combined(self) -> Results:
        """Those of `all`. They also hold what concerns the whole study."""
        return self.each[ALL]

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By name: each of an evaluation's tables with a column `region`, and those of the regions alone."""
        tables = {
            name: table if name in _SAME_EVERYWHERE else self._joined(name)
            for name, table in self.combined.tables.items()
        }
        absent = [{"region": name, "name": "ocl", "reason": why} for name, why in self.left_out.items()]
        tables["unavailable"] = pd.DataFrame(
            absent + tables["unavailable"].to_dict("records"), columns=["region", "name", "reason"]
        )
        return tables | {"controls": self.controls, "regions": self.regions, "pairs": self.pairs}

    @cached_property
    def regions(self) -> pd.DataFrame:
        """A row for each region and method. `p` is the larger of the corrected group and design tests'."""
        summary = self._joined("summary")
        table = summary[summary.control == "none"].drop(columns="control").reset_index(drop=True)
        table.insert(2, "n_voxels", table.region.map(self.sizes))
        keys = list(zip(table.region, table.method, strict=True))
        for test in ("group", "design"):
            corrected = self._corrected(test)
            table[f"p_{test}"] = [corrected.get(key, np.nan) for key in keys]
        table["p"] = table[["p_group", "p_design"]].max(axis=1)
        weights = np.mean([model["weights"] for model in self.combined.models.values()], axis=0)
        table["weight"] = table.region.map(dict(zip(self.each, weights, strict=True))).where(
            table.method == "ocl"
        )
        return table

    @cached_property
    def ours(self) -> pd.DataFrame:
        """ocl's rows of `regions`, best first."""
        rows = self.regions[self.regions.method == "ocl"]
        return rows.sort_values("balanced_accuracy", ascending=False, kind="stable")

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Paired tests of ocl's scores between regions. `region` is the better of the two."""
        names = [name for name in self.ours.region if name != ALL]
        real = self._joined("scores").query("method == 'ocl' and control == 'none'")
        scores = real.pivot(index="region", columns="participant_id", values="balanced_accuracy")
        values = scores.loc[names].to_numpy()
        p, rows = families.pairwise_flips(values, self.seed), []
        for a, b in combinations(range(min(len(names), MOST_COMPARED)), 2):
            differences = values[a] - values[b]
            rows.append((names[a], names[b], differences.mean(), *statistics.interval(differences), p[a, b]))
        return pd.DataFrame(rows, columns=["region", "other", "difference", "low", "high", "p"])

    @cached_property
    def controls(self) -> pd.DataFrame:
        """As for one region, but an alarm must stand out among all of them."""
        table = self._joined("controls")
        is_design, corrected = (table.control == "design").to_numpy(bool), np.full(len(table), np.nan)
        corrected[~is_design] = statistics.holm(table.p.to_numpy(float)[~is_design])
        explained = is_design & (table.method == "ocl") & table.region.isin(self.explained)
        is_alarm = explained & (not (self.ours.p < LEVEL).any())
        return table.assign(p_holm=corrected, flagged=(corrected < ALARM_LEVEL) | is_alarm)

    @property
    def explained(self) -> list[str]:
        """The regions in which ocl beats chance, but not the surrogates of the design."""
        return list(self.ours.region[(self.ours.p_group < LEVEL) & (self.ours.p_design >= LEVEL)])

    @property
    def found(self) -> list[str]:
        """The regions in which ocl passes its corrected tests, best first."""
        rows = self.ours
        return list(rows.region[(rows.p < LEVEL) & (rows.balanced_accuracy > rows.balanced_chance)])

    @property
    def p(self) -> float:
        """The smallest of ocl's corrected p-values."""
        return float(self.ours.p.min())

    @property
    def above_chance(self) -> bool:
        """Whether some region passed, with no alarm about ocl."""
        return bool(self.found) and not self.controls.flagged[self.controls.method == "ocl"].any()

    @property
    def alarms(self) -> list[str]:
        """One for each flagged method and control, from its highest score."""
        flagged = self.controls[self.controls.flagged].sort_values("balanced_accuracy", ascending=False)
        alarms = []
        for (_, control), rows in flagged.groupby(["method", "control"], sort=False):
            row = rows.iloc[0]
            where = f"region {row.region}" + f" and {len(rows) - 1} more" * (len(rows) > 1)
            text = design_alarm(self.combined.design) if control == "design" else control_alarm(row)
            alarms.append(f"In {where}, {text}")
        return alarms

    @property
    def warnings(self) -> list[str]:
        """Those about the study, then each other one with the first region that gave it."""
        places: dict[str, list[str]] = {}
        for name, results in self.each.items():
            for text in results.warnings:
                places.setdefault(text, []).append(name)
        return [
            *self.combined.warnings,
            *(f"Region {name} is left out. {why}" for name, why in self.left_out.items()),
            *(
                f"In region {names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {text}"
                for text, names in places.items()
                if ALL not in names
            ),
        ]

    def _joined(self, name: str) -> pd.DataFrame:
        parts = [results.tables[name].assign(region=region) for region, results in self.each.items()]
        table = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
        return table[["region", *table.columns.drop("region")]]

    def _corrected(self, test: str) -> dict[tuple[str, str], float]:
        """By region and method. Each method's regions are a family, as all met the same draws."""
        correct = families.step_down if test == "group" else families.beyond_surrogates
        corrected = {}
        for method in self._joined("tests").method.unique():
            family = {
                region: one
                for region, results in self.each.items()
                for one in results.ranked
                if (one.test, one.method) == (test, method) and len(one.null)
            }
            if family:
                real = np.array([one.score for one in family.values()])
                p = correct(real, np.array([one.null for one in family.values()]))
                for (region, one), own in zip(family.items(), p, strict=True):
                    corrected[region, method] = max(float(own), one.p)
        # A test that could not be run has shown nothing.
        untested = {
            (region, one.method): 1.0
            for region, results in self.each.items()
            for one in results.ranked
            if one.test == test
        }
        return untested | corrected

"""Everything that an evaluation found, with its tests corrected for the number of places."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ocl_cli.evaluation import tables
from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.evaluation.cross_validation.outcomes import Outcome, Prediction
from ocl_cli.evaluation.places import Places, Unit
from ocl_cli.evaluation.significance import Ranked, corrected
from ocl_cli.evaluation.statistics import LEVEL, agreeing_low, holm
from ocl_cli.evaluation.statistics.controls import ALARM_LEVEL
from ocl_cli.evaluation.statistics.measures import Measure, measure_of
from ocl_cli.imaging.atlases import ALL
from ocl_cli.targets import Target

_OF_PLACES = ("group", "design", "patterns", "strength")
_OF_FILMS = ("film", "film design")
_CONFIDENCE_SHARE = 0.8
"""Where accuracy is too coarse, this share of the level goes to the test `strength`."""


class Measured(NamedTuple):
    """What the mask, or one region, gave by itself."""

    tables: dict[str, pd.DataFrame]
    ranked: list[Ranked]
    predictions: dict[str, Prediction]
    models: dict[str, dict[str, Any]]
    described: dict[str, Any]
    """Its cells of `Results.places`: the size, and how ocl aligned the participants."""
    warnings: list[str]
    kept: dict[object, str]
    """The store's keys of the outcomes that the region `all` adds up, by their task's `role`."""
    film: Mapping[str, Prediction] = {}

    @classmethod
    def of(
        cls,
        found: dict[str, pd.DataFrame],
        ranked: list[Ranked],
        ours: Sequence[Outcome],
        cohort: Cohort,
        warnings: Sequence[str],
        kept: dict[object, str],
    ) -> "Measured":
        """From the tables, the tests, and ocl's outcomes on the real data."""
        predictions = dict(sorted((name, one) for own in ours for name, one in own.predictions.items()))
        details = [one.details for one in predictions.values()]
        described = {
            "n_voxels": round(np.mean([len(one.participant.voxels) for one in cohort.values()])),
            "evidence": ", ".join(sorted({str(name) for one in details for name in one["evidence"]})),
            "n_ambiguous": sum(bool(one["ambiguous"]) for one in details),
        }
        models = {name: own.model for own in ours for name in own.predictions}
        texts = [*warnings, *(text for own in ours for text in own.warnings)]
        return cls(found, ranked, predictions, models, described, list(dict.fromkeys(texts)), kept)


@dataclass(frozen=True, eq=False)
class Results:
    """The scores and tests of the mask, of an atlas's regions, or of a searchlight's spheres."""

    unit: Unit
    places: pd.DataFrame
    """A row for each place and method. `p` is the larger of the corrected `p_group` and `p_design`."""
    tables: dict[str, pd.DataFrame]
    """By name, as they are written. With an atlas they have a column `region`."""
    predictions: dict[str, Prediction] = field(default_factory=dict)
    """ocl's, with their details, by participant. With an atlas, those of `all`."""
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By participant: classes, geometry and history of the model that predicted them."""
    warnings: list[str] = field(default_factory=list)
    film: Mapping[str, Prediction] = field(default_factory=dict)
    """ocl's time-segment matching and inter-subject correlations, by participant."""
    control_for: Sequence[str] = ()
    target: Target = None
    holds_items: bool = False

    @property
    def measure(self) -> Measure:
        """What the tables' `score` is."""
        return measure_of(self.target)

    @classmethod
    def of(
        cls,
        measured: Mapping[str, Measured],
        places: Places,
        left_out: Mapping[str, str],
        folds: pd.DataFrame,
        warnings: Sequence[str],
        seed: int,
        by_confidence: bool,
    ) -> "Results":
        """From each region with `all` last, and the reasons for the regions that were `left_out`."""
        whole = measured[ALL]
        found = {"folds": folds} | {name: _joined(measured, name) for name in whole.tables}
        rows = _tested(_place_rows(measured, places, found["summary"]), measured, by_confidence)
        if not places.spheres:
            found["summary"].loc[found["summary"].control == "none", "low"] = rows.low.to_numpy()
        found["controls"] = _flagged(found["controls"], rows[rows.method == "ocl"])
        if places.unit == "regions":
            absent = [{"region": name, "name": "ocl", "reason": why} for name, why in left_out.items()]
            reasons = absent + found["unavailable"].to_dict("records")
            found["unavailable"] = pd.DataFrame(reasons, columns=["region", "name", "reason"])
            found |= {"regions": rows, "pairs": tables.pairs_table(rows, found["scores"], seed)}
        else:
            found |= {name: found[name].drop(columns="region") for name in whole.tables if name != "rdms"}
        if places.spheres:
            found["peaks"] = _peaks(rows, places)
        if len(found["time"]):
            found["time"] = _timed(found["time"], measured)
        texts = [*warnings, *_warnings(measured, left_out)]
        return cls(places.unit, rows, found, whole.predictions, whole.models, texts, whole.film)

    @cached_property
    def whole(self) -> dict[str, pd.DataFrame]:
        """The tables of the mask: for an atlas the rows of `all`, and for spheres their means."""
        return {
            name: table[table.region == ALL].drop(columns="region") if "region" in table else table
            for name, table in self.tables.items()
        }

    @cached_property
    def ours(self) -> pd.DataFrame:
        """ocl's rows of `places`, best first. A film without labels has none."""
        rows = self.places[self.places.method == "ocl"]
        return rows.sort_values("score", ascending=False, kind="stable")

    @property
    def our_tests(self) -> dict[str, Any]:
        """ocl's rows of the whole's tests, by name."""
        tests = self.whole["tests"]
        return {str(row.test): row for row in tests[tests.method == "ocl"].itertuples()}

    @property
    def found(self) -> pd.DataFrame:
        """The places in which ocl passes its tests."""
        return self.ours[(self.ours.p < LEVEL) & (self.ours.score > self.ours.score_chance)]

    @property
    def explained(self) -> pd.DataFrame:
        """The places in which ocl beats chance, but not the surrogates of the design."""
        return _explained(self.ours)

    @cached_property
    def film_scores(self) -> pd.DataFrame:
        """The mean time-segment matching accuracies, by method and control."""
        studies = self.whole["studies"]
        rows = tables.summarise(studies[studies.study == "films"], ["method", "control"])
        p = np.where((rows.method == "ocl") & (rows.control == "none"), self.film_p or np.nan, np.nan)
        columns = rows[["low", "score", "score_chance"]].to_numpy(float).T
        return rows.assign(low=agreeing_low(columns[0], columns[1], columns[2], p))

    @property
    def film_p(self) -> float | None:
        """The larger p-value of the film's tests."""
        return max((row.p for name, row in self.our_tests.items() if name in _OF_FILMS), default=None)

    @property
    def film_alarms(self) -> list[str]:
        """The controls that speak against the film's score."""
        p = {name: row.p for name, row in self.our_tests.items()}
        is_explained = p.get("film", 1) < LEVEL <= p.get("film design", 0)
        return ["noise"] * bool(p.get("film noise", 1) < ALARM_LEVEL) + ["design"] * bool(is_explained)

    @property
    def is_within(self) -> bool:
        """Whether each participant was decoded from their own other runs."""
        return len(self.tables["scores"]) > 0 and not tables.shares_training(self.tables["scores"])

    @property
    def is_single_case(self) -> bool:
        """Whether one participant was scored, which leaves nothing to test over participants."""
        return len(self.predictions) == 1

    @property
    def is_tested(self) -> bool:
        """False at a first look."""
        return bool(self.our_tests)

    @property
    def p(self) -> float | None:
        """The smallest of ocl's corrected p-values or, without labels, the film's. None if untested."""
        if self.ours.empty:
            return self.film_p
        return float(self.ours.p.min()) if self.is_tested else None

    @property
    def above_chance(self) -> bool:
        """Whether ocl passed in some place, and failed neither the noise nor the permuted control."""
        if self.ours.empty:
            return bool((self.film_p or 1) < LEVEL and not self.film_alarms)
        controls = self.tables["controls"].query("method == 'ocl' and control != 'design'")
        return bool(len(self.found)) and not controls.flagged.any()

    @property
    def shared_patterns(self) -> bool | None:
        """Whether people share class patterns in some place. None where that cannot be tested."""
        return bool((self.ours.p_patterns < LEVEL).any()) if "patterns" in self.our_tests else None


def _joined(measured: Mapping[str, Measured], name: str) -> pd.DataFrame:
    parts = [one.tables[name].assign(region=region) for region, one in measured.items()]
    table = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    is_placed = name == "rdms" and len(measured) == 1
    return table if is_placed else table[["region", *table.columns.drop("region")]]


def _place_rows(measured: Mapping[str, Measured], places: Places, summary: pd.DataFrame) -> pd.DataFrame:
    rows = summary[summary.control == "none"].drop(columns="control").reset_index(drop=True)
    described = pd.DataFrame([one.described for one in measured.values()], list(measured)).loc[rows.region]
    rows.insert(2, "n_voxels", described.n_voxels.to_numpy())
    if places.spheres:
        rows = tables.spheres_table(places.spheres, list(measured[ALL].predictions.values()), rows.iloc[0])
    if own := places.own_spheres:
        rows["participant_id"] = np.repeat(
            [f"sub-{name}" for name in own], [len(one) for one in own.values()]
        )
    if places.unit == "regions" and all("weights" in model for model in measured[ALL].models.values()):
        weights = np.mean([model["weights"] for model in measured[ALL].models.values()], axis=0)
        rows["weight"] = rows.region.map(dict(zip(measured, weights, strict=True))).where(
            rows.method == "ocl"
        )
    for name in ("evidence", "n_ambiguous"):
        cells = {region: one.described[name] for region, one in measured.items()}
        rows[name] = rows.region.map(cells).where(rows.method == "ocl")
    return rows


def _tested(rows: pd.DataFrame, measured: Mapping[str, Measured], by_confidence: bool) -> pd.DataFrame:
    """With p-values, and intervals that agree. Each method's places are a family: they met the same draws."""
    families: dict[tuple[str, str], dict[str, Ranked]] = {}
    for region, one in measured.items():
        for ranked in one.ranked:
            if ranked.test in _OF_PLACES:
                families.setdefault((ranked.test, ranked.method), {})[region] = ranked
    rows = rows.assign(**{f"p_{test}": np.nan for test in _OF_PLACES})
    for (test, method), family in families.items():
        for region, p in zip(family, corrected(list(family.values())), strict=True):
            is_own = (rows.region == region) & (rows.method == method)
            rows.loc[is_own, f"p_{test}"] = p if len(p) > 1 else p[0]
    if by_confidence:
        either = np.minimum(rows.p_strength / _CONFIDENCE_SHARE, rows.p_group / (1 - _CONFIDENCE_SHARE))
        rows["p_group"] = np.where(rows.p_strength.notna(), np.minimum(either, 1), rows.p_group)
    rows["p"] = rows[["p_group", "p_design"]].max(axis=1)
    low, mean, chance, p = rows[["low", "score", "score_chance", "p"]].to_numpy(float).T
    return rows.assign(low=agreeing_low(low, mean, chance, p))


def _peaks(rows: pd.DataFrame, places: Places) -> pd.DataFrame:
    assert places.spheres is not None
    if not places.own:
        return tables.peaks_table(rows, places.spheres)
    each = {
        f"sub-{name}": tables.peaks_table(rows[rows.participant_id == f"sub-{name}"], spheres)
        for name, spheres in places.own_spheres.items()
    }
    peaks = pd.concat(each, names=["participant_id"]).reset_index("participant_id")
    return peaks.iloc[np.lexsort((-peaks.score, ~(peaks.p < LEVEL)))].reset_index(drop=True)


def _timed(time: pd.DataFrame, measured: Mapping[str, Measured]) -> pd.DataFrame:
    """With p corrected for all times and regions, and intervals that agree."""
    family = [ranked for one in measured.values() for ranked in one.ranked if ranked.test == "time"]
    p = np.concatenate(corrected(family)) if family else np.full(len(time), np.nan)
    low, mean, chance = time[["low", "score", "score_chance"]].to_numpy(float).T
    return time.assign(low=agreeing_low(low, mean, chance, p), p=p)


def _explained(ours: pd.DataFrame) -> pd.DataFrame:
    return ours[(ours.p_group < LEVEL) & (ours.p_design >= LEVEL)]


def _flagged(controls: pd.DataFrame, ours: pd.DataFrame) -> pd.DataFrame:
    """An alarm must stand out among all places, methods and controls.

    `design` may lie above chance. It is flagged where ocl beats chance, but not the surrogates, if
    such places outnumber those that pass.
    """
    is_design, p = (controls.control == "design").to_numpy(bool), np.full(len(controls), np.nan)
    p[~is_design] = holm(controls.p.to_numpy(float)[~is_design])
    is_explained = is_design & (controls.method == "ocl") & controls.region.isin(_explained(ours).region)
    is_explained &= len(_explained(ours)) > (ours.p < LEVEL).sum()
    return controls.assign(p_holm=p, flagged=(p < ALARM_LEVEL) | is_explained)


def _warnings(measured: Mapping[str, Measured], left_out: Mapping[str, str]) -> list[str]:
    """Those about the whole, then each other one with the first region that gave it."""
    places: dict[str, list[str]] = {}
    for name, one in measured.items():
        for text in one.warnings:
            places.setdefault(text, []).append(name)
    return [
        *measured[ALL].warnings,
        *(f"Region {name} is left out. {why}" for name, why in left_out.items()),
        *(
            f"In region {names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {text}"
            for text, names in places.items()
            if ALL not in names
        ),
    ]

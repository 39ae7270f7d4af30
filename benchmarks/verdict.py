"""How often the verdict of `ocl evaluate` claims too much, and how often it finds what is there.

    python -m benchmarks.verdict [--only PART ...] [--kinds KIND ...] [--share 1]

Each study is written, read and tested as the command would. The noise and permuted controls are left out, as
they can only withdraw a claim. Exits with 1 if more null studies pass than a 5% rate explains, or fewer than
80% of those with patterns. It takes about five hours on one core.
"""

import argparse
import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.confounded import ESTIMATES, Confounded, made_up_design
from benchmarks.evaluation import DATA
from ocl_cli.bids import open_study
from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.evaluation.cross_validation.folds import design_folds, outer_folds
from ocl_cli.evaluation.cross_validation.runner import Runner
from ocl_cli.evaluation.cross_validation.tasks import FoldTask
from ocl_cli.evaluation.design.check import check_design, significant_cues
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.places import Places
from ocl_cli.evaluation.reading import read_cohort
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.significance import with_allowance
from ocl_cli.evaluation.statistics import LEVEL, families
from ocl_cli.evaluation.versions import Versions
from ocl_cli.imaging.grids import Grid
from ocl_cli.progress import silent
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.store import Store

KINDS = {
    "unequal-durations": ({"samples": "events"}, 0.18),
    "back-to-back": ({"samples": "events"}, 0.22),
    "always-first": ({}, 1.0),
    "moving-head": ({"samples": "events"}, 0.14),
    "lagged-motion": ({}, 0.35),
    "habituation": ({"samples": "events"}, 0.15),
    "private-patterns": ({}, 0.15),
    "unequal-frequencies": ({}, 0.3),
    "fading-estimates": ({}, 0.25),
    "fading-with-onsets": ({}, 0.25),
    "film-transient": ({"task": ("x",), "shared_task": "x"}, 0.15),
}
"""How each is read, and the patterns that score about 0.8 in the mask without the confound."""
DECODABLE = ("unequal-frequencies", "fading-estimates")
"""Here the classes do differ, or no table can show why. Only `shared_patterns` would be a false claim."""
STRENGTHS = (1.0, 0.5, 2.0)
"""Taken in turn. Private patterns are half as strong."""
UNITS = {"mask": (24, 10, 1.0), "spheres": (24, 5, 2.0), "regions": (6, 2, 1.3)}
"""Null studies of BOLD, studies with patterns, and the gain that makes up for having fewer voxels."""
_QUICKER = 4
"""Estimates and films get this many times the null studies."""


@contextmanager
def cohort_of(study: Path, inputs: InputSettings) -> Iterator[tuple[Cohort, Grid]]:
    """With what surrogates are drawn from."""
    opened = open_study(study, inputs)
    cues = significant_cues(check_design((name, opened.inventory(name).runs) for name in opened.names))
    with tempfile.TemporaryDirectory() as name:
        volumes = None if inputs.shared_task else Path(name)
        recordings, cohort = read_cohort(opened, opened.names, silent, volumes=volumes, cues=cues)
        yield cohort, recordings[opened.names[0]].grid


def evaluated(cohort: Cohort, places: Places, **evaluation: object) -> Results:
    """By default ocl alone. It is not fine-tuned."""
    settings = EvaluationSettings(**{"baselines": ("none",)} | evaluation)
    folds = outer_folds(dict.fromkeys(cohort), settings, 0)
    with tempfile.TemporaryDirectory() as name:
        runner = Runner(Versions(cohort, {}, 0, Path(name), places.regions), Store(Path(name)))
        return Experiment(cohort, folds, TrialSettings(iterations=0), settings, places).run(runner, [])


def judge(study: Confounded, unit: str, **evaluation: object) -> Results:
    """In the mask, in its two halves as regions, or in spheres of 6 mm."""
    with (
        tempfile.TemporaryDirectory() as name,
        cohort_of(study.write(Path(name)), InputSettings(**KINDS[study.kind][0])) as (cohort, grid),
    ):
        places, halves = Places(), dict(zip("ab", np.split(np.arange(grid.size), 2), strict=True))
        if unit == "regions":
            places = Places(unit, dict.fromkeys(cohort, halves), sizes=dict.fromkeys(halves, grid.size // 2))
        elif unit == "spheres":
            places = Places(unit, radius=6, grid=grid).with_spheres([np.arange(grid.size)])
        return evaluated(cohort, places, **{"folds": 2, "controls": ("design",)} | evaluation)


def studies(kind: str, unit: str, count: int, first: int = 0) -> list[Confounded]:
    """Every other one of BOLD lies in a common space, and all do for spheres."""
    weaker = 2 if kind in ESTIMATES[:2] else 1
    return [
        Confounded(kind, STRENGTHS[n % 3] / weaker, seed=first + n, common=unit == "spheres" or n % 2 == 1)
        for n in range(count)
    ]


def claims(null: list[Results], decodable: bool = False) -> dict:
    """The counts of false claims, and whether a 5% rate explains them."""
    allowed = int(stats.binom.ppf(0.95, len(null), LEVEL))
    above, shared = sum(one.above_chance for one in null), sum(bool(one.shared_patterns) for one in null)
    return {
        "null": len(null),
        "above chance": above,
        "p < 0.005": sum(one.above_chance and one.p < 0.005 for one in null),
        "testable": sum(one.shared_patterns is not None for one in null),
        "shared": shared,
        "allowed": allowed,
        "met": shared <= allowed and (decodable or above <= allowed),
    }


def confounds(unit: str, kinds: list[str], share: float) -> Iterator[dict]:
    """A row for each kind of study."""
    nulls, patterned, gain = UNITS[unit]
    for kind in kinds:
        if kind == "film-transient" and unit != "mask":
            continue
        count = round(share * nulls * (_QUICKER if kind in (*ESTIMATES, "film-transient") else 1))
        row = claims([judge(one, unit) for one in studies(kind, unit, count)], kind in DECODABLE)
        real = [replace(one, patterns=gain * KINDS[kind][1]) for one in studies(kind, unit, patterned, 1000)]
        results = [judge(one, unit) for one in real]
        found, shared = [one.above_chance for one in results], [one.shared_patterns for one in results]
        shared = [one for one in shared if one is not None]
        yield (
            {"unit": unit, "kind": kind}
            | row
            | {
                "with patterns: above chance": f"{sum(found)} of {len(found)}",
                "with patterns: shared": f"{sum(shared)} of {len(shared)}",
                "met": row["met"] and np.mean(found) >= 0.8 and np.mean(shared or [1]) >= 0.8,
            }
        )


def rest(share: float) -> Iterator[dict]:
    """Made-up designs on real resting runs."""
    null = []
    for seed in range(round(100 * share)):
        with tempfile.TemporaryDirectory() as name:
            samples = made_up_design(DATA / "sitcom", Path(name), seed)
            with cohort_of(Path(name), InputSettings(samples=samples)) as (cohort, _):
                null.append(evaluated(cohort, Places(), folds=2, controls=("design",)))
    yield {"kind": "rest"} | claims(null)


def tail(share: float) -> Iterator[dict]:
    """The approximated p of the design test, where the real score is itself one of many surrogates."""
    generator, p = np.random.default_rng(0), []
    for kind, common in (("moving-head", False), ("habituation", True), ("unequal-durations", False)):
        with (
            tempfile.TemporaryDirectory() as name,
            cohort_of(
                Confounded(kind, 1, common=common).write(Path(name)), InputSettings(samples="events")
            ) as (cohort, _),
        ):
            runner = Runner(Versions(cohort, {}, 0, Path(name)), Store(Path(name, "kept")))
            tasks = [
                FoldTask("ocl", fold, TrialSettings(iterations=0)) for fold in design_folds([], cohort, False)
            ]
            draws = range(1, max(round(300 * share), 25) + 1)
            outcomes = runner.run(
                [replace(one, control="design", draw=n) for n in draws for one in tasks], ""
            )
            each = [one.scores[0] for outcome in outcomes for one in outcome.predictions.values()]
            scores = np.reshape(each, (len(draws), -1)).mean(axis=1)
        for drawn in (generator.choice(scores, 25, replace=False) for _ in range(10_000)):
            p.append(families.beyond_surrogates(drawn[:1], with_allowance(drawn[None, 1:], 0.25))[0])
    rates = {level: np.mean(np.array(p) < level) for level in (0.05, 0.01, 0.005, 0.001)}
    yield {f"p < {level}": round(rate, 4) for level, rate in rates.items()} | {
        "met": all(rate <= level for level, rate in rates.items())
    }


def comparisons(share: float) -> Iterator[dict]:
    """Two methods and two regions that are all at chance, though whole classes are named by luck."""
    plain = {"folds": None, "controls": ("none",), "baselines": ("linear",)}
    null = [
        judge(one, "regions", **plain) for one in studies("private-patterns", "regions", round(100 * share))
    ]
    methods, regions = (
        sum(one.whole[name].p.min() < LEVEL for one in null) for name in ("comparisons", "pairs")
    )
    allowed = claims(null)["allowed"]
    row = {"null": len(null), "methods differ": methods, "regions differ": regions, "allowed": allowed}
    yield row | {"met": max(methods, regions) <= allowed}


def intervals(share: float) -> Iterator[dict]:
    """Two classes with private and shared patterns: does the interval hold the mean of all such studies?"""
    for strength in np.array(STRENGTHS) / 2:
        real = [
            Confounded("private-patterns", strength, 0.15, seed=2000 + n) for n in range(round(50 * share))
        ]
        results = [judge(one, "mask", folds=None) for one in real]
        rows = pd.concat([one.ours for one in results])
        covered = (rows.low <= (mean := rows.score.mean())) & (mean <= rows.high)
        yield {
            "strength": strength,
            "studies": len(rows),
            "mean": round(mean, 2),
            "covered": covered.sum(),
            "above chance": sum(one.above_chance for one in results),
            "shared": sum(one.shared_patterns for one in results),
            "met": covered.sum() >= stats.binom.ppf(0.05, len(rows), 1 - LEVEL),
        }


def main() -> int:
    others = {part.__name__: part for part in (rest, tail, comparisons, intervals)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*UNITS, *others], default=[*UNITS, *others])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--share", type=float, default=1, help="of the null studies")
    options, met = parser.parse_args(), True
    logging.disable(logging.WARNING)
    for part in options.only:
        for row in (
            confounds(part, options.kinds, options.share) if part in UNITS else others[part](options.share)
        ):
            print(part, ", ".join(f"{name}: {value}" for name, value in row.items()), flush=True)
            met &= bool(row["met"])
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())

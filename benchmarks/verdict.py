"""How often the tests of `ocl evaluate` call a study above chance, without and with class patterns.

    python -m benchmarks.verdict

Each study is written, read and tested as the command would. Its other controls are left out, as they can
only withdraw a claim. Exits with 1 if more null studies pass than a 5% rate explains, or fewer than 80% of
those with patterns. It takes about an hour on one core.
"""

import argparse
import logging
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
from scipy import stats

from benchmarks.confounded import Confounded
from ocl_cli.bids import open_study
from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.evaluation.cross_validation.folds import outer_folds
from ocl_cli.evaluation.cross_validation.runner import Runner
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.places import Places
from ocl_cli.evaluation.reading import read_cohort
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.evaluation.versions import Versions
from ocl_cli.progress import silent
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.store import Store

KINDS = {
    "unequal-durations": ("events", 40, 0.18),
    "back-to-back": ("events", 40, 0.22),
    "always-first": ("volumes", 40, 1.0),
    "moving-head": ("events", 40, 0.14),
    "private-patterns": ("volumes", 200, 0.15),
}
"""The samples, the number of null studies, and the patterns that score about 0.8 without the confound.

With one block of each class in a run, as in `always-first`, no patterns take single volumes above 0.7.
"""
STRENGTHS = (1.0, 0.5, 2.0)
"""Taken in turn. Private patterns are half as strong."""


def judge(study: Confounded, tested: bool = True, scored: bool = False) -> dict:
    """The p-values of one study, and its leave-one-out score with the interval."""
    with tempfile.TemporaryDirectory() as name:
        opened = open_study(study.write(Path(name, "study")), InputSettings(samples=KINDS[study.kind][0]))
        cohort = read_cohort(opened, opened.names, silent, volumes=Path(name))[1]
        controls = ("design",) if tested else ("none",)
        row = evaluated(cohort, Places(), folds=None if scored else 2, controls=controls).ours.iloc[0]
    found = {"beats_chance": row.p_group < LEVEL, "called": row.p < LEVEL, "score": row.balanced_accuracy}
    return found | {"covers": row.low <= row.balanced_chance <= row.high} if scored else found


def evaluated(cohort: Cohort, places: Places, **evaluation: object) -> Results:
    """ocl alone, without fine-tuning."""
    settings = EvaluationSettings(baselines=("none",), **evaluation)
    folds = outer_folds(dict.fromkeys(cohort), settings, 0)
    with tempfile.TemporaryDirectory() as name:
        runner = Runner(Versions(cohort, {}, 0, Path(name), places.regions), Store(Path(name)))
        return Experiment(cohort, folds, TrialSettings(iterations=0), settings, places).run(runner, [])


def measure(kind: str, share: float, patterned: int) -> dict:
    """One row of the table."""
    _, count, patterns = KINDS[kind]
    is_private = kind == "private-patterns"
    studies = [
        Confounded(kind, STRENGTHS[seed % 3] / (1 + is_private), seed=seed)
        for seed in range(max(round(share * count), patterned))
    ]
    null = pd.DataFrame([judge(one, scored=is_private) for one in studies[: round(share * count)]])
    real = [replace(one, patterns=patterns, seed=1000 + one.seed) for one in studies[:patterned]]
    plain = pd.DataFrame([judge(replace(one, strength=0), tested=False, scored=True) for one in real[:3]])
    return {
        "kind": kind,
        "null studies": len(null),
        "beat chance": int(null.beats_chance.sum()) if len(null) else 0,
        "called": int(null.called.sum()) if len(null) else 0,
        "allowed": int(stats.binom.ppf(0.95, len(null), LEVEL)),
        "interval covers": int(null.covers.sum()) if "covers" in null else None,
        "with patterns": len(real),
        "score without confound": round(float(plain.score.mean()), 2) if real else None,
        "found": sum(bool(judge(one)["called"]) for one in real),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--share", type=float, default=1, help="of the null studies")
    parser.add_argument("--patterned", type=int, default=10, help="studies with class patterns, of each kind")
    arguments, rows = parser.parse_args(), []
    logging.disable(logging.WARNING)
    for kind in arguments.only:
        rows.append(measure(kind, arguments.share, arguments.patterned))
        print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False))
    return int((table.called > table.allowed).any() or (table.found < 0.8 * table["with patterns"]).any())


if __name__ == "__main__":
    sys.exit(main())

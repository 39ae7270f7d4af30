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
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pandas as pd
from scipy import stats

from benchmarks.confounded import Confounded
from ocl_cli.bids import open_study
from ocl_cli.evaluation import tables
from ocl_cli.evaluation.cross_validation.folds import outer_folds
from ocl_cli.evaluation.cross_validation.runner import Runner
from ocl_cli.evaluation.cross_validation.tasks import FoldTask
from ocl_cli.evaluation.significance import run_tests, tests_table
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.executors import LocalExecutor
from ocl_cli.progress import silent
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.workflows.support.evaluate_inputs import read_cohort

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
        folder, settings, evaluation = Path(name), TrialSettings(iterations=0), EvaluationSettings()
        opened = open_study(study.write(folder / "study"), InputSettings(samples=KINDS[study.kind][0]))
        cohort = read_cohort(opened, opened.names, silent, volumes=folder)[1]
        folds = outer_folds(dict.fromkeys(cohort), evaluation, 0)
        with closing(Runner(cohort, {}, 0, LocalExecutor(), "cpu", folder, folder, silent)) as runner:
            tests = tests_table(run_tests(["ocl"] * tested, folds, settings, evaluation, runner))
            found = {"beats_chance": (tests.p[:1] < LEVEL).all(), "called": (tests.p < LEVEL).all()}
            if scored:
                tasks = [FoldTask("ocl", fold, settings) for fold in folds]
                scores = tables.scores_table(list(zip(tasks, runner.run(tasks, ""), strict=True)))
                row = tables.summary_table(scores, tests).iloc[0]
                found |= {
                    "score": row.balanced_accuracy,
                    "covers": row.low <= row.balanced_chance <= row.high,
                }
    return found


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

"""A searchlight from start to end: the scores, the controls, and the two corrected tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ocl_cli import __version__
from ocl_cli.bids.loading.digests import digest
from ocl_cli.evaluation import statistics, tables
from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.evaluation.cross_validation.folds import Fold, progressive_folds
from ocl_cli.evaluation.cross_validation.outcomes import Outcome, load_outcome, save_outcome
from ocl_cli.evaluation.cross_validation.runner import CohortFile, Runner, kept_outcome
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.searchlight.results import SearchlightResults
from ocl_cli.evaluation.searchlight.sweep import PROGRESSIVE, states_of, sweep
from ocl_cli.evaluation.significance import design_folds, with_allowance
from ocl_cli.evaluation.statistics import LEVEL, families
from ocl_cli.evaluation.statistics.controls import ALARM_LEVEL, above_chance
from ocl_cli.imaging.spheres import Spheres
from ocl_cli.participant import Array
from ocl_cli.settings.method import MethodSettings

_LARGEST_CLUMP = 1024
_CLUMP_VALUES = 2**27
"""Samples of all participants x voxels that a job holds at a time."""

Schemes = Mapping[str, Sequence[Fold]]
Arrays = dict[str, Array]


def shared_voxels(voxels: Sequence[Array]) -> Array:
    """The grid indices that at least half of these participants have."""
    indices, counts = np.unique(np.concatenate(voxels), return_counts=True)
    return indices[2 * counts >= len(voxels)]


def run_searchlight(experiment: Experiment, spheres: Spheres, runner: Runner) -> SearchlightResults:
    """Compute the clumps of spheres that are not kept yet, and join them.

    The group test is that of `significance`, with each sphere ranked among the best spheres' scores.
    Surrogates beyond the first are drawn only if some sphere passes it.
    """
    cohort, by_site, seed = experiment.cohort, experiment.evaluation.by_site, experiment.settings.random_seed
    outer, stages, halves = (
        _testable(folds, cohort)
        for folds in (
            experiment.folds,
            progressive_folds(experiment.folds, cohort, by_site),
            design_folds(experiment.folds, cohort, by_site) if "design" in experiment.controls else (),
        )
    )
    sweeps = _Sweeps(experiment, spheres, runner)
    found = {"none": sweeps.run("none", {"outer": outer, PROGRESSIVE: stages, "halves": halves})}
    found |= {control: sweeps.run(control, {"outer": outer}) for control in experiment.controls}
    real, p_design = found["none"], None
    smallest = math.prod(1 / math.factorial(len(set(cohort[name].truth))) for name in _tested(stages))
    p_group = np.ones(len(spheres))
    if stages:
        p_group = families.among_largest(real[f"{PROGRESSIVE}_balanced"].mean(axis=0), real["largest"])
    if halves and (np.maximum(p_group, smallest) < LEVEL).any():
        chance = 1 / len({label for one in cohort.values() for label in one.truth})
        null = with_allowance(sweeps.surrogates(halves, experiment.evaluation.surrogates), chance)
        p_design = families.beyond_surrogates(real["halves_balanced"].mean(axis=0), null)
    scores = pd.concat([_scores(name, own, outer, runner.cohorts[name]) for name, own in found.items()])
    return SearchlightResults(
        spheres=spheres,
        balanced=real["outer_balanced"],
        p_group=np.maximum(p_group, smallest),
        p_design=p_design,
        smallest_p=smallest,
        folds=tables.folds_table(experiment.folds, cohort),
        scores=tables.with_chance(scores.reset_index(drop=True)),
        controls=_controls({name: found[name] for name in experiment.controls}, outer, runner, seed),
    )


class _Sweeps:
    """Runs clumps of spheres as jobs, and keeps each finished one."""

    def __init__(self, experiment: Experiment, spheres: Spheres, runner: Runner) -> None:
        self._runner, self._clumps = runner, _clumps(spheres, experiment.cohort)
        self._worker = _Worker(runner.source, experiment.settings, runner.device)
        inputs = [(name, one.fingerprint) for name, one in experiment.cohort.items()]
        self._key = digest(__version__, runner.device, experiment.settings.to_dict(), inputs)
        self._digests = [digest(*clump) for clump in self._clumps]

    def run(self, control: str, schemes: Schemes) -> Arrays:
        """What `sweep` gives, for all spheres."""
        pending = self._pending(control, 0, schemes)
        # One job takes all clumps of a surrogate, and draws it once.
        jobs = [pending] if control == "design" and pending else [[clump] for clump in pending]
        description = (
            "Decoding spheres" if control == "none" else f"Decoding spheres of the {control} control"
        )
        self._runner.compute(
            [partial(self._worker.run, control, 0, schemes, job) for job in jobs], description
        )
        return self._joined(control, 0, schemes)

    def surrogates(self, folds: Sequence[Fold], count: int) -> Array:
        """(S, count) each sphere's mean score on so many surrogates of the design."""
        schemes, draws = {"halves": folds}, range(1, count + 1)
        pending = {draw: self._pending("design", draw, schemes) for draw in draws}
        jobs = [
            partial(self._worker.run, "design", draw, schemes, job) for draw, job in pending.items() if job
        ]
        self._runner.compute(jobs, "Testing against the design")
        return np.transpose(
            [self._joined("design", d, schemes)["halves_balanced"].mean(axis=0) for d in draws]
        )

    def _paths(self, control: str, draw: int, schemes: Schemes) -> list[Path]:
        """Named by everything that a clump's result depends on."""
        folds = {name: [(fold.training, fold.test) for fold in own] for name, own in schemes.items()}
        key = digest(self._key, control, draw, folds)
        return [self._runner.kept / f"spheres_{digest(key, clump)}.npz" for clump in self._digests]

    def _pending(self, control: str, draw: int, schemes: Schemes) -> list[tuple[Path, Sequence[Array]]]:
        pairs = zip(self._paths(control, draw, schemes), self._clumps, strict=True)
        return [(path, clump) for path, clump in pairs if load_outcome(path) is None]

    def _joined(self, control: str, draw: int, schemes: Schemes) -> Arrays:
        joined: Arrays = {}
        for path in self._paths(control, draw, schemes):
            for name, part in kept_outcome(path).arrays.items():
                if name not in joined:
                    joined[name] = part
                elif name.endswith("_balanced"):
                    joined[name] = np.hstack([joined[name], part])
                else:
                    joined[name] = (np.maximum if name == "largest" else np.add)(joined[name], part)
        return joined


@dataclass(frozen=True)
class _Worker:
    source: CohortFile
    settings: MethodSettings
    device: str

    def run(
        self, control: str, draw: int, schemes: Schemes, clumps: Sequence[tuple[Path, Sequence[Array]]]
    ) -> None:
        cohort = self.source.cohort(control, draw, self.settings.random_seed)
        for path, members in clumps:
            save_outcome(
                Outcome({}, arrays=sweep(cohort, members, schemes, self.settings, self.device)), path
            )


def _clumps(spheres: Spheres, cohort: Cohort) -> list[Sequence[Array]]:
    """Stretches of neighbouring spheres, halved until their voxels fit in memory."""
    most = _CLUMP_VALUES // sum(len(one.participant) for one in cohort.values())

    def split(members: Sequence[Array]) -> list[Sequence[Array]]:
        is_small = len(members) <= _LARGEST_CLUMP and len(np.unique(np.concatenate(members))) <= most
        half = len(members) // 2
        return [members] if is_small or not half else split(members[:half]) + split(members[half:])

    return split(spheres.members)


def _testable(folds: Sequence[Fold], cohort: Cohort) -> list[Fold]:
    able = [replace(fold, test=tuple(n for n in fold.test if cohort[n].scored.any())) for fold in folds]
    return [fold for fold in able if fold.test]


def _tested(folds: Sequence[Fold]) -> list[str]:
    return [name for fold in folds for name in fold.test]


def _scores(control: str, found: Arrays, folds: Sequence[Fold], cohort: Cohort) -> pd.DataFrame:
    """Each participant's mean over spheres."""
    rows, balanced = [], found["outer_balanced"]
    held_out = [(fold, name) for fold in folds for name in fold.test]
    for index, (fold, name) in enumerate(held_out):
        row = {"method": "ocl", "control": control, "participant_id": f"sub-{name}"}
        means = {
            "accuracy": float(found["outer_accuracy"][index]) / balanced.shape[1],
            "balanced_accuracy": float(balanced[index].mean()),
        }
        rows.append(
            row | statistics.score(cohort[name].truth, cohort[name].truth) | means | {"fold": fold.name}
        )
    return pd.DataFrame(rows)


def _controls(found: Mapping[str, Arrays], folds: Sequence[Fold], runner: Runner, seed: int) -> pd.DataFrame:
    """A leak would lean every sphere the same way, so a control is tested on the spheres' majority vote."""
    rows = []
    for control, arrays in found.items():
        people = [runner.cohorts[control][name] for name in _tested(folds)]
        votes = states_of(runner.cohorts[control]).astype(str)[arrays["outer_votes"].argmax(axis=1)]
        pairs = list(
            zip(people, np.split(votes, np.cumsum([len(one.truth) for one in people])[:-1]), strict=True)
        )
        score = np.mean([statistics.balanced_accuracy(one.truth, row) for one, row in pairs])
        best = float(arrays["outer_balanced"].mean(axis=0).max())
        rows.append(("ocl", control, score, best, *above_chance(pairs, control, seed)))
    table = pd.DataFrame(
        rows, columns=["method", "control", "balanced_accuracy", "best_sphere", "expected", "p"]
    )
    is_design, corrected = (table.control == "design").to_numpy(bool), np.full(len(table), np.nan)
    corrected[~is_design] = statistics.holm(table.p.to_numpy(float)[~is_design])
    return table.assign(p_holm=corrected, flagged=corrected < ALARM_LEVEL)

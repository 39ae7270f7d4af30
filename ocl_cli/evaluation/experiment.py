"""The evaluation from start to end: check, search, compare, control, study."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from ocl_cli.errors import DataError
from ocl_cli.evaluation import tables
from ocl_cli.evaluation.analyses.rdms import rdms_table
from ocl_cli.evaluation.analyses.studies import study_tasks
from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.evaluation.cross_validation.folds import Fold
from ocl_cli.evaluation.cross_validation.outcomes import Outcome
from ocl_cli.evaluation.cross_validation.runner import Runner
from ocl_cli.evaluation.cross_validation.search import search
from ocl_cli.evaluation.cross_validation.tasks import METHODS, FoldTask
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.significance import run_tests, tests_table
from ocl_cli.method import check_training
from ocl_cli.method.voxels import common_space
from ocl_cli.participant import classes_beyond
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings

_SITE_METHODS = ("pooled", "merged")

Reasons = list[tuple[str, str]]
"""Methods or studies that could not run, and why."""


@dataclass(frozen=True, eq=False)
class Experiment:
    """A cohort, its outer folds and the settings. A cohort without labels is evaluated on its film alone."""

    cohort: Cohort
    folds: Sequence[Fold]
    settings: TrialSettings
    evaluation: EvaluationSettings
    is_region: bool = False
    """Whether it is one of an atlas's, whose evidence is combined and whose tests are corrected."""

    def check(self) -> list[str]:
        """Refuse what no fold could fit, before any training. Returns warnings about what is handled."""
        warnings = []
        for fold in self.folds:
            training, test = fold.split(self.cohort)
            check_training(training, self.settings)
            taught = {label for one in training for label in one.labels[one.has_class]}
            for one in test:
                if strangers := classes_beyond(one.known, taught):
                    raise DataError(
                        f"The calibration labels of sub-{one.name} include {_listed(strangers)}, which "
                        "no training participant has.\nSelect the classes that they share with --conditions."
                    )
                if untaught := set(one.truth) - taught:
                    warnings.append(
                        f"sub-{one.name} has {_listed(untaught)}, which no training participant of its "
                        "fold has. Those samples count as errors; see --conditions and --condition-map."
                    )
        participants = [one.participant for one in self.cohort.values()]
        if "voxels" in self.evaluation.baselines and not common_space(participants):
            warnings.append(
                "The participants share no space, so the voxels baseline pairs columns as they are stored."
            )
        return warnings

    def run(self, runner: Runner) -> Results:
        """Compute what is not kept yet, and tabulate."""
        seed, able = self.settings.random_seed, [task.testable(self.cohort) for task in self._given]
        chosen, searched, warnings = search([one for one in able if one.fold.test], self.evaluation, runner)
        tasks = self._outer_tasks(chosen)
        finished = list(zip(tasks, runner.run(tasks, "Scoring folds and controls"), strict=True))
        reasons = self._obstacles({task.method for task in chosen}) + _failures(finished)
        methods = list(dict.fromkeys(task.method for task in chosen))
        ranked = run_tests(methods, self.folds, self.settings, self.evaluation, runner, self.is_region)
        tests = tests_table(ranked)
        studied, study_reasons = self._run_studies(runner)
        scores, ours = tables.scores_table(finished), tables.predictions_of(finished, "ocl")
        detailed = [outcome for task, outcome in finished if task.detailed]
        warnings += [text for outcome in detailed for text in outcome.warnings]
        studies = tables.studies_table(studied)
        return Results(
            folds=tables.folds_table(self.folds, self.cohort),
            search=searched,
            scores=scores,
            summary=tables.summary_table(scores, tests),
            tests=tests,
            ranked=ranked,
            comparisons=tables.comparisons_table(scores, seed),
            controls=tables.controls_table(finished, runner.cohorts, tests, seed),
            confusions=tables.confusions_table(finished),
            reliability=tables.reliability_table(ours.values()),
            timing=tables.timing_table(finished),
            studies=studies,
            films=tables.films_table(studies, seed),
            rdms=rdms_table(self.cohort),
            unavailable=pd.DataFrame(
                list(dict.fromkeys(reasons + study_reasons)), columns=["name", "reason"]
            ),
            predictions=ours,
            models={name: outcome.model for outcome in detailed for name in outcome.predictions},
            warnings=list(dict.fromkeys(warnings)),
        )

    @property
    def controls(self) -> tuple[str, ...]:
        """Those that were asked for, but `design` only for BOLD."""
        is_bold = all(one.design for one in self.cohort.values())
        return tuple(name for name in self.evaluation.controls if name != "design" or is_bold)

    @cached_property
    def _has_labels(self) -> bool:
        return any(one.scored.any() for one in self.cohort.values())

    @cached_property
    def _given(self) -> list[FoldTask]:
        """One task for each method and fold, with the settings as the user gave them."""
        methods = ("ocl", *self.evaluation.baselines)
        return [FoldTask(method, fold, self.settings) for method in methods for fold in self.folds]

    def _outer_tasks(self, chosen: Sequence[FoldTask]) -> list[FoldTask]:
        """The controls keep each fold's chosen settings, so that they test the pipeline that is reported."""
        ours = [task for task in chosen if task.method == "ocl"]
        sites = [{self.cohort[name].participant.site for name in task.fold.training} for task in ours]
        by_site = self.evaluation.by_site and any(len(found) > 1 for found in sites)
        siblings = [replace(task, method=method) for method in _SITE_METHODS if by_site for task in ours]
        return [
            replace(
                task,
                control=control,
                detailed=(task.method, control) == ("ocl", "none"),
                combinable=self.is_region and task.method == "ocl",
            )
            for control in ("none", *self.controls)
            for task in (*ours, *siblings, *chosen[len(ours) :])
        ]

    def _obstacles(self, scored: Collection[str]) -> Reasons:
        blocked: dict[tuple[str, str], list[str]] = {}
        for task in self._given if self._has_labels else ():
            training = [self.cohort[name] for name in task.fold.training]
            for name in task.fold.test:
                reason = METHODS[task.method].obstacle(self.cohort[name], training)
                if reason and self.cohort[name].scored.any():
                    blocked.setdefault((task.method, reason), []).append(f"sub-{name}")
        return [
            (method, f"Not for {', '.join(names)}. {reason}" if method in scored else reason)
            for (method, reason), names in blocked.items()
        ]

    def _run_studies(self, runner: Runner) -> tuple[list[tuple[str, str, FoldTask, Outcome]], Reasons]:
        planned: list[tuple[str, str, FoldTask]] = []
        reasons, with_noise = [], "noise" in self.evaluation.controls
        for study in self.evaluation.studies if self._has_labels else ("films",):
            try:
                planned += [(study, *one) for one in study_tasks(study, self._given, self.cohort, with_noise)]
            except DataError as error:
                reasons.append((f"{study} study", str(error)))
        outcomes = runner.run([task for *_, task in planned], "Running the studies")
        finished = [(*one, outcome) for one, outcome in zip(planned, outcomes, strict=True)]
        reasons += [
            (f"{study} study", f"{task.method} at {level}: {outcome.failure}")
            for study, level, task, outcome in finished
            if outcome.failure
        ]
        if not self._has_labels and not any(outcome.predictions for outcome in outcomes):
            raise DataError(f"The film cannot be evaluated. {reasons[0][1]}")
        return finished, reasons


def _failures(finished: tables.Finished) -> Reasons:
    """A baseline that fails is listed. Without ocl there is nothing to report."""
    reasons = []
    for task, outcome in finished:
        if outcome.failure and task.detailed:
            raise DataError(f"In fold {task.fold.name}: {outcome.failure}")
        if outcome.failure:
            control = "" if task.control == "none" else f" of the {task.control} control"
            reasons.append((task.method, f"In fold {task.fold.name}{control}: {outcome.failure}"))
    return reasons


def _listed(classes: Collection[str]) -> str:
    return ", ".join(repr(str(name)) for name in sorted(classes))

"""The evaluation from start to end: check, search, compare, control, study."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from ocl_cli.errors import DataError
from ocl_cli.evaluation import tables
from ocl_cli.evaluation.folds import Fold
from ocl_cli.evaluation.grids import Grid, grid_for
from ocl_cli.evaluation.methods import obstacle
from ocl_cli.evaluation.outcomes import Outcome
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.runner import Cohort, Runner
from ocl_cli.evaluation.search import search, testable
from ocl_cli.evaluation.studies import StudyTrial, study_trials
from ocl_cli.evaluation.trials import Trial
from ocl_cli.method import check_training
from ocl_cli.method.preprocessing.voxels import common_space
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

    def check(self) -> list[str]:
        """Refuse what no fold could fit, before any training. Returns warnings about what is handled."""
        warnings = []
        for fold in self.folds:
            training, test = fold.members(self.cohort)
            check_training([member.labelled for member in training], self.settings)
            taught = {label for member in training for label in member.labels[member.labelled.has_class]}
            for member in test:
                if strangers := classes_beyond(member.known, taught):
                    raise DataError(
                        f"The calibration labels of sub-{member.name} include "
                        f"{_listed(strangers)}, which "
                        "no training participant has.\nSelect the classes that they share with --conditions."
                    )
                if untaught := set(member.truth) - taught:
                    warnings.append(
                        f"sub-{member.name} has {_listed(untaught)}, which no training participant of its "
                        "fold has. Those samples count as errors; see --conditions and --condition-map."
                    )
        if "voxels" in self.evaluation.baselines and not common_space(
            [m.participant for m in self.cohort.values()]
        ):
            warnings.append(
                "The participants share no space, so the voxels baseline pairs columns as they are stored."
            )
        return warnings

    def run(self, runner: Runner) -> Results:
        """Compute what is not kept yet, and tabulate."""
        warnings, seed = self.check(), self.settings.random_seed
        chosen, searched, skipped = search(self._able, self._grids, self.evaluation.inner_folds, runner)
        trials = self._outer_trials(chosen)
        finished = list(zip(trials, runner.run(trials, "Scoring folds and controls"), strict=True))
        reasons = self._obstacles() + _failures(finished)
        studied, study_reasons = self._run_studies(runner)
        scores, ours = tables.scores_table(finished), tables.predictions_of(finished, "ocl")
        detailed = [outcome for trial, outcome in finished if trial.detailed]
        return Results(
            folds=tables.folds_table(self.folds, self.cohort),
            search=searched,
            scores=scores,
            summary=tables.summarise(scores, ["method", "control"]),
            comparisons=tables.comparisons_table(scores, seed),
            controls=tables.controls_table(finished, runner.cohorts, seed),
            confusions=tables.confusions_table(finished),
            reliability=tables.reliability_table(ours.values()),
            timing=tables.timing_table(finished),
            studies=tables.studies_table(studied),
            unavailable=pd.DataFrame(
                dict.fromkeys(reasons + study_reasons).keys(), columns=["name", "reason"]
            ),
            predictions=ours,
            models={name: outcome.model for outcome in detailed for name in outcome.predictions},
            warnings=list(
                dict.fromkeys(
                    warnings + skipped + [text for outcome in detailed for text in outcome.warnings]
                )
            ),
        )

    @cached_property
    def _has_labels(self) -> bool:
        return any(member.scored.any() for member in self.cohort.values())

    @cached_property
    def _given(self) -> list[Trial]:
        """One trial for each method and fold, with the settings as the user gave them."""
        methods = ("ocl", *self.evaluation.baselines)
        return [Trial(method, fold, self.settings) for method in methods for fold in self.folds]

    @cached_property
    def _able(self) -> list[Trial]:
        trials = [replace(one, fold=testable(one.method, one.fold, self.cohort)) for one in self._given]
        return [trial for trial in trials if trial.fold.test]

    @cached_property
    def _grids(self) -> dict[str, Grid]:
        film = all(member.participant.shared is not None for member in self.cohort.values())
        return {one.method: grid_for(one.method, self.settings, self.evaluation, film) for one in self._given}

    def _outer_trials(self, chosen: Sequence[Trial]) -> list[Trial]:
        """The controls keep each fold's chosen settings, so that they test the pipeline that is reported."""
        ours = [trial for trial in chosen if trial.method == "ocl"]
        sites = [{self.cohort[name].participant.site for name in trial.fold.training} for trial in ours]
        by_site = self.evaluation.by_site and any(len(found) > 1 for found in sites)
        siblings = [replace(trial, method=method) for method in _SITE_METHODS if by_site for trial in ours]
        return [
            replace(trial, control=control, detailed=(trial.method, control) == ("ocl", "none"))
            for control in ("none", *self.evaluation.controls)
            for trial in (*ours, *siblings, *chosen[len(ours) :])
        ]

    def _obstacles(self) -> Reasons:
        blocked: dict[tuple[str, str], list[str]] = {}
        for trial in self._given if self._has_labels else ():
            training = [self.cohort[name] for name in trial.fold.training]
            for name in trial.fold.test:
                reason = obstacle(trial.method, self.cohort[name], training)
                if reason and self.cohort[name].scored.any():
                    blocked.setdefault((trial.method, reason), []).append(f"sub-{name}")
        runs = {trial.method for trial in self._able}
        return [
            (method, f"Not for {', '.join(names)}. {reason}" if method in runs else reason)
            for (method, reason), names in blocked.items()
        ]

    def _run_studies(self, runner: Runner) -> tuple[list[tuple[StudyTrial, Outcome]], Reasons]:
        trials, reasons = [], []
        for study in self.evaluation.studies if self._has_labels else ("films",):
            try:
                trials += study_trials(study, self._given, self.cohort, "noise" in self.evaluation.controls)
            except DataError as error:
                reasons.append((f"{study} study", str(error)))
        outcomes = runner.run([one.trial for one in trials], "Running the studies")
        finished = list(zip(trials, outcomes, strict=True))
        reasons += [
            (f"{one.study} study", f"{one.trial.method} at {one.level}: {outcome.failure}")
            for one, outcome in finished
            if outcome.failure
        ]
        if not self._has_labels and not any(outcome.predictions for outcome in outcomes):
            raise DataError(f"The film cannot be evaluated. {reasons[0][1]}")
        return finished, reasons


def _failures(finished: tables.Finished) -> Reasons:
    """A baseline that fails is listed. Without ocl there is nothing to report."""
    reasons = []
    for trial, outcome in finished:
        if outcome.failure and trial.detailed:
            raise DataError(f"In fold {trial.fold.name}: {outcome.failure}")
        if outcome.failure:
            control = "" if trial.control == "none" else f" of the {trial.control} control"
            reasons.append((trial.method, f"In fold {trial.fold.name}{control}: {outcome.failure}"))
    return reasons


def _listed(classes: Collection[str]) -> str:
    return ", ".join(repr(str(name)) for name in sorted(classes))

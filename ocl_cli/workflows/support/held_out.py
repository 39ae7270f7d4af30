"""Give each participant a model that never saw their labels."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ocl_cli.errors import DataError
from ocl_cli.findings import listed
from ocl_cli.locks import locked
from ocl_cli.method import Model
from ocl_cli.workflows.support.analysis import Analysis
from ocl_cli.workflows.support.identity import check_start, saw_labels
from ocl_cli.workflows.support.models import (
    Training,
    check_fit,
    given_model,
    kept_model,
    labelled_names,
    result_settings,
    trained_on,
    warn_if_outdated,
)
from ocl_cli.workflows.support.plan import plan
from ocl_cli.workflows.support.provenance import without_calibration

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class HeldOutModels:
    """Which model serves whom. Making it writes nothing and trains nothing."""

    job: Analysis
    saved: Model | None
    """`--model`, else `OUT_DIR/model`."""
    settings: dict[str, Any]
    """Those that the results are recorded with."""
    in_sample: frozenset[str]
    """Those whom the saved model serves although it saw their labels."""
    trainings: dict[str, Training]
    """For those whom the saved model does not serve."""

    def check(self) -> None:
        """Read the data, and refuse whatever would fail later."""
        for name, recording in self.job.recordings.items():
            model = self._kept(name) if name in self.trainings else self.saved
            if model is None:
                self.trainings[name].check(recording)
            else:
                check_fit(model, recording)

    def plan(self) -> dict[str, Any]:
        """The summary of a dry run."""
        job = self.job
        fits = sum(self._kept(name) is None for name in self.trainings)
        cohort, saved = (job.cohort, None) if self.trainings else (job.study, self.saved)
        return plan(job.study, job.study.names, job.method, cohort, saved) | {"fits": fits}

    def model_for(self, name: str) -> Model:
        """The participant's model, which is fitted now if need be."""
        if self.saved is not None and name not in self.trainings:
            return self.saved
        folder = self.job.out.held_out_model(name)
        with locked(folder):
            return self._kept(name) or self.trainings[name].fit_into(folder)

    def _kept(self, name: str) -> Model | None:
        """An earlier job's model serves while its training data are unchanged."""
        training, folder = self.trainings[name], self.job.out.held_out_model(name)
        model = kept_model(self.job, folder)
        if model is None or name in model.seen or not training.made(model, not self.job.running.overwrite):
            return None
        if len(trained_on(model)) < len(training.names):
            logger.info("Participants were added since the held-out models were fitted; --overwrite refits.")
        return model


def held_out_models(job: Analysis, step: str, folder: Path | None, allow_in_sample: bool) -> HeldOutModels:
    """Use the saved model for those whom it did not see, and plan one model each for the rest."""
    saved = given_model(job, folder) if folder else kept_model(job, job.out.model)
    if saved is not None and not saved.classes:
        raise DataError(
            f"{folder or job.out.model} was fitted without labels, so it has no classes to predict.\n"
            "Fit a model on a task that has events, with --name to keep this one."
        )
    seen = [name for name in job.study.names if saved is None or saw_labels(saved, job.study, name)]
    if folder and seen and not allow_in_sample:
        raise DataError(
            f"{folder} saw the labels of {listed(f'sub-{name}' for name in seen)}, so its predictions for "
            "them would be circular.\nDrop --model to fit held-out models, or select other participants. "
            "`classify --allow-in-sample` goes on regardless."
        )
    settings = result_settings(job, folder, saved)
    job.out.check(step, without_calibration(settings), job.running.overwrite)
    if folder:
        return HeldOutModels(job, saved, settings, frozenset(seen), {})
    if saved is not None and len(seen) < len(job.study.names):
        warn_if_outdated(job, saved)
    check_start(job.method, job.study, seen)
    labelled = labelled_names(job.cohort) if seen else ()
    trainings = {name: _on_the_others(job, labelled, name, step) for name in seen}
    return HeldOutModels(job, saved, settings, frozenset(), trainings)


def _on_the_others(job: Analysis, labelled: tuple[str, ...], name: str, step: str) -> Training:
    others = tuple(other for other in labelled if other != name)
    if not others:
        raise DataError(
            f"{job.bids_dir} has no participant with labels other than sub-{name}, so there is nobody to "
            "train on.\nAdd participants, check --raw and --label-column, or give a fitted --model."
        )
    return Training(job, job.cohort, others, step)

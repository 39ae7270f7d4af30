"""Fit, keep and find the models of an analysis."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ocl_cli.atomic import atomic_folder
from ocl_cli.bids import Recording, Study, open_study
from ocl_cli.bids.derivatives import check_settings, differences
from ocl_cli.errors import DataError, MissingInputError, OclError, OutputError
from ocl_cli.method import Model, check_training, fit_by_site, load_model, save_model
from ocl_cli.method.encoder import load_encoder
from ocl_cli.participant import classes_beyond
from ocl_cli.workflows.support.analysis import Analysis
from ocl_cli.workflows.support.identity import seen_by_start
from ocl_cli.workflows.support.inheritance import PREPARATION, model_folder
from ocl_cli.workflows.support.provenance import (
    START,
    absolute_inputs,
    start_folder,
    training_inputs,
    without_calibration,
)

logger = logging.getLogger(__name__)

_USED_WHEN_DECODING = ("proportions", "restarts")
_MOST_COMPARED = 50  # Keeps a job for one participant quick in a large study.


@dataclass(frozen=True, eq=False)
class Training:
    """A model that is yet to be fitted: on whom, and for which command."""

    job: Analysis
    study: Study
    names: tuple[str, ...]
    step: str

    def __post_init__(self) -> None:
        """What the tables alone rule out is refused before any voxel is read, so also in a dry run."""
        classes = sorted({label for name in self.names for label in self.study.describe(name).classes})
        if len(classes) == 1 or not (classes or self.study.inputs.shared_task):
            found = f"a single class, {classes[0]!r}" if classes else "no labelled class"
            raise DataError(
                f"The training participants of {self.job.bids_dir} have {found}; fitting takes two.\n"
                "Check --raw, --label-column and --conditions. A film without labels needs --shared-task."
            )

    def check(self, *targets: Recording) -> None:
        """Read the data, and refuse what cannot be fitted or could not then decode `targets`."""
        training = [recording.labelled for recording in self.job.training(self.study, self.names)]
        check_training(training, self.job.method)
        classes = {name for one in training for name in one.labels[one.has_class]}
        if start := start_folder(self.job.method):
            load_encoder(start, "cpu")
        for target in targets:
            _check_calibration(target, classes)

    def fit_into(self, folder: Path) -> Model:
        """Fit and save. The caller holds the folder's lock."""
        job = self.job
        recordings = job.training(self.study, self.names)
        logger.info("Fitting %s on %d participants, on %s", folder, len(recordings), job.device)
        model = fit_by_site(
            [recording.labelled for recording in recordings], job.method, job.device, job.progress
        )
        provenance = {
            "step": self.step,
            "settings": without_calibration(job.settings),
            "inputs": without_calibration(absolute_inputs(self.study.inputs)),
            "folders": [str(root.resolve()) for root in self.study.links.values()],
            "participants": [job.identity(self.study, name) for name in self.names],
            "start": seen_by_start(job.method),
        }
        with atomic_folder(folder) as temporary:
            save_model(model, temporary, provenance)
        return load_model(folder, job.device)  # As every other job will see it.

    def made(self, model: Model, allow_added: bool = False) -> bool:
        """Whether `model` was fitted on these participants' present data, or on all but added ones."""
        fitted = {entry["name"]: entry["fingerprint"] for entry in trained_on(model)}
        right_people = set(fitted) <= set(self.names) if allow_added else set(fitted) == set(self.names)
        return (
            right_people
            and bool(fitted)
            and all(self.job.identity(self.study, n)["fingerprint"] == f for n, f in fitted.items())
        )


def trained_on(model: Model) -> list[dict[str, Any]]:
    """The model's record of its training participants."""
    return list(model.provenance.get("participants", []))


def labelled_names(study: Study) -> tuple[str, ...]:
    """The participants who have samples of some class."""
    return tuple(name for name in study.names if study.describe(name).classes)


def group_training(job: Analysis, study: Study, step: str) -> Training:
    """Everybody in `study` who has labels; with a shared stimulus and no labels at all, everybody."""
    if len(study.names) < 2:
        raise DataError(
            f"Only sub-{study.names[0]} of {job.bids_dir} is selected, and fitting takes two or more "
            "participants.\nSelect more, or apply a fitted model with --model."
        )
    return Training(job, study, labelled_names(study) or study.names, step)


def kept_model(job: Analysis, folder: Path) -> Model | None:
    """The model that an earlier job left in `folder`, unless there is none or it is to be replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    try:
        model = load_model(folder, job.device)
    except OclError as error:
        if job.running.overwrite:
            return None
        raise OutputError(f"{error}\nGive --overwrite to replace {folder}, or --name to keep it.") from error
    earlier = model.settings.to_dict() | model.provenance.get("settings", {})
    check_settings(folder, earlier, job.settings, job.running.overwrite)
    return None if differences(earlier, job.settings) else model


def warn_if_outdated(job: Analysis, model: Model, names: Collection[str] | None = None) -> None:
    """Say so if the data of these training participants, or of any, have changed since the fit."""
    inputs = training_inputs(job.study)
    if model.provenance.get("inputs") != without_calibration(absolute_inputs(inputs)):
        return  # Fingerprints cover the settings too, so they can be compared only where those are equal.
    entries = [entry for entry in trained_on(model) if names is None or entry["name"] in names]
    for entry in entries[:_MOST_COMPARED]:
        name = entry["name"]
        with suppress(OclError):  # A model serves without its training data.
            is_open = name in job.study.names and not job.calibrates
            study = job.study if is_open else open_study(job.bids_dir, inputs, [name])
            if study.fingerprint(name) != entry["fingerprint"]:
                logger.warning(
                    "The input has changed since the model was fitted. `ocl align ... group` refits it."
                )
                return


def open_model(folder: Path, device: str) -> Model:
    """The model in a folder that the user named."""
    if not folder.exists():
        raise MissingInputError(
            f"The model folder {folder} does not exist.\n"
            "`ocl align BIDS_DIR OUT_DIR group` writes OUT_DIR/model. In a container, bind its folder."
        )
    return load_model(model_folder(folder), device)


def describe_model(model: Model, folder: Path) -> dict[str, Any]:
    """The model's part of a summary."""
    return {
        "classes": list(model.classes),
        "dimensions": len(model.dimensions),
        "labels_seen": [f"sub-{name}" for name in model.seen],
        "model": str(folder),
        "model_hash": model.digest,
    }


def given_model(job: Analysis, folder: Path) -> Model:
    """The model of `--model`, with a warning for each setting that differs from its training."""
    model = open_model(folder, job.device)
    trained = model.provenance.get("settings", {})
    compared = (*PREPARATION, "mask") if model.space else PREPARATION
    for change in differences(trained, {name: job.settings[name] for name in compared}):
        logger.warning("The data are not prepared as those of %s were: %s.", folder, change)
    settings = replace(model.settings, **{name: getattr(job.method, name) for name in _USED_WHEN_DECODING})
    for change in differences(settings.to_dict(), job.method.to_dict()):
        logger.warning("%s is already fitted and keeps its own setting: %s.", folder, change)
    return replace(model, settings=settings)


def check_fit(model: Model, recording: Recording) -> None:
    """Refuse a model that does not fit a participant's data."""
    model.check(recording.participant)
    _check_calibration(recording, model.classes)


def _check_calibration(recording: Recording, classes: Collection[str]) -> None:
    if strangers := classes_beyond(recording.known, classes):
        raise DataError(
            f"The calibration labels of sub-{recording.participant.name} include {', '.join(strangers)}, "
            "which no training participant has.\nChoose classes with --conditions, or see --condition-map."
        )


def result_settings(job: Analysis, folder: Path | None, model: Model | None) -> dict[str, Any]:
    """What decides whether earlier results may be replaced: the settings, and a model from elsewhere."""
    if folder is None or model is None:
        return job.settings | {"model": None}
    is_own = model_folder(folder).resolve() == job.out.model.resolve()
    settings = {name: value for name, value in job.settings.items() if name != START}
    return settings | model.settings.to_dict() | {"model": None if is_own else model.digest}

"""The regions' models, which lie inside the folder of the model of all their voxels.

That model's provenance lists them under `regions`, with their digests and their weights in `all`.
"""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ocl_cli.analysis.job import Analysis
from ocl_cli.bids import Recording
from ocl_cli.bids.loading.digests import digest
from ocl_cli.bids.loading.recording import usable_regions
from ocl_cli.errors import DataError, UsageError
from ocl_cli.executors import LocalExecutor, caught_warnings
from ocl_cli.findings import listed
from ocl_cli.imaging.atlases import by_number_too
from ocl_cli.method import Model, fit_by_site, load_model
from ocl_cli.method.alignment import piecewise
from ocl_cli.method.storage import encoders as storage
from ocl_cli.participant import Labelled
from ocl_cli.settings.method import MethodSettings
from ocl_cli.store import Store, key_of

logger = logging.getLogger(__name__)

_REGIONS_PER_PROCESS = 8
"""Fewer do not pay for starting a process, and only so many are cut out of the data at a time."""


def staging(folder: Path) -> Store:
    """Where the finished regions of a model wait for the rest, so that a killed job resumes."""
    return Store(folder.with_name(f".{folder.name}.regions"))


def fit_regions(
    job: Analysis, recordings: Sequence[Recording], folder: Path, provenance: Mapping[str, Any]
) -> dict[str, str]:
    """Fit every region that can be, and return their keys in `staging`. The caller holds the lock."""
    names, reasons = usable_regions(recordings)
    store, inputs = staging(folder), digest(job.device, provenance["settings"], provenance["participants"])
    staged = {name: key_of("region", inputs, name) for name in names}
    missing = [name for name, key in staged.items() if not (store.load(key) and store.load_model(key))]
    processes = min(job.running.threads, len(missing) // _REGIONS_PER_PROCESS) if job.device == "cpu" else 1
    executor = LocalExecutor(processes) if processes > 1 else LocalExecutor(1, job.running.threads)
    for start in range(0, len(missing), size := _REGIONS_PER_PROCESS * executor.processes):
        fits = [
            partial(_fit, name, _training(recordings, name), job.method, job.device, store, staged[name])
            for name in missing[start : start + size]
        ]
        for done, failure in enumerate(executor.run(fits), start + 1):
            reasons |= failure
            job.progress("Fitting regions", done, len(missing))
    for name, reason in reasons.items():
        job.study.remarks.warn(f"Region {name} is left out. {reason}")
    if not (fitted := {name: key for name, key in staged.items() if name not in reasons}):
        raise DataError(f"No region of {job.inputs.regions} could be fitted. {next(iter(reasons.values()))}")
    return fitted


def save_regions(whole: Model, store: Store, staged: Mapping[str, str], folder: Path) -> dict[str, Any]:
    """Copy the regions into a model's folder, and return their part of its provenance."""
    entries = []
    for index, (name, key) in enumerate(staged.items(), 1):
        shutil.copytree(store.model_folder(key), target := _folder(folder, index))
        model = load_model(target)
        entries.append({"name": name, "digest": model.digest})
        if storage.encoder_state(model.encoder)[0] == storage.encoder_state(whole.encoder)[0]:
            for file in (storage.DESCRIPTION_FILE, storage.WEIGHTS_FILE):  # Most of a small model's size.
                (target / file).unlink()
    weights = piecewise.weigh(
        [*(store.require(key)[0] for key in staged.values()), piecewise.cross_fitted(whole)]
    )
    return {"regions": entries, "region_weights": {mode: own.tolist() for mode, own in weights.items()}}


class RegionModels:
    """The regions of a saved model. Each is read when it is asked for."""

    def __init__(self, whole: Model, folder: Path) -> None:
        self.whole, self._folder = whole, folder
        self._entries = {one["name"]: (i, one) for i, one in enumerate(whole.provenance["regions"], 1)}

    @property
    def names(self) -> list[str]:
        """In the order of the atlas."""
        return list(self._entries)

    def model(self, name: str) -> Model:
        """One region's model, with the whole's settings."""
        index, entry = self._entries[name]
        folder = _folder(self._folder, index)
        has_own = (folder / storage.DESCRIPTION_FILE).exists()
        model = load_model(folder, self.whole.device, None if has_own else self.whole.encoder)
        if model.digest != entry["digest"]:
            raise DataError(
                f"{folder} is not the model of region {name} that {self._folder} was saved with.\n"
                "Copy the whole folder again, or fit a new model with --overwrite."
            )
        return replace(model, settings=self.whole.settings)

    def weights(self, names: Sequence[str], calibrated: bool) -> list[float]:
        """Those of these regions, and last that of the whole."""
        weights = self.whole.provenance["region_weights"]["calibrated" if calibrated else "plain"]
        return [*(weights[self._entries[name][0] - 1] for name in names), weights[-1]]


def check_regions(job: Analysis, model: Model, folder: Path) -> None:
    """Refuse `--regions` for a model that has none of them, and say when its regions go unused."""
    stored = [entry["name"] for entry in model.provenance.get("regions", [])]
    if not job.inputs.regions:
        if stored:
            logger.warning("Without --regions, only the model of all voxels in %s is used.", folder)
    elif not stored:
        raise UsageError(f"{folder} was fitted without --regions.\nFit it with them, or give --mask.")
    elif not any(
        set(stored) & set(by_number_too(job.study.inventory(name).region.parts)) for name in job.study.names
    ):
        raise DataError(
            f"{job.inputs.regions} has none of the regions of {folder}: {listed(stored)}.\n"
            "Give an atlas with the same names or numbers."
        )


def _folder(model: Path, index: int) -> Path:
    return model / "regions" / str(index)


def _training(recordings: Sequence[Recording], name: str) -> list[Labelled]:
    return [recording.in_region(name).labelled for recording in recordings]


def _fit(
    name: str, training: Sequence[Labelled], method: MethodSettings, device: str, store: Store, key: str
) -> dict[str, str]:
    """Fit and keep one region. Returns the reason, by its name, if that fails."""
    try:
        with caught_warnings():
            model = fit_by_site(training, method, device)
    except (DataError, UsageError) as error:
        return {name: str(error)}
    store.save_model(key, model)
    store.save(key, piecewise.cross_fitted(model))
    return {}

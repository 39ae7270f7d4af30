"""`ocl merge`: one model from those of several sites, without their images."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ocl_cli import method as ocl
from ocl_cli.atomic import atomic_folder
from ocl_cli.bids.derivatives import differences
from ocl_cli.errors import DataError, OclError, OutputError, UsageError
from ocl_cli.locks import locked
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.running import RunSettings
from ocl_cli.workflows.support.inheritance import PREPARATION
from ocl_cli.workflows.support.models import describe_model, open_model, trained_on

logger = logging.getLogger(__name__)


def merge(
    folders: Sequence[Path], out_dir: Path, running: RunSettings, progress: Progress = silent
) -> dict[str, Any]:
    """Combine the models in `folders` into the model folder `out_dir`."""
    device = ocl.resolve_device(running.device)
    models = [open_model(folder, device) for folder in folders]
    digests = [model.digest for model in models]
    for folder in folders:
        if folder.resolve().is_relative_to(out_dir.resolve()):
            raise UsageError(f"--out {out_dir} would replace {folder}. Give a new folder.")
    is_done = _holds_result(out_dir, sorted(digests), running.overwrite)
    _compare_preparation(folders, models)
    sites = [
        {"model": str(folder), "participants": len(model.seen), "classes": list(model.classes)}
        for folder, model in zip(folders, models, strict=True)
    ]
    merged = ocl.merge(models, progress)
    _check_apart(folders, models)
    if running.dry_run:
        return {"sites": sites, "dry_run": True, "classes": list(merged.classes)}
    provenance = {
        "step": "merge",
        "merged": sorted(digests),
        "settings": _agreed([model.provenance.get("settings", {}) for model in models]),
        "inputs": _agreed([model.provenance.get("inputs", {}) for model in models]),
        "participants": [entry for model in models for entry in trained_on(model)],
        "start": [entry for model in models for entry in model.provenance.get("start", [])],
    }
    if running.overwrite or not is_done:
        with locked(out_dir.resolve()), atomic_folder(out_dir.resolve()) as temporary:
            ocl.save_model(merged, temporary, provenance)
    return {"sites": sites, **describe_model(ocl.load_model(out_dir, device), out_dir)}


def _holds_result(out_dir: Path, digests: list[str], overwrite: bool) -> bool:
    """Whether this very merge is there. Only a model may be replaced, whatever `--overwrite` says."""
    if not out_dir.exists() or (out_dir.is_dir() and not any(out_dir.iterdir())):
        return False
    try:
        earlier = ocl.load_model(out_dir, "cpu").provenance.get("merged")
    except OclError as error:
        raise OutputError(f"{out_dir} exists and is not a model. Give --out a new folder.") from error
    if earlier != digests and not overwrite:
        raise OutputError(f"{out_dir} holds another model. Give --overwrite to replace it, or a new folder.")
    return bool(earlier == digests)


def _check_apart(folders: Sequence[Path], models: Sequence[ocl.Model]) -> None:
    """Sites reuse labels such as sub-01, so participants are told apart by their data."""
    owners: dict[str, Path] = {}
    for folder, model in zip(folders, models, strict=True):
        for entry in trained_on(model):
            if (owner := owners.setdefault(entry["fingerprint"], folder)) != folder:
                raise DataError(
                    f"{owner} and {folder} were both fitted on sub-{entry['name']}, who would count twice.\n"
                    "Merge models of different participants. A merged model already holds its sites."
                )


def _compare_preparation(folders: Sequence[Path], models: Sequence[ocl.Model]) -> None:
    first, *rest = (model.provenance.get("settings", {}) for model in models)
    for folder, settings in zip(folders[1:], rest, strict=True):
        for change in differences(first, {name: settings[name] for name in PREPARATION if name in settings}):
            logger.warning("The data of %s were not prepared as those of %s: %s.", folder, folders[0], change)


def _agreed(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in records[0].items() if all(r.get(name) == value for r in records)}

"""The output folder of an analysis, and the participants' tables that earlier jobs left in it."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ocl_cli.bids import Recording, Study
from ocl_cli.bids.derivatives import Derivatives, sidecar_of
from ocl_cli.bids.derivatives.ownership import remove_model
from ocl_cli.bids.derivatives.records import check_settings, differences, read_entry
from ocl_cli.findings import listed
from ocl_cli.imaging.atlases import ALL
from ocl_cli.settings.running import RunSettings

logger = logging.getLogger(__name__)


def open_outputs(study: Study, out_dir: Path, running: RunSettings) -> Derivatives:
    """The output folder of an analysis of `study`."""
    return Derivatives(out_dir, running.name).linked_to(study.links)


def common_entities(recording: Recording) -> dict[str, str]:
    """The entities that all of a participant's files share, but for `run`."""
    return shared_entities(file.entities for file in recording.files)


def shared_entities(runs: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """The entities that all these runs have, but for `run`."""
    first, *rest = runs
    return {k: value for k, value in first.items() if k != "run" and all(e.get(k) == value for e in rest)}


def run_entities(study: Study, name: str, tested: bool = False) -> list[dict[str, str]]:
    """Those of a participant's files or, in cross-decoding, of the `tested` ones. No voxel is read."""
    inventory = study.inventory(name)
    runs = inventory.tested if tested and inventory.tested else inventory.runs
    return [run.scan.entities | {"sub": name} for run in runs]


def region_entities(study: Study, name: str) -> list[dict[str, str]]:
    """What each of a participant's results adds to its files' names, with that of `all` last."""
    labels = [*(part.label for part in study.inventory(name).region.parts.values()), ALL]
    return [{"label": label} for label in labels] if study.inputs.regions else [{}]


def participant_files(out: Derivatives, name: str, ending: str) -> list[Path]:
    """The files whose names end so, where ocl puts those of this participant; * is everybody."""
    folders = (f"sub-{name}/func", f"sub-{name}/ses-*/func")
    return sorted(path for folder in folders for path in out.root.glob(f"{folder}/sub-*_{ending}"))


def check_tables(
    out: Derivatives, study: Study, name: str, suffix: str, settings: Mapping[str, Any], overwrite: bool
) -> None:
    """Refuse to replace a participant's tables that are not ocl's, or were made with other settings."""
    if not os.path.lexists(out.root / f"sub-{name}"):
        return
    runs, regions = run_entities(study, name, suffix == "predictions"), region_entities(study, name)
    out.check_free(out.participant_file(run | region, suffix) for run in runs for region in regions)
    for run in run_entities(study, name):
        path = out.participant_file(run | regions[-1], suffix)
        check_settings(path, read_entry(sidecar_of(path), "Settings"), settings, overwrite)


def clear_orphans(
    out: Derivatives,
    study: Study,
    suffix: str,
    written: Collection[Path],
    settings: Mapping[str, Any],
    overwrite: bool,
) -> None:
    """Name, or with `overwrite` delete, the tables that this job would have written if their input existed.

    A job for some participants looks only at theirs, as other jobs may be running beside it.
    """
    ending, names = f"desc-{out.desc}_{suffix}.tsv", ["*"] if study.wanted is None else study.names
    found = {path for name in names for path in participant_files(out, name, ending)}
    orphans = [
        path
        for path in sorted(found - set(written))
        if (made := read_entry(sidecar_of(path), "Settings")) and not differences(made, settings)
    ]
    if deleted := [path for path in orphans if overwrite and not out.foreign([path])]:
        logger.info("Deleting tables whose input is gone: %s", listed((path.name for path in deleted), 4))
    for path in deleted:
        out.remove(path)
    for name in {path.name.split("_")[0].removeprefix("sub-") for path in deleted} - set(study.names):
        remove_model(out.held_out_model(name))
    if kept := [path.name for path in orphans if path not in deleted]:
        logger.warning(
            "%s has tables whose input is gone: %s. --overwrite deletes those that nobody has edited.",
            *(out.root, listed(kept, 4)),
        )

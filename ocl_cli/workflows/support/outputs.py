"""The output folder of an analysis, and the participants' tables that earlier jobs left in it."""

import logging
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ocl_cli.bids import Recording, Study
from ocl_cli.bids.derivatives import Derivatives, is_unchanged, sidecar_of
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
    first, *rest = (file.entities for file in recording.files)
    return {k: value for k, value in first.items() if k != "run" and all(e.get(k) == value for e in rest)}


def check_tables(
    out: Derivatives, study: Study, name: str, suffix: str, settings: Mapping[str, Any], overwrite: bool
) -> None:
    """Refuse to replace those of a participant's tables that were made with other settings."""
    label = {"label": ALL} if study.inputs.regions else {}
    for run in study.inventory(name).runs if (out.root / f"sub-{name}").exists() else ():
        path = out.participant_file(run.scan.entities | {"sub": name} | label, suffix)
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
    pattern = f"**/*_desc-{out.desc}_{suffix}.tsv"
    folders = out.root.glob("sub-*") if study.wanted is None else [out.root / f"sub-{n}" for n in study.names]
    orphans = [
        path
        for path in sorted({path for folder in folders for path in folder.glob(pattern)} - set(written))
        if (made := read_entry(sidecar_of(path), "Settings")) and not differences(made, settings)
    ]
    if deleted := [path for path in orphans if overwrite and is_unchanged(path)]:
        logger.info("Deleting tables whose input is gone: %s", listed((path.name for path in deleted), 4))
    for path in deleted:
        out.remove(path)
    for name in {path.name.split("_")[0].removeprefix("sub-") for path in deleted} - set(study.names):
        shutil.rmtree(out.held_out_model(name), ignore_errors=True)
    if kept := [path.name for path in orphans if path not in deleted]:
        logger.warning(
            "%s has tables whose input is gone: %s. --overwrite deletes those that nobody has edited.",
            *(out.root, listed(kept, 4)),
        )

"""Finding estimates that are not in BIDS form, and saying how to import them."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from ocl_cli.bids.query.layout import names_in
from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.findings import Remarks, listed

STAGED = ".importing"
"""The folder within a data set from which an import moves its files in."""
SPM_MODEL = "SPM.mat"
_GLMSINGLE = {
    f"{model}.{extension}": model[4]
    for model in ("TYPEB_FITHRF", "TYPEC_FITHRF_GLMDENOISE", "TYPED_FITHRF_GLMDENOISE_RR")
    for extension in ("mat", "hdf5", "npz", "npy")
}
"""Each file of estimates with its type, the preferred ones first."""
_ESTIMATES = re.compile(
    r"(?i).*(?<!_xfm)\.(np[yz]|mat|h5|hdf5)|(.*(beta|effect|cope|tstat|spmT_)|con_|pe\d).*\.(nii|nii\.gz|img|gii)"
)
_MOST_GLANCED = 300
"""Folders that are searched for the sake of an error message."""


def glmsingle_estimates(folder: Path, wanted: str | None) -> Path | None:
    """GLMsingle's file of the wanted type, or else of the type that was tuned least on the labels."""
    names = set(names_in(folder))
    found = [name for name in _GLMSINGLE if name in names]
    chosen = [name for name in found if wanted in (None, _GLMSINGLE[name])]
    if found and not chosen:
        raise MissingInputError(
            f"{folder} has no estimates of type {wanted}, only {listed(found)}. Choose another "
            "--glmsingle-type, or run GLMsingle with that type in wantfileoutputs."
        )
    return folder / chosen[0] if chosen else None


def check_untuned(names: Iterable[str], remarks: Remarks) -> None:
    """Warn if any of these files of estimates is one that GLMsingle tuned on the labels."""
    if tuned := sorted({_GLMSINGLE.get(name, "B") for name in names} - {"B"}):
        remarks.warn(
            f"These estimates are GLMsingle's type {' and '.join(tuned)}, which it tuned with every trial's "
            "label, so scores within a participant can be too high. Import type B (TYPEB_FITHRF) instead."
        )


def model_folders(root: Path) -> list[Path]:
    """The output folders of SPM and GLMsingle at or below `root`."""
    return [folder for folder, names in _walk(root) if _is_model(names)]


def import_hint(root: Path) -> str:
    """A line with the command that imports what lies in a folder; empty if it shows no estimates."""
    target, example = shlex.quote(f"{root.with_suffix('') if root.is_file() else root}-bids"), None
    if root.suffix.lower() in (".tsv", ".csv"):
        return f"\nIf it is a table of estimates, run: ocl import {shlex.quote(str(root))} {target}"
    for folder, names in islice(_walk(root), _MOST_GLANCED):
        if _is_model(names):
            tool = "SPM" if SPM_MODEL in names else "GLMsingle"
            return f"\n{folder} holds estimates of {tool}. Run: ocl import {shlex.quote(str(root))} {target}"
        example = example or next((folder / name for name in names if _ESTIMATES.fullmatch(name)), None)
    if example is None:
        return ""
    return (
        f"\nIf files such as {example} are response estimates, list them in a table with the columns "
        f"participant_id, file, run and trial_type, and run: ocl import TABLE.tsv {target}"
    )


def check_finished(root: Path) -> None:
    """Refuse a data set that an import has written only in part."""
    if root.name.endswith(STAGED) or (root / STAGED).exists():
        raise DataError(
            f"An import into {root} is still running or was killed, so the data set is incomplete. "
            "Wait for it, or run the same ocl import again."
        )


def _is_model(names: list[str]) -> bool:
    return SPM_MODEL in names or not set(names).isdisjoint(_GLMSINGLE)


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names, in order. Hidden ones are skipped, and links followed once."""
    seen = set()
    for folder, below, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith("."))
        yield Path(folder), sorted(names)

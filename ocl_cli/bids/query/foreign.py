"""Finding estimates that are not in BIDS form, and saying how to import them."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ocl_cli.bids.query.layout import names_in

SPM_MODEL = "SPM.mat"
_GLMSINGLE = [
    f"{model}.{extension}"
    for model in ("TYPED_FITHRF_GLMDENOISE_RR", "TYPEC_FITHRF_GLMDENOISE", "TYPEB_FITHRF")
    for extension in ("mat", "hdf5", "npz", "npy")
]
_ESTIMATES = re.compile(
    r"(?i).*(?<!_xfm)\.(np[yz]|mat|h5|hdf5)|(.*(beta|effect|cope|tstat|spmT_)|con_|pe\d).*\.(nii|nii\.gz|img|gii)"
)
_MOST_GLANCED = 300
"""Folders that are searched for the sake of an error message."""


def glmsingle_estimates(folder: Path) -> Path | None:
    """The file of the fullest model that GLMsingle left in a folder."""
    names = set(names_in(folder))
    return next((folder / name for name in _GLMSINGLE if name in names), None)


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

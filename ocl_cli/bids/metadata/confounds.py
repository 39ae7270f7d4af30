"""Nuisance regressors and censoring from fMRIPrep's confounds tables.

The strategies are nilearn's. Its loader is not called, because it insists on finding and parsing the table
itself, and so fails on `.nii` images, on tables from spreadsheets and on those of fMRIPrep 1.2 and 1.3.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

import numpy as np

from ocl_cli.bids.metadata.tables import Table, column_key, read_table
from ocl_cli.bids.metadata.text import read_json
from ocl_cli.errors import DataError
from ocl_cli.findings import listed
from ocl_cli.participant import Array
from ocl_cli.settings.inputs import InputSettings

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
_TISSUES = ("csf", "white_matter")
_COMBINED_COMPCOR = "a_comp_cor (combined)"
_OLD_NAMES = {"trans_x": "X", "trans_y": "Y", "trans_z": "Z"}
_SCRUB_FD, _SCRUB_DVARS, _SHORTEST_SEGMENT = 0.5, 1.5, 5


def _expanded(names: Sequence[str]) -> list[str]:
    return [name + term for name in names for term in ("", "_derivative1", "_power2", "_derivative1_power2")]


STRATEGIES: dict[str, Sequence[str]] = {
    "none": (),
    "motion": MOTION,
    "simple": ["cosine*", *_expanded(MOTION), *_TISSUES],
    "scrubbing": ["cosine*", *_expanded(MOTION), *_expanded(_TISSUES)],
    "compcor": ["cosine*", *_expanded(MOTION), _COMBINED_COMPCOR],
    "ica_aroma": ["cosine*", *_TISSUES],
    "high_pass": ["cosine*"],
    "wm_csf": _TISSUES,
}


def read_confounds(path: Path, inputs: InputSettings) -> Table:
    """A confounds table. A row that lacks a cell is refused, since its columns may have slipped."""
    return read_table(
        path, [*MOTION, *_TISSUES, "framewise_displacement", *inputs.confounds], whole_rows=True
    )


def select_confounds(table: Table, usable: Array, inputs: InputSettings) -> tuple[Array, Array]:
    """(T, n) the columns that the settings ask for, and (T,) the usable volumes less those it flags."""
    usable = usable & ~(_non_steady(table) | _censored(table, inputs))
    columns = [_regressor(table, name, usable) for name in _names(table, inputs.confounds or ("motion",))]
    return np.column_stack([np.empty((len(table), 0)), *columns]), usable


def _names(table: Table, wanted: Sequence[str]) -> list[str]:
    names = []
    for name in (name for item in wanted for name in STRATEGIES.get(item, [item])):
        if name == _COMBINED_COMPCOR:
            names += _combined_compcor(table)
        elif "*" in name or "?" in name:
            names += [found for found in table.header if fnmatchcase(found.casefold(), name.casefold())]
        else:
            names.append(name)
    if missing := [name for name in names if _column(table, name) is None]:
        raise DataError(
            f"{table.path} lacks the confounds {listed(missing, 6)}. Give --confounds a strategy "
            f"({listed(STRATEGIES)}) or some of its columns: {listed(table.header, 12)}."
        )
    return list(dict.fromkeys(names))


def _combined_compcor(table: Table) -> list[str]:
    names = [name for name in table.header if name.startswith("a_comp_cor_")]
    sidecar = table.path.with_suffix(".json")
    if sidecar.is_symlink() or sidecar.exists():  # before 1.4 there is none, and all components are combined
        entries = {name: entry for name, entry in read_json(sidecar).items() if isinstance(entry, dict)}
        names = [name for name in names if entries.get(name, {}).get("Mask") == "combined"]
    if not names:
        raise DataError(
            f"{table.path} has no aCompCor column whose Mask in {sidecar.name} is combined. "
            "Check both files, or try --confounds simple."
        )
    return names


def _column(table: Table, name: str) -> Array | None:
    """A column under its present or its old name. Derivatives and squares are computed where absent."""
    for spelling in (name, _OLD_NAMES.get(name, name)):
        if spelling in table:
            return table.numbers(spelling)
    stem, _, term = name.rpartition("_")
    base = _column(table, stem) if term in ("power2", "derivative1") else None
    if base is None:
        return None
    return base**2 if term == "power2" else np.diff(base, prepend=np.nan)


def _regressor(table: Table, name: str, usable: Array) -> Array:
    values = _column(table, name)
    assert values is not None
    if np.isnan(values[0]) and len(values) > 1:  # differences have no first value
        values[0] = values[1]
    gaps = np.isnan(values)
    if (gaps & usable).any():
        row = int(np.argmax(gaps & usable))
        raise table.error(
            row, f"the confound {name} has no value. Fill it in, or leave it out of --confounds."
        )
    return np.where(gaps, values[usable].mean() if usable.any() else 0, values)


def _non_steady(table: Table) -> Array:
    names = [name for name in table.header if column_key(name).startswith("nonsteadystate")]
    return np.any([np.zeros(len(table)), *(np.nan_to_num(table.numbers(name)) for name in names)], axis=0)


def _censored(table: Table, inputs: InputSettings) -> Array:
    scrubbing = "scrubbing" in inputs.confounds
    limits = {
        "framewise_displacement": inputs.censor_fd or (_SCRUB_FD if scrubbing else None),
        "std_dvars": inputs.censor_dvars or (_SCRUB_DVARS if scrubbing else None),
    }
    censored = np.zeros(len(table), dtype=bool)
    for name, limit in limits.items():
        if limit is not None:
            censored |= table.numbers(name) > limit
    if scrubbing and censored.any():
        edges = np.r_[-1, np.flatnonzero(censored), len(table)]
        for before, after in pairwise(edges):
            censored[before + 1 : after] = after - before - 1 < _SHORTEST_SEGMENT
    return censored

"""The conditions and sessions of an SPM first-level model."""

import os
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ocl_cli.bids.importing.samples import Source, read_image
from ocl_cli.bids.metadata.tables import tidy
from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.findings import Remarks, listed
from ocl_cli.imaging.matrices import read_fields
from ocl_cli.participant import Array
from ocl_cli.signal.cleaning import acquired_volumes

_CONDITION = re.compile(r"Sn\((\d+)\) ((?:(?!\*bf\().)+)\*bf\(1\)", re.DOTALL)
"""SPM names a condition `Sn(s) NAME*bf(1)`. Derivatives have a later `bf`, a Volterra term has two `bf`, and
nuisance regressors and constants have none."""
_SHORTEST_RUN, _RESPONSE_SECONDS = 15, 32
"""In scans, and the length of SPM's HRF."""


def spm_samples(model: Path, remarks: Remarks) -> list[tuple[Source, dict[str, str]]]:
    """The beta image of each condition in each session of an SPM.mat, with its `run` and `trial_type`.

    A model of another level has none.
    """
    texts, basis, design, step = read_fields(model, "SPM", ("xX.name", "xBF.name", "xX.X", "xY.RT"))
    names = list(map(str, texts))
    terms = {column: match for column, name in enumerate(names) if (match := _CONDITION.fullmatch(name))}
    found = {column: match for column, match in terms.items() if not _is_modulator(match, terms.values())}
    if not found:
        return []
    if any(name.endswith("*bf(2)") for name in names) and len(basis) and not basis[0].startswith("hrf"):
        raise DataError(
            f"{model} uses the basis set {str(basis[0])!r}, in which no single beta is a condition's "
            "response. Fit the canonical HRF, or list contrast images in a table."
        )
    others = [
        re.sub(r"^Sn\(\d+\) ", "", tidy(name)) for column, name in enumerate(names) if column not in found
    ]
    remarks.note(f"Left out of {model}, as they are no conditions: {listed(others, 12)}.", topic="left out")
    if not design.size:
        design = np.empty((0, len(names)))
    if design.dtype.kind not in "iuf" or design.shape[1:] != (len(names),) or not np.isfinite(design).all():
        raise DataError(f"The design xX.X in {model} does not fit its names. Specify the model in SPM again.")
    estimable = _estimable(design.astype(float)) if len(design) else _not_blank(model, found)
    runs = {column: match[1] for column, match in found.items() if estimable[column]}
    if lost := [f"{tidy(one[2])} in session {one[1]}" for column, one in found.items() if column not in runs]:
        cause = "they have no trials, or are collinear with other columns of the design"
        if not runs:
            raise DataError(f"No condition in {model} can be estimated: {cause}. Mend the design in SPM.")
        remarks.warn(f"Left out of {model}: {listed(lost, 12)}. These cannot be estimated, because {cause}.")
    if len({match[1] for match in found.values()}) == 1:
        overhang = round(_RESPONSE_SECONDS / step[0]) if len(step) and step[0] > 0 else _RESPONSE_SECONDS
        runs = _unjoined(model, names, design, runs, overhang, remarks)
    return [
        (Source(_beta(model, column)), {"run": run, "trial_type": tidy(found[column][2])})
        for column, run in runs.items()
    ]


def _is_modulator(term: re.Match[str], terms: Collection[re.Match[str]]) -> bool:
    """A parametric modulator is named `CONDITIONxPARAMETER^ORDER`, but a condition may be named `10^2`."""
    is_power = re.search(r"\^\d+$", term[2]) is not None
    return is_power and any(other[1] == term[1] and term[2].startswith(f"{other[2]}x") for other in terms)


def _estimable(design: Array) -> Array:
    """(columns,) True for those that no direction in the design's null space involves."""
    lengths = np.linalg.norm(design, axis=0)
    scaled = design / np.where(lengths > 1e-8, lengths, np.inf)
    strengths, directions = np.linalg.eigh(scaled.T @ scaled)
    return np.linalg.norm(directions[:, strengths < 1e-11], axis=1) < 1e-4


def _not_blank(model: Path, columns: Collection[int]) -> dict[int, bool]:
    """Without the design, only its beta shows that a condition had no trials."""
    betas = (read_image(_beta(model, column)) for column in columns)
    ranges = np.array([[np.fmin.reduce(beta, axis=None), np.fmax.reduce(beta, axis=None)] for beta in betas])
    return dict(zip(columns, acquired_volumes(ranges, in_time=False), strict=True))


def _unjoined(
    model: Path, names: list[str], design: Array, runs: dict[int, str], overhang: int, remarks: Remarks
) -> dict[int, str]:
    """Each condition's run, where one session consists of several that were concatenated.

    A response may overhang its run by some scans. A condition with trials in several runs belongs to none.
    """
    edges, own = _run_edges(names, design), {}
    joined = max(len(edges) - 1, sum(bool(re.fullmatch(r"Sn\(\d+\) constant", name)) for name in names))
    if joined < 2:
        return runs
    for column in runs if len(edges) > 2 else ():
        power = design[:, column].astype(float) ** 2
        run = np.searchsorted(edges, np.argmax(power > 1e-4 * power.max()), side="right")
        end = edges[run] + min(overhang, np.diff(edges).min() // 2)
        if power[end:].sum() < 0.01 * power.sum():
            own[column] = str(run)
    if 2 * len(own) <= len(runs):
        remarks.warn(
            f"{model} has {joined} concatenated sessions, and its conditions are not confined to one each. "
            "It is imported as one run, where geometry takes two. Model each session's conditions apart."
        )
        return runs
    remarks.note(
        f"{model} has {joined} concatenated sessions, which become runs. If a condition has another name in "
        "each, analyse it with --condition-map OLD=NEW.",
        topic="concatenated",
    )
    if spanning := [tidy(names[column]) for column in runs if column not in own]:
        remarks.warn(f"Left out of {model}, as they span several sessions: {listed(spanning, 12)}.")
    return own


def _run_edges(names: list[str], design: Array) -> Array:
    """The first scan of each run, and the number of scans, by the constants and any block regressors."""
    edges = {0, len(design)}
    for name, values in zip(names, design.T, strict=True):
        steps = np.r_[0, np.flatnonzero(np.diff(values)) + 1, len(values)]
        is_long = name.endswith(") constant") or np.diff(steps).min() >= _SHORTEST_RUN
        if "*bf(" not in name and len(steps) <= 4 and is_long:
            edges |= set(steps)
    return np.array(sorted(edges))


def _beta(model: Path, column: int) -> Path:
    options = [model.with_name(f"beta_{column + 1:04d}.{end}") for end in ("nii", "img", "nii.gz", "gii")]
    if path := next((path for path in options if os.path.lexists(path)), None):
        return path
    raise MissingInputError(
        f"{options[0]} does not exist. Estimate the model in SPM, or copy its betas here."
    )

"""The conditions and sessions of an SPM first-level model."""

import os
import re
from pathlib import Path

from ocl_cli.bids.importing.samples import Source
from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.findings import Remarks, listed
from ocl_cli.imaging.matrices import read_texts

_CONDITION = re.compile(r"Sn\((\d+)\) ((?:(?!\*bf\().)+)(?<!\^\d)\*bf\(1\)")
"""SPM names a condition `Sn(s) NAME*bf(1)`. Derivatives have a later `bf`, a parametric modulator ends in
`^1`, a Volterra term has two `bf`, and nuisance regressors and constants have none."""


def spm_samples(model: Path, remarks: Remarks) -> list[tuple[Source, dict[str, str]]]:
    """The beta image of each condition in each session of an SPM.mat, with its `run` and `trial_type`.

    A model of another level has none.
    """
    names = read_texts(model, "SPM", "xX", "name")
    found = {number: match for number, name in enumerate(names, 1) if (match := _CONDITION.fullmatch(name))}
    if not found:
        return []
    if any(name.endswith("*bf(2)") for name in names):
        basis = "".join(read_texts(model, "SPM", "xBF", "name"))
        if basis and not basis.startswith("hrf"):
            raise DataError(
                f"{model} uses the basis set {basis!r}, in which no single beta is a condition's response. "
                "Fit the canonical HRF, or list contrast images in a table."
            )
    others = [re.sub(r"^Sn\(\d+\) ", "", name) for number, name in enumerate(names, 1) if number not in found]
    remarks.note(f"Left out of {model}, as they are no conditions: {listed(others, 12)}.", topic="left out")
    return [
        (Source(_beta(model, number)), {"run": match[1], "trial_type": match[2]})
        for number, match in found.items()
    ]


def _beta(model: Path, number: int) -> Path:
    options = [model.with_name(f"beta_{number:04d}{extension}") for extension in (".nii", ".img", ".nii.gz")]
    if path := next((path for path in options if os.path.lexists(path)), None):
        return path
    raise MissingInputError(
        f"{options[0]} does not exist. Estimate the model in SPM, or copy its betas here."
    )

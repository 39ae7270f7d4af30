"""Whether a label table fits the values of its atlas."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ocl_cli.errors import DataError
from ocl_cli.findings import Remarks, listed
from ocl_cli.participant import Array

_BACKGROUND = re.compile(
    r"back_?ground|unknown|medial.?wall|^un(label|assign|defin)|^(\W*|bg|none|null|empty|outside|clear.*)$",
    re.IGNORECASE,
)


def is_background(name: str) -> bool:
    """Whether a name is one that atlases give to what lies in no region."""
    return bool(_BACKGROUND.search(name))


def check_names(names: Mapping[int, str], values: Array, table: Path, atlas: Path, remarks: Remarks) -> None:
    """Refuse a table that is off by one, and say what else does not fit. It may list absent regions."""
    present = {int(value) for value in np.unique(np.rint(values[np.isfinite(values) & (values > 0.5)]))}
    regions = {number for number, name in names.items() if not is_background(name)}
    if not present:
        return
    both = f"The label table in {atlas}" if table == atlas else f"The label table {table} of {atlas.name}"
    if 0 in regions and max(present) == max(names) + 1:
        raise DataError(
            f"{both} counts from 0, but the image counts from 1: 0 is named {names[0]}, and {max(present)} "
            "has no name. Each region would get the next one's name. Add 1 to every index in the table."
        )
    if regions == {number + 1 for number in present}:
        raise DataError(
            f"{both} is off by one: it names the regions {min(regions)} to {max(regions)}, and the image "
            f"has {min(present)} to {max(present)}. Subtract 1 from every index in the table."
        )
    if 0 in regions:
        remarks.warn(
            f"{both} gives 0 the name {names[0]}, but 0 stands for no region. If the table counts from 0 and "
            "the image from 1, every name is wrong: add 1 to every index."
        )
    if unnamed := sorted(present - names.keys()):
        remarks.warn(
            f"{both} has no name for the values {listed(unnamed)}, which go by their numbers. "
            "Check that it is this atlas's table."
        )
    counts = Counter(names[number] for number in sorted(present & regions))
    if repeated := [name for name, count in counts.items() if count > 1]:
        remarks.note(f"{both} gives several values one name, so each is one region: {listed(repeated)}.")

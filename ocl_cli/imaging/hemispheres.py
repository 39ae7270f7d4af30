"""Which hemisphere a surface file is of."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ocl_cli.errors import DataError, UsageError
from ocl_cli.imaging.grids import CORTEX

_SPELLINGS = {"L": ("L", "lh", "left", "l"), "R": ("R", "rh", "right", "r")}


def sided_path(side: str, *patterns: str) -> Path:
    """The first file that `{hemi}` may stand for, as BIDS, FreeSurfer and nilearn spell a hemisphere.

    If none exists, it is the first of them, for an error to name.
    """
    paths = [Path(pattern.replace("{hemi}", word)) for pattern in patterns for word in _SPELLINGS[side]]
    return next(filter(os.path.lexists, paths), paths[0])


def side_of(
    path: Path, metadata: Iterable[Mapping[str, str]], expected: str | None = None, default: str | None = None
) -> str:
    """L or R, from GIFTI metadata, or else as expected, or else from the name. They must not disagree.

    Data have a `default`. In their names a lone L or R does not count, as it may belong to a condition.
    """
    structures = {part.get("AnatomicalStructurePrimary") for part in metadata}
    stated = [side for side, name in CORTEX.items() if name in structures]
    spelling = "(?i:hemi-{0}|{0}h)" if default else "(?i:hemi-{0}|{0}h)|{0}"
    named = [side for side in CORTEX if re.search(rf"(^|[._])({spelling.format(side)})[._]", path.name)]
    said = [*stated, *([expected] if expected else []), *(named if len(named) == 1 else [])]
    if not said:
        if default:
            return default
        raise UsageError(f"{path} does not say which hemisphere it is. Put hemi-L or hemi-R in its name.")
    if len(set(said)) > 1:
        side, source = (stated[0], "metadata") if stated else (named[0], "name")
        raise DataError(
            f"{path} stands for hemisphere {'R' if side == 'L' else 'L'}, but is {CORTEX[side]} by its "
            f"{source}. Give the other hemisphere's file, or mend its name or its metadata."
        )
    return said[0]

"""Which hemisphere a surface file is of."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree import ElementTree

from ocl_cli.errors import DataError, UsageError
from ocl_cli.imaging.formats import reading
from ocl_cli.imaging.grids import CORTEX

_SPELLINGS = {"L": ("L", "lh", "left", "l"), "R": ("R", "rh", "right", "r")}


def sided_paths(pattern: str, side: str) -> list[Path]:
    """The paths that `{hemi}` may stand for, as BIDS, FreeSurfer and nilearn spell a hemisphere."""
    return [Path(pattern.replace("{hemi}", word)) for word in _SPELLINGS[side]]


def first_existing(paths: list[Path]) -> Path:
    """The first that exists, or else the first, for an error to name."""
    return next((path for path in paths if os.path.lexists(path)), paths[0])


def side_of(path: Path, metadata: Iterable[Mapping[str, str]], expected: str | None = None) -> str:
    """L or R, from GIFTI metadata, or else as expected, or else from the name. They must not disagree."""
    structures = {part.get("AnatomicalStructurePrimary") for part in metadata}
    stated = [side for side, name in CORTEX.items() if name in structures]
    named = [
        side for side in CORTEX if re.search(rf"(^|[._])(hemi-{side}|{side}|{side.lower()}h)[._]", path.name)
    ]
    said = [*stated, *([expected] if expected else []), *(named if len(named) == 1 else [])]
    if not said:
        raise UsageError(f"{path} does not say which hemisphere it is. Put hemi-L or hemi-R in its name.")
    if len(set(said)) > 1:
        side, source = (stated[0], "metadata") if stated else (named[0], "name")
        raise DataError(
            f"{path} stands for hemisphere {'R' if side == 'L' else 'L'}, but is {CORTEX[side]} by its "
            f"{source}. Give the other hemisphere's file, or mend its name or its metadata."
        )
    return said[0]


def hemisphere_of(path: Path, named: str | None = None) -> str | None:
    """L or R, from the file's metadata or else as it is `named`. The two must not contradict each other."""
    metadata = {}
    with reading(path), path.open("rb") as stream:
        for _, element in ElementTree.iterparse(stream):  # nibabel would decode the whole file.
            if element.tag == "MD":
                metadata[element.findtext("Name", "").strip()] = element.findtext("Value", "").strip()
            elif element.tag == "DataArray":
                break
    structure = metadata.get("AnatomicalStructurePrimary")
    own = next((side for side, name in CORTEX.items() if name == structure), None)
    if own and named in CORTEX and own != named:
        raise DataError(
            f"{path} is named as hemisphere {named}, but its metadata say {structure}. Rename it, or "
            "correct the metadata with wb_command -set-structure."
        )
    return named or own

"""Which hemisphere a GIFTI file holds."""

from pathlib import Path
from xml.etree import ElementTree

from ocl_cli.errors import DataError
from ocl_cli.imaging.grids import CORTEX
from ocl_cli.imaging.images import reading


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

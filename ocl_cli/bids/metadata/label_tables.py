"""The table that names an atlas's regions: where pipelines put it, how they write it, and whether it fits."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ocl_cli.bids.metadata.tables import is_missing, read_table, tidy
from ocl_cli.bids.metadata.text import read_text
from ocl_cli.bids.query.layout import names_in
from ocl_cli.bids.query.names import BidsFile, parse_name
from ocl_cli.errors import DataError
from ocl_cli.findings import Remarks, listed
from ocl_cli.imaging.masks import Mask, is_background
from ocl_cli.participant import Array

_INDEX_COLUMNS = ("index", "id", "value", "number", "label_id", "roi_id", "label")
_NAME_COLUMNS = ("name", "label", "label_name", "region", "region_name", "roi_name")
_IMAGE_EXTENSION = re.compile(r"(\.(label|dlabel|dscalar|func|shape))?\.\w+$")
_LOOKUP_LINE = re.compile(r"^[ \t]*(\d+)[ \t]+(?:(\S+)(?:[ \t]+\d+){3}|(\S.*))", re.MULTILINE)
"""A number, and then a word with its colour, or else a name up to the line's end."""


def name_regions(mask: Mask, remarks: Remarks) -> None:
    """Give a mask the names of its label tables, unless it has its own, and check them against its values."""
    for path, parts in mask.files.items():
        if not parts:
            continue
        names = mask.names.get(parts[0], {})
        table = path if names else find_label_table(path)
        if table and (names := names or read_label_table(table)):
            remarks.note(f"The names of the regions are those in {table}.", topic="label table")
            _check_names(names, np.concatenate([mask.parts[part] for part in parts]), table, path, remarks)
            mask.names |= dict.fromkeys(parts, names)
        elif table:
            remarks.warn(f"{table} names no region of {path.name}, so they go by their numbers.")


def find_label_table(atlas: Path) -> Path | None:
    """The table of the same name, else one that BIDS lets the atlas inherit, else FreeSurfer's own."""
    name = atlas.name.removesuffix(".gz")
    stem = _IMAGE_EXTENSION.sub("", name)
    starts = (Path(name).stem, stem, name)
    options = [atlas.with_name(start + ending) for ending in (".tsv", ".csv") for start in starts]
    if not any(map(os.path.lexists, options)) and (inherited := _inherited(atlas, stem)):
        return inherited
    options += [atlas.with_name(start + end) for end in (".ctab", "_LUT.txt", ".txt") for start in starts]
    if re.search("aseg|wmparc", name):
        folders = atlas.parent, Path(os.environ.get("FREESURFER_HOME") or atlas.parent)
        options += [folder / "FreeSurferColorLUT.txt" for folder in folders]
    return next(filter(os.path.lexists, options), None)


def _inherited(atlas: Path, stem: str) -> Path | None:
    """The nearest `dseg.tsv` up to the data set's root whose entities the atlas has, and most of them."""
    if not stem.endswith("dseg"):
        return None
    entities = own.entities if (own := parse_name(atlas)) else {}

    def applies(table: BidsFile) -> bool:
        # A template's table of tissues or structures is not that of the atlases beside it.
        is_of_other = table.entities and (entities.keys() - table.entities.keys()) & {"atlas", "seg"}
        return table.suffix == "dseg" and table.applies_to(entities) and not is_of_other

    folders = list(Path(os.path.normpath(atlas)).parents)
    depth = next((i for i, one in enumerate(folders) if os.path.lexists(one / "dataset_description.json")), 0)
    for folder in folders[: depth + 1]:
        found = [parse_name(folder / name) for name in sorted(names_in(folder)) if name.endswith("dseg.tsv")]
        if tables := {one.path: len(one.entities) for one in found if one and applies(one)}:
            best = [path for path, count in tables.items() if count == max(tables.values())]
            if len(best) > 1:
                raise DataError(
                    f"Several label tables apply to {atlas}: {listed(best)}. Name one {stem}.tsv."
                )
            return best[0]
    return None


def read_label_table(path: Path) -> dict[int, str]:
    """The names by number: from a table with a header, or from lines such as FreeSurfer's lookup tables."""
    if path.suffix.lower() in (".tsv", ".csv"):
        rows = _rows(path)
    else:
        lines = _LOOKUP_LINE.findall(read_text(path).replace("\xa0", " "))
        rows = [(int(number), tidy(word or text)) for number, word, text in lines]
    names: dict[int, str] = {}
    for number, name in rows:
        if not is_missing(name) and names.setdefault(number, name) != name:
            raise DataError(
                f"{path} lists the index {number} twice, as {names[number]} and as {name}. "
                "Give each value of the atlas one row."
            )
    return names


def _rows(path: Path) -> list[tuple[int, str]]:
    table = read_table(path, _INDEX_COLUMNS + _NAME_COLUMNS)
    index = next((column for column in _INDEX_COLUMNS if column in table), None)
    name = next((column for column in _NAME_COLUMNS if column in table and column != index), None)
    if not index or not name:
        raise DataError(
            f"The label table {path} needs the columns index and name, but its header row names: "
            f"{listed(filter(None, table.header))}."
        )
    numbers = table.numbers(index)
    if len(fractions := np.flatnonzero(numbers % 1 > 0)):
        raise table.error(fractions[0], f"{index} is {numbers[fractions[0]]:g}. Write a whole number.")
    pairs = zip(numbers, table.texts(name), strict=True)
    return [(int(number), text) for number, text in pairs if not np.isnan(number)]


def _check_names(names: Mapping[int, str], values: Array, table: Path, atlas: Path, remarks: Remarks) -> None:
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

"""BIDS file names, kept in their own order and spelling.

pybids' parser cuts `acq-1.5T` at the dot and drops entities that it does not know, which would merge runs.
"""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

GRID = ("cohort", "res", "den")
VERSIONS = (*GRID, "desc", "rec", "echo", "part", "atlas", "seg", "label", "roi", "stat")
"""Files that differ in these alone are versions of one acquisition, and must never be pooled as runs."""
_INDEXES = ("run", "echo")
_SPLITTING = ("echo", "part")
"""Preprocessing combines the files that differ in these, and drops them from the name."""


@dataclass(frozen=True)
class BidsFile:
    """A file whose name is entities, a suffix and an extension."""

    path: Path
    entities: dict[str, str] = field(compare=False)
    suffix: str
    extension: str
    condition: str | None = None
    """The class of all its volumes, where the name gives one. It is then none of the entities."""

    @property
    def acquisition(self) -> dict[str, str]:
        """The entities that all files made from one run share."""
        own = {key: value for key, value in self.entities.items() if key not in (*VERSIONS, "space", "hemi")}
        return own | {"run": unpadded(own["run"])} if "run" in own else own

    def applies_to(self, entities: Mapping[str, str]) -> bool:
        """Whether, by the inheritance principle, this file describes data with these entities; * is any."""
        return all(
            entities[key] == "*" or same_value(value, entities[key], key in _INDEXES)
            if key in entities
            else key in _SPLITTING
            for key, value in self.entities.items()
        )


def parse_name(path: Path) -> BidsFile | None:
    """The parts of a name; None for names that are not BIDS, hidden files among them."""
    found = re.fullmatch(r"([^.].*?)((?:\.[A-Za-z]+)+)", path.name)
    if found is None:
        return None
    parts, extension = found[1].split("_"), found[2].lower()
    if parts[-1] == "statmap":  # Scripts leave the underscore in a name such as contrast-white_matter.
        parts = re.split(r"_(?=[^_]*-|statmap$)", found[1])
    # Before version 20, fMRIPrep wrote surface series without a suffix.
    suffix = "bold" if "-" in parts[-1] and extension == ".func.gii" else parts.pop()
    entities = parse_entities(parts)
    return None if entities is None else BidsFile(path, entities, suffix, extension)


def parse_entities(parts: list[str]) -> dict[str, str] | None:
    """Entities from parts such as `run-1`; None if one has another form."""
    pairs = [part.partition("-") for part in parts]
    return {key: value for key, _, value in pairs} if all(all(pair) for pair in pairs) else None


def spell(entities: Mapping[str, str]) -> str:
    """The entities as a name writes them."""
    return "_".join(f"{key}-{value}" for key, value in entities.items())


def unpadded(value: str) -> str:
    """A number without its leading zeros; other text as it is."""
    return (value.lstrip("0") or "0") if value.isdecimal() else value


def run_label(cell: str) -> str:
    """A table's name for a run, the same for `run-02`, `02` and `2`."""
    return unpadded(unicodedata.normalize("NFKC", cell).removeprefix("run-"))


def same_value(first: str, second: str, as_number: bool = True) -> bool:
    """Whether two values of an entity are equal, with or without regard to zero padding."""
    return first == second or (as_number and unpadded(first) == unpadded(second))


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 2 before 10."""
    parts = [unpadded(part) for part in re.split(r"(\d+)", text)]
    return [(len(part) if part.isdecimal() else 0, part) for part in parts] + [(-1, text)]

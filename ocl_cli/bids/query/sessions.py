"""Which of a participant's scans correspond to which of the others', where sessions repeat a run's number."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from ocl_cli.bids.query.names import BidsFile, spell, unpadded
from ocl_cli.bids.query.scans import Scan

Repeats = dict[int, tuple[str, ...]]
"""For each number of a run, what tells its scans apart, such as `ses-1` and `ses-2`, in order."""

_DATE = re.compile(r"\d{6}")


def run_number(scan: Scan) -> int:
    """A scan without a number is the first run."""
    label = scan.entities.get("run", "1")
    return int(label) if label.isdecimal() else 1


def repeats_of(scans: Sequence[Scan]) -> Repeats:
    """Each scan is named by the entities of its acquisition."""
    repeats: Repeats = {}
    for scan in scans:
        entities = {key: value for key, value in scan.file.acquisition.items() if key not in ("sub", "run")}
        name = spell({key: unpadded(value.casefold()) for key, value in sorted(entities.items())})
        repeats[run_number(scan)] = (*repeats.get(run_number(scan), ()), name)
    return repeats


def sessions_of(files: Iterable[Scan | BidsFile]) -> set[str]:
    """Their sessions, without regard to case or zero padding."""
    return {unpadded(file.entities.get("ses", "").casefold()) for file in files}


def fullest(people: Iterable[Mapping[int, Sequence[str]]]) -> Repeats:
    """For each run, the scans of those who have the most; of several such sets, the commonest."""
    counts = Counter((run, tuple(names)) for repeats in people for run, names in repeats.items())
    return dict(sorted(counts, key=lambda item: (len(item[1]), counts[item], item[1])))


def places(own: Sequence[str], full: Sequence[str]) -> list[int] | None:
    """Where the scans of one run stand among the `full` set; None if their names cannot tell.

    As many scans as the full set are paired in order, since sessions may be named by their dates. Only a name
    at another place, or some names in common and some not, speak against that.
    """
    if len(own) == len(full) == 1:
        return [0]
    own, full = _telling(own, full)
    is_dated = any(_DATE.search(name) for name in (*own, *full))
    if len(own) == len(full) and (is_dated or not set(own) & set(full) or own == full):
        return list(range(len(own)))
    if is_dated or len(set(own)) < len(own):
        return None
    if set(own) <= set(full):
        return [full.index(name) for name in own]
    return list(range(len(own))) if own[: len(full)] == full else None


def _telling(own: Sequence[str], full: Sequence[str]) -> tuple[list[str], list[str]]:
    """The sessions alone where they tell the scans apart, since sites name acquisitions differently."""
    ours, theirs = ([_only(name, {"ses"}) for name in names] for names in (own, full))
    if len(set(ours)) == len(ours) and len(set(theirs)) == len(theirs):
        return ours, theirs
    if len(set(ours)) == len(set(theirs)) == 1:  # One session, whatever it is called.
        keys = {part.partition("-")[0] for name in (*own, *full) for part in name.split("_")} - {"ses"}
        return [_only(name, keys) for name in own], [_only(name, keys) for name in full]
    return list(own), list(full)


def _only(name: str, keys: Collection[str]) -> str:
    return "_".join(part for part in name.split("_") if part.partition("-")[0] in keys)

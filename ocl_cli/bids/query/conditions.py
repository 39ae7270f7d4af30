"""Response estimates with a file for each condition, as nilearn, FitLins and NiBetaSeries write them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations

from ocl_cli.bids.metadata.tables import column_key
from ocl_cli.bids.query.layout import Dataset
from ocl_cli.bids.query.names import BidsFile, natural
from ocl_cli.bids.query.scans import Scan
from ocl_cli.errors import NoMatchError, UsageError
from ocl_cli.findings import Remarks, listed
from ocl_cli.settings.inputs import InputSettings

_OF_THE_MODEL = ("contrast", "stat", "level", "name")
_OPERATOR = "(Minus|Plus|Gt|Lt|Vs|Versus)"
_NUISANCE = re.compile(
    r"(constant|intercept|(drift|cosine|poly|legendre|reg|[atcwe]compcor|edgecompcor|aromamotion|aromaaggrcomp)\d+"
    r"|drift|(motion|nonsteadystate)outlier\d*|(trans|rot)[xyz]|csf|csfwm|whitematter|globalsignal"
    r"|framewisedisplacement|(std|nonstd|vxwisestd)?dvars|rmsd|[at]compcor)(derivative\d*|power\d)*"
)
"""The columns that fMRIPrep, nilearn and FitLins add to a design, in lower case and without underscores."""
_HRF_TERM = re.compile(r"(.+?)((time|temporal)?deriv(ative)?\d?|dispersion(derivative)?)+")


def effect_maps(images: Sequence[Scan], inputs: InputSettings, remarks: Remarks) -> list[Scan]:
    """The effect maps of single conditions in single runs, as response estimates."""
    maps = [one for one in images if one.file.suffix == "statmap" and "contrast" in one.entities]
    f_tests = {one.entities["contrast"] for one in maps if one.entities.get("stat") == "F"}
    maps = _lowest_level([one for one in maps if one.entities.get("stat") == "effect"])
    if not maps:
        return []
    names = sorted({one.entities["contrast"] for one in maps}, key=natural)
    kept = _conditions(names, f_tests, inputs, remarks)
    if pooled := [one for one in maps if not one.entities.keys() & {"run", "ses"}]:
        remarks.warn(
            f"{pooled[0].file.path} names no run, so there is one estimate of each class, where geometry "
            "takes two. Fit each run alone, and give nilearn a prefix such as sub-01_task-x_run-1.",
            topic="maps without runs",
        )
    return [_of_condition(one, "contrast", _OF_THE_MODEL) for one in maps if one.entities["contrast"] in kept]


def series_by_condition(dataset: Dataset, scans: list[Scan]) -> list[Scan]:
    """One participant's images, with `desc` as the condition where several of them have no table."""
    bare = {
        scan
        for scan in scans
        if not scan.is_bold and not scan.file.condition and "desc" in scan.entities
        if not dataset.nearest_table(scan.root, scan, "betaseries")
    }
    if len({scan.entities["desc"] for scan in bare}) < 2:
        return scans
    return [_of_condition(scan, "desc", ("desc",)) if scan in bare else scan for scan in scans]


def _lowest_level(maps: list[Scan]) -> list[Scan]:
    """Without the maps that pool others. FitLins's higher levels name no run, session or task."""
    maps = [one for one in maps if one.entities.get("level", "run") == "run"]
    nodes = {one.root for one in maps if one.root.name.startswith("node-")}
    if first := {root for root in nodes if root.name.lower().startswith("node-run")}:
        maps = [one for one in maps if one.root in first or one.root not in nodes]

    def origin(scan: Scan) -> tuple[str, ...]:
        return tuple(f"{key}-{scan.entities[key]}" for key in ("task", "ses", "run") if key in scan.entities)

    pooled = {
        (subject, fewer)
        for subject, named in {(one.entities["sub"], origin(one)) for one in maps}
        for length in range(len(named))
        for fewer in combinations(named, length)
    }
    return [one for one in maps if (one.entities["sub"], origin(one)) not in pooled]


def _of_condition(scan: Scan, key: str, dropped: Collection[str]) -> Scan:
    file = scan.file
    entities = {name: value for name, value in file.entities.items() if name not in dropped}
    return replace(
        scan, files=(BidsFile(file.path, entities, "betaseries", file.extension, file.entities[key]),)
    )


def _conditions(names: list[str], f_tests: set[str], inputs: InputSettings, remarks: Remarks) -> set[str]:
    """Those that `--conditions` names, or else those whose names show no comparison and no nuisance term."""
    if inputs.conditions:
        renamed = (item.rpartition("=") for item in inputs.condition_map)
        wanted = {
            *inputs.conditions,
            *(old.split(":")[-1] for old, _, new in renamed if new in inputs.conditions),
        }
        if not wanted & set(names):
            raise NoMatchError(
                f"No effect map has the --conditions {listed(inputs.conditions)}, only {listed(names)}."
            )
        return wanted
    names = [name for name in names if name not in inputs.ignore_conditions]
    others = [name for name in names if name in f_tests or _is_no_condition(name, names)]
    kept = [name for name in names if name not in others]
    if others:
        message = f"The maps {listed(others)} look like contrasts or nuisance terms, which are not classes"
        if len(kept) < 2:
            raise UsageError(
                f"{message}. Save a map for each condition, or name the classes with --conditions."
            )
        remarks.warn(
            f"{message}, and are left out. The classes are {listed(kept)}; --conditions chooses others."
        )
    return set(kept)


def _is_no_condition(name: str, names: Sequence[str]) -> bool:
    """nilearn spells `face - house` as faceMinusHouse. Other tools may leave no capitals."""
    if (term := _HRF_TERM.fullmatch(column_key(name))) and term[1] in map(column_key, names):
        return True
    if _NUISANCE.fullmatch(column_key(name)) or re.search(rf".{_OPERATOR}[A-Z\d]", name):
        return True
    return any(re.match(rf"(?i){re.escape(other)}_?{_OPERATOR}.", name) for other in names)

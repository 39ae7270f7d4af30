"""The samples that a table lists, or that lie in a folder of first-level models."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ocl_cli.bids.checks.classes import check_spellings
from ocl_cli.bids.importing.glmsingle import glmsingle_samples
from ocl_cli.bids.importing.samples import Sample, Source
from ocl_cli.bids.importing.spm import spm_samples
from ocl_cli.bids.metadata.labels import plain_name
from ocl_cli.bids.metadata.tables import Table, column_key, read_table
from ocl_cli.bids.query.foreign import (
    SPM_MODEL,
    check_untuned,
    glmsingle_estimates,
    import_hint,
    model_folders,
)
from ocl_cli.bids.query.names import run_label, unpadded
from ocl_cli.errors import DataError, UsageError
from ocl_cli.findings import Problems, Remarks
from ocl_cli.participant import UNKNOWN
from ocl_cli.settings.commands import ImportSettings

_ENTITIES = {"ses": "session", "task": "task", "space": "space"}
_COLUMNS = ("participant_id", "file", "variable", "run", "trial_type", *_ENTITIES.values())


def list_samples(source: Path, settings: ImportSettings, remarks: Remarks) -> list[Sample]:
    """Every sample in a table, or in the SPM and GLMsingle folders at or below a folder."""
    source = source.parent if source.name == SPM_MODEL else source
    found = (_in_folder if source.is_dir() else _in_table)(source, settings, remarks)
    check_untuned((one.source.path.name for one in found), remarks)
    names = bids_labels((one.participant for one in found), "sub", source)
    labels = {
        key: bids_labels((one.entities.get(key, "") for one in found), key, source) for key in _ENTITIES
    }
    samples = []
    for one in found:
        entities = {key: labels[key][one.entities[key]] for key in _ENTITIES if one.entities.get(key)}
        reference = settings.reference and Path(
            str(settings.reference).replace("{subject}", names[one.participant])
        )
        samples.append(
            Sample(names[one.participant], replace(one.source, reference=reference), entities, one.cells)
        )
    return samples


def bids_labels(names: Iterable[str], key: str, origin: object) -> dict[str, str]:
    """Each name as the value of an entity, which has only letters and digits."""
    labels: dict[str, str] = {}
    owners: dict[str, str] = {}
    for name in filter(None, dict.fromkeys(names)):
        plain = re.sub(f"(?i)^{key}-", "", unicodedata.normalize("NFKD", name))
        labels[name] = re.sub("[^A-Za-z0-9]", "", plain)
        if not 0 < len(labels[name]) <= 64:
            raise DataError(
                f"{origin}: {name[:80]!r} cannot be a {key}- label. Use 1 to 64 letters and digits."
            )
        if (other := owners.setdefault(unpadded(labels[name]).lower(), plain)) != plain:
            raise DataError(
                f"{origin} has both {other!r} and {plain!r} for {key}-{labels[name]}. Spell them alike if "
                "they are one, and otherwise with different letters or digits."
            )
    return labels


def _in_table(path: Path, settings: ImportSettings, remarks: Remarks) -> list[Sample]:
    table = read_table(path, _COLUMNS)
    names, files = table.texts("participant_id"), table.texts("file")
    if not len(table):
        raise DataError(f"{path} has no rows. Give it one for each sample.")
    columns = _columns(table)
    if "trial_type" in table:
        check_spellings(table.written(table.positions("trial_type")[0]), (), remarks)
    samples, models = list[Sample](), list[Sample]()
    for row, (name, file) in enumerate(zip(map(plain_name, names), files, strict=True)):
        if UNKNOWN in (name, plain_name(file)):
            raise table.error(row, "participant_id or file is missing. Fill in both in every row.")
        cells = {column: values[row] for column, values in columns.items()}
        given = {key: cells.pop(column, UNKNOWN) for key, column in (_ENTITIES | {"": "variable"}).items()}
        given = {key: value for key, value in given.items() if value != UNKNOWN}
        place = Path(os.path.normpath(path.parent / Path(file.replace("\\", "/")).expanduser()))
        place = place.parent if place.name == SPM_MODEL else place
        source = Source(place, given.pop("", settings.variable), settings.transpose)
        (models if place.is_dir() else samples).append(
            Sample(name, source, _defaults(settings) | given, cells)
        )
    expanded = _expanded(models, settings, remarks)
    if empty := [model.source.path for model, own in zip(models, expanded, strict=True) if not own]:
        raise DataError(
            f"{empty[0]} holds no first-level model of SPM or GLMsingle. Name its images in {path}."
        )
    _check_apart(models)
    return samples + [sample for own in expanded for sample in own]


def _columns(table: Table) -> dict[str, list[str]]:
    """All but `participant_id` and `file`: ours first, and under their own names."""
    ours = {column_key(name): name for name in _COLUMNS} | {"sessionid": "session"}
    names = {ours.get(column_key(name), name): name for name in table.header if name}
    order = [*(key for key in _COLUMNS if key in names), *(key for key in names if key not in _COLUMNS)]
    columns = {key: list(map(plain_name, table.texts(names[key]))) for key in order}
    if "run" in columns:
        columns["run"] = list(map(run_label, columns["run"]))
    return {name: values for name, values in columns.items() if name not in ("participant_id", "file")}


def _in_folder(root: Path, settings: ImportSettings, remarks: Remarks) -> list[Sample]:
    """A model's participant, session, task, run and space are read from its path."""
    folders = [folder.absolute() for folder in model_folders(root)]
    models = []
    for folder in folders:
        path = "/".join([root.absolute().name, *folder.relative_to(root.absolute()).parts])
        named = dict(re.findall(r"(?:^|[/_])(sub|ses|task|run|space)-([A-Za-z0-9]+)", path))
        cells = {"run": run_label(named.pop("run"))} if "run" in named else {}
        models.append(Sample(named.pop("sub", ""), Source(folder), _defaults(settings) | named, cells))
    found = dict(zip(folders, _expanded(models, settings, remarks), strict=True))
    if not (kept := [model for model in models if found[model.source.path]]):
        raise UsageError(
            f"{root} holds no first-level model of SPM or GLMsingle.{import_hint(root) * (not models)}"
        )
    for model in models:
        if not found[model.source.path]:
            remarks.warn(f"{model.source.path} is left out: its {SPM_MODEL} is no first-level model.")
    # Without sub- in their paths, participants are the first folders in which the paths differ.
    depth = len(Path(os.path.commonpath([model.source.path for model in kept])).parts)
    names = {one.source.path: one.participant or one.source.path.parts[: depth + 1][-1] for one in kept}
    _check_apart([replace(one, participant=names[one.source.path]) for one in kept])
    return [replace(sample, participant=name) for folder, name in names.items() for sample in found[folder]]


def _defaults(settings: ImportSettings) -> dict[str, str]:
    return {"task": settings.task, "space": settings.space or ""}


def _expanded(models: list[Sample], settings: ImportSettings, remarks: Remarks) -> list[list[Sample]]:
    """The samples of each model. A run that is given comes before the model's own."""

    def expand(position: int) -> list[Sample]:
        model, rows = models[position], []
        if (model.source.path / SPM_MODEL).exists():
            rows = spm_samples(model.source.path / SPM_MODEL, remarks)
        elif estimates := glmsingle_estimates(model.source.path, settings.glmsingle_type):
            rows = glmsingle_samples(estimates, settings.condition_names, remarks)
        if (run := model.cells.get("run", UNKNOWN)) != UNKNOWN:
            has_several = len({cells["run"] for _, cells in rows}) > 1
            rows = [(one, cells | {"run": run + f"x{cells['run']}" * has_several}) for one, cells in rows]
        return [replace(model, source=source, cells=model.cells | cells) for source, cells in rows]

    problems = Problems()
    expanded = problems.each(expand, range(len(models)))
    problems.raise_any()
    return list(expanded.values())


def _check_apart(models: list[Sample]) -> None:
    """Two models of the same runs would put each response into the data twice."""
    owners: dict[str, Sample] = {}
    for model in models:
        key = repr((model.participant, sorted(model.entities.items()), model.cells.get("run")))
        if (other := owners.setdefault(key, model)) is not model:
            raise UsageError(
                f"{other.source.path} and {model.source.path} are both models of {model.participant}. List "
                "the folders in a table with participant_id and file, and a run, session or task for each."
            )

"""The output folder: where each file goes, and the files that describe the whole."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ocl_cli import __version__
from ocl_cli.atomic import to_json, write_json, write_text, writing
from ocl_cli.bids.derivatives.records import check_settings, read_entry, read_record
from ocl_cli.bids.derivatives.tables import FORMAT_VERSION, sidecar_of
from ocl_cli.errors import OutputError
from ocl_cli.locks import locked

logger = logging.getLogger(__name__)

_UNKNOWN_TO_BIDS = (
    *(
        f"*_{suffix}.*"
        for suffix in ("timeseries", "predictions", "suggestions", "transform", "statmap", "betaseries")
    ),
    *("/model", "/model_*", "/models", "/group", "/logs", "/figures", "*.html"),
)
OCL_REFERENCE = (
    "Yousefnezhad, T. (2025). Orthogonal contrastive learning for multi-representation fMRI analysis. "
    "Advances in Neural Information Processing Systems (NeurIPS 2025)."
)
_CITATION = f"""\
The data were aligned across participants with ocl {__version__}, which builds on Orthogonal Contrastive
Learning (Yousefnezhad, 2025). The settings are in this folder; `ocl evaluate` writes a methods paragraph.

- {OCL_REFERENCE}
"""


@dataclass(frozen=True)
class Derivatives:
    """One analysis in an output folder. Nothing is written before `start`."""

    root: Path
    name: str | None = None
    links: Mapping[str, Path] = field(default_factory=dict)
    """The input data sets by the names that BIDS URIs give them."""

    @property
    def desc(self) -> str:
        return f"ocl{self.name or ''}"

    @property
    def model(self) -> Path:
        # An underscore, because pybids reads model-X as an entity.
        return self.root / (f"model_{self.name}" if self.name else "model")

    @property
    def report(self) -> Path:
        return self.root / f"{self._named('report')}.html"

    @property
    def scores(self) -> Path:
        return self.group_file("scores")

    @property
    def recorded_links(self) -> dict[str, str]:
        """The `DatasetLinks` that earlier jobs left."""
        links = read_entry(self.root / "dataset_description.json", "DatasetLinks")
        return {name: url for name, url in links.items() if isinstance(url, str)}

    def linked_to(self, links: Mapping[str, Path]) -> "Derivatives":
        """This analysis with its input data sets. It takes no link's name from an analysis of other data."""
        # An analysis that has the folder to itself keeps its links' names, so they follow data that moved.
        has_named_analyses = any((self.root / "logs").glob("settings-*-*.json"))
        taken, ending = self.recorded_links, self.name or "_unnamed" * has_named_analyses
        free = {role for role, root in links.items() if taken.get(role) in (None, _absolute(root).as_uri())}
        return replace(self, links={role + ending * (role not in free): root for role, root in links.items()})

    def held_out_model(self, participant: str) -> Path:
        """The folder of the model that was fitted on everybody but this participant."""
        return self.root / "models" / self._named("heldout") / f"without-{participant}"

    def group_file(self, suffix: str, extension: str = ".tsv") -> Path:
        """A file about all participants; with no extension, a folder."""
        prefix = f"desc-{self.desc}_" if self.name else ""
        return self.root / "group" / f"{prefix}{suffix}{extension}"

    def log_file(self, stem: str, extension: str) -> Path:
        """A file in `logs`, such as CITATION.md."""
        return self.root / "logs" / f"{self._named(stem)}{extension}"

    def participant_file(
        self, entities: Mapping[str, str], suffix: str, extension: str = ".tsv", desc: str = "ocl"
    ) -> Path:
        """A file with these entities (short keys, in order, from `sub` on). The name is added to `desc`."""
        # BIDS puts these after all others, `hemi` among them.
        keys = sorted(entities, key=lambda key: (key == "label", key in ("space", "res", "den")))
        pairs = [f"{key}-{entities[key]}" for key in keys if key != "desc"]
        folders = [f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities]
        return self.root.joinpath(
            *folders, "func", "_".join([*pairs, f"desc-{desc}{self.name or ''}", suffix]) + extension
        )

    def uris(self, paths: Iterable[Path]) -> list[str]:
        """BIDS URIs of those files that lie in an input data set or in this one."""
        roots = {name: _absolute(root) for name, root in {**self.links, "": self.root}.items()}
        deepest_first = sorted(roots, key=lambda name: -len(roots[name].parts))
        found = []
        for path in map(_absolute, paths):
            name = next((name for name in deepest_first if path.is_relative_to(roots[name])), None)
            if name is not None:
                found.append(f"bids:{name}:{path.relative_to(roots[name]).as_posix()}")
        return list(dict.fromkeys(found))

    def check(self, command: str, settings: Mapping[str, Any], overwrite: bool = False) -> None:
        """Refuse a folder that is not ours to write, or where `command` ran with other settings."""
        self._check_writable()
        description = self.root / "dataset_description.json"
        if description.exists() and not read_record(description):
            raise OutputError(
                f"{description} is damaged or empty, so it is not known whose files lie beside it.\n"
                "If ocl wrote this folder, delete that file; otherwise give a folder of its own."
            )
        is_input = self.root.resolve() in [root.resolve() for root in self.links.values()]
        if is_input or (description.exists() and not _made_by_ocl(read_record(description))):
            raise OutputError(
                f"{self.root} holds another data set, whose files ocl will not touch.\n"
                f"Give a folder of its own, such as {self.root / 'derivatives' / 'ocl'}."
            )
        check_settings(self.root, read_entry(self._settings_file(command), "Settings"), settings, overwrite)

    def start(self) -> None:
        """Create the folder and its description. Call it once every check has passed."""
        self._describe()
        self._add_ignored()
        self._add_citation()
        # From this record on, the command line keeps the job's log in that folder.
        logger.info("Writing to %s", self.root, extra={"log_folder": self.root / "logs"})

    def record(self, command: str, settings: Mapping[str, Any]) -> None:
        """Note the settings for `check`. Call it when the first result is about to be written."""
        content = {"FormatVersion": FORMAT_VERSION, "Version": __version__, "Settings": settings}
        self.write_text(self._settings_file(command), to_json(content) + "\n")

    def write_text(self, path: Path, text: str) -> Path:
        """Write a file that other jobs may be writing too."""
        with locked(path):
            write_text(path, text)
        return path

    def remove(self, path: Path) -> None:
        """Delete a table with its sidecar, and the folders that this leaves empty."""
        with writing(path):
            path.unlink(missing_ok=True)
            sidecar_of(path).unlink(missing_ok=True)
        with suppress(OSError):
            os.removedirs(path.parent)

    def _named(self, stem: str) -> str:
        return f"{stem}-{self.name}" if self.name else stem

    def _settings_file(self, command: str) -> Path:
        return self.log_file(f"settings-{command}", ".json")

    def _check_writable(self) -> None:
        existing = next(path for path in (self.root, *_absolute(self.root).parents) if os.path.lexists(path))
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            cause = "may not be written to" if existing.is_dir() else "is not a folder"
            raise OutputError(
                f"Cannot create outputs in {self.root}: {existing} {cause}.\n"
                "Choose a folder that you may write to; in a container, bind it read-write."
            )

    def _describe(self) -> None:
        path = self.root / "dataset_description.json"
        with locked(path):
            earlier = read_record(path)  # Keeps what a user added, such as Authors.
            links = {name: _absolute(root).as_uri() for name, root in self.links.items()}
            links = self.recorded_links | links
            description = {
                "Name": "Orthogonal Contrastive Learning",
                **earlier,
                "BIDSVersion": "1.10.0",
                "DatasetType": "derivative",
                "GeneratedBy": [{"Name": "ocl", "Version": __version__}],
                "DatasetLinks": links,
                "SourceDatasets": [{"URL": url} for url in dict.fromkeys(links.values())],
            }
            if description != earlier:
                write_json(path, description)

    def _add_ignored(self) -> None:
        path = self.root / ".bidsignore"
        with locked(path):
            earlier = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []
            if missing := [pattern for pattern in _UNKNOWN_TO_BIDS if pattern not in earlier]:
                write_text(path, "\n".join([*earlier, *missing, ""]))

    def _add_citation(self) -> None:
        """`evaluate` replaces this with a full methods paragraph, which then stays."""
        path = self.log_file("CITATION", ".md")
        with locked(path):
            if not path.exists():
                write_text(path, _CITATION)


def _absolute(path: Path) -> Path:
    """Without following links, which in a DataLad data set lead into its annex."""
    return Path(os.path.normpath(path.absolute()))


def _made_by_ocl(description: Mapping[str, Any]) -> bool:
    tools = description.get("GeneratedBy")
    is_ours = isinstance(tools, list) and any(isinstance(t, dict) and t.get("Name") == "ocl" for t in tools)
    return is_ours and description.get("DatasetType") == "derivative"

"""Writing a data set of response estimates, with one participant in memory at a time."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocl_cli import __version__
from ocl_cli.atomic import write_json, write_text
from ocl_cli.bids.derivatives.tables import write_table
from ocl_cli.bids.importing.samples import Contents, Sample, Source, open_source
from ocl_cli.bids.metadata.events import ESCAPED, ESCAPED_KEY
from ocl_cli.bids.query.names import natural, spell
from ocl_cli.bids.query.scans import is_native
from ocl_cli.errors import DataError
from ocl_cli.findings import Problems, Remarks
from ocl_cli.imaging.grids import Grid, images
from ocl_cli.imaging.images import check_grid
from ocl_cli.limits import MAX_VALUES, check_size
from ocl_cli.participant import UNKNOWN, Array
from ocl_cli.progress import Progress, tracked

GENERATOR = "ocl import"


def write_description(root: Path, name: str) -> None:
    """Make a folder a derivative data set."""
    description = {"Name": name, "BIDSVersion": "1.10.0", "DatasetType": "derivative"}
    made = {"GeneratedBy": [{"Name": GENERATOR, "Version": __version__}]}
    write_json(root / "dataset_description.json", description | made)
    write_text(root / ".bidsignore", "*_betaseries.*\n")


def write_estimates(
    root: Path, entities: Mapping[str, str], grid: Grid, values: Array, table: pd.DataFrame
) -> None:
    """Write (n, grid.size) values and their table of n rows."""
    folder = root.joinpath(*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), "func")
    # An apostrophe that was given is doubled, so that reading can drop the one that escapes a formula.
    cells = table.map(lambda cell: ESCAPED.sub("''", cell) if isinstance(cell, str) else cell)
    sidecar = {"Description": "One row for each volume.", ESCAPED_KEY: True}
    write_table(folder / f"{spell(entities)}_betaseries.tsv", cells, sidecar)
    for side, image in images(grid, values.T, np.arange(grid.size)):
        named = {key: value for key, value in entities.items() if key != "space"} | side | dict(entities)
        image.to_filename(folder / f"{spell(named)}_betaseries{grid.extension}")


class Import:
    """Samples as one image for each participant, session, task and space. Making it checks all headers."""

    def __init__(self, samples: Sequence[Sample], remarks: Remarks) -> None:
        counts, taken, problems = Counter(one.source for one in samples), Counter[Any](), Problems()
        grids: dict[str, Grid] = {}

        def opened(source: Source) -> Contents:
            """Equal grids are kept once, since one of CIFTI takes megabytes."""
            contents = open_source(source, counts[source], remarks)
            known = grids.setdefault(contents.grid.name, contents.grid)
            return replace(contents, grid=known) if known.matches(contents.grid) else contents

        self._contents = problems.each(opened, counts)
        problems.raise_any()
        self._images: dict[tuple[tuple[str, str], ...], list[tuple[Sample, int]]] = defaultdict(list)
        """By their entities: each sample, with its volume in its source."""
        for one in samples:
            entities = {
                key: value for key, value in one.entities.items() if (key, value) != ("space", "native")
            }
            self._images[("sub", one.participant), *entities.items()].append((one, taken[one.source]))
            taken[one.source] += 1
        self._images = dict(sorted(self._images.items(), key=lambda item: natural(spell(dict(item[0])))))
        firsts: dict[tuple[str, ...], Sample] = {}
        for rows in self._images.values():
            with problems.gather():
                self._check([sample for sample, _ in rows], firsts, remarks)
        problems.raise_any()

    def describe(self) -> list[dict[str, Any]]:
        """A row for each image."""
        described = []
        for entities, rows in self._images.items():
            named, cells = dict(entities), [sample.cells for sample, _ in rows]
            described.append(
                {
                    "participant_id": f"sub-{named.pop('sub')}",
                    **named,
                    "runs": len({one.get("run") for one in cells}),
                    "samples": len(rows),
                    "voxels": self._contents[rows[0][0].source].grid.size,
                    "classes": len({one.get("trial_type", UNKNOWN) for one in cells} - {UNKNOWN}),
                }
            )
        return described

    def write(self, root: Path, name: str, progress: Progress) -> None:
        """Read the sources, and write the data set into an empty folder."""
        write_description(root, name)
        for entities in tracked(list(self._images), "Importing", progress):
            self._write_image(root, dict(entities), self._images[entities])

    def _write_image(self, root: Path, entities: dict[str, str], rows: list[tuple[Sample, int]]) -> None:
        grid, places = self._contents[rows[0][0].source].grid, defaultdict(list)
        for row, (sample, volume) in enumerate(rows):
            places[sample.source].append((row, volume))
        values = np.empty((len(rows), grid.size), np.float32)
        for source, pairs in places.items():
            stored = self._contents[source].read()
            for row, volume in pairs:
                values[row] = stored[volume]
        table = pd.DataFrame([sample.cells | {"file": sample.source.path.name} for sample, _ in rows])
        write_estimates(root, entities, grid, values, table)

    def _check(self, samples: list[Sample], firsts: dict[tuple[str, ...], Sample], remarks: Remarks) -> None:
        """`firsts` has the sample that set the grid of each participant's task, and of each space."""
        name, space = samples[0].participant, samples[0].entities.get("space", "native")
        first = self._contents[
            firsts.setdefault((name, samples[0].entities["task"], space), samples[0]).source
        ]
        for one in dict.fromkeys(self._contents[sample.source] for sample in samples):
            check_grid(one.path, one.grid, first.path, first.grid)
        usual = self._contents[firsts.setdefault((space,), samples[0]).source]
        if not is_native(space) and not usual.grid.matches(first.grid):
            differ = f"{first.path} has another grid ({first.grid.name}) than {usual.path}"
            if not first.is_image:
                raise DataError(f"{differ}, though both are in {space}. Give the same columns, or no space.")
            remarks.warn(f"{differ}, though both are in {space}. Analyse them with --resample MM.")
        runs = [sample.cells.get("run", UNKNOWN) for sample in samples]
        if set(runs) > {UNKNOWN}:
            raise DataError(
                f"A row of {samples[runs.index(UNKNOWN)].source.path} has no run, though others of "
                f"sub-{name} have. Give every row its run."
            )
        if set(runs) == {UNKNOWN} and "ses" not in samples[0].entities:
            message = f"sub-{name} has no runs. Without a common space it takes two: add a column run."
            (remarks.warn if is_native(space) else remarks.note)(message, topic="runs")
        check_size(name, len(samples), 0)
        if len(samples) * first.grid.size > MAX_VALUES:
            raise DataError(
                f"sub-{name} has {len(samples):,} samples of {first.grid.size:,} voxels; the limit is "
                f"{MAX_VALUES:,} values. Crop the images, or import fewer."
            )

"""The trials of GLMsingle's output, by the design that it saves beside them."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ocl_cli.bids.importing.samples import GLMSINGLE_ESTIMATES, Source
from ocl_cli.errors import DataError, MissingInputError, UsageError
from ocl_cli.findings import Remarks
from ocl_cli.imaging.matrices import array_shapes, read_array
from ocl_cli.limits import MAX_SAMPLES
from ocl_cli.participant import Array

_DESIGN = ("stimorder", "numtrialrun")
_RESAVE = (
    "import numpy as np, sys; [np.savez(p[:-4], **{k: v for k, v in np.load(p, allow_pickle=True).item()"
    ".items() if k in ('betasmd', 'stimorder', 'numtrialrun')}) for p in sys.argv[1:]]"
)


def glmsingle_samples(
    estimates: Path, names: Sequence[str], remarks: Remarks
) -> list[tuple[Source, dict[str, str]]]:
    """Each trial in a file of estimates, with its `run` and `trial_type`.

    Conditions are the design's columns, which are numbered from 1 unless they have `names`.
    """
    designs = [estimates.parent / f"DESIGNINFO.{extension}" for extension in ("mat", "npz", "npy")]
    design = next((path for path in designs if path.exists()), None)
    if design is None:
        raise MissingInputError(
            f"{estimates.parent} has no DESIGNINFO file, which says what each trial showed. Copy it there, "
            f"or write a table with a row for each trial that names {estimates.name}."
        )
    if pickled := [str(path) for path in (estimates, design) if path.suffix == ".npy"]:
        raise DataError(
            f"GLMsingle pickled {pickled[0]}, and ocl never loads pickles because they can run code. If you "
            f'made the files, save their arrays plainly:\npython -c "{_RESAVE}" {shlex.join(pickled)}'
        )
    if not (variables := [name for name in array_shapes(estimates) if name in GLMSINGLE_ESTIMATES]):
        raise DataError(f"{estimates} has neither modelmd nor betasmd. Copy GLMsingle's output again.")
    conditions, runs = _read_design(design)
    if names and conditions.max() >= len(names):
        raise UsageError(
            f"{design} has {conditions.max() + 1} conditions, but --condition-names gives {len(names)}. "
            "Name every column of the design, in order."
        )
    remarks.note(f"Reading GLMsingle's {estimates.name}.")
    source = Source(estimates, variables[0], is_of_glmsingle=True)
    return [
        (source, {"run": str(run), "trial_type": names[condition] if names else str(condition + 1)})
        for run, condition in zip(runs, conditions, strict=True)
    ]


def _read_design(path: Path) -> tuple[Array, Array]:
    """Each trial's condition from 0 and its run from 1. MATLAB counts conditions from 1, Python from 0."""
    if not array_shapes(path).keys() >= set(_DESIGN):
        raise DataError(f"{path} lacks {' or '.join(_DESIGN)}. Copy GLMsingle's output again.")
    order, counts = (read_array(path, name).ravel().astype(float) for name in _DESIGN)
    order -= path.suffix == ".mat"
    are_whole = all(
        ((one >= 0) & (one <= MAX_SAMPLES) & (one == one.round())).all() for one in (order, counts)
    )
    if not are_whole or not 0 < counts.sum() == len(order):
        raise DataError(
            f"{path} lists {len(order)} trials in stimorder and {counts.sum():g} in numtrialrun, or "
            "numbers that are no conditions. Copy GLMsingle's output again."
        )
    return order.astype(int), np.repeat(np.arange(len(counts)) + 1, counts.astype(int))

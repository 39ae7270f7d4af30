"""From a plan to a recording: read, drop what was not measured, clean, scale and estimate."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from ocl_cli.bids.loading.cache import kept, masked
from ocl_cli.bids.loading.plan import Plan
from ocl_cli.bids.loading.recording import Recording, RunFile
from ocl_cli.bids.loading.repeats import repeated_volumes
from ocl_cli.bids.loading.runs import Run
from ocl_cli.bids.loading.stimulus import at_moments, part_numbers
from ocl_cli.errors import DataError
from ocl_cli.findings import Remarks
from ocl_cli.participant import UNKNOWN, Array, Participant, Stimulus, is_class
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.signal.cleaning import Cleaner, acquired_volumes, measured_voxels, scale_together
from ocl_cli.signal.responses import estimate_events


@dataclass
class _Block:
    """One file's values on their way from volumes to samples."""

    run: Run
    values: Array
    acquired: Array
    usable: Array = field(init=False)
    cleaner: Cleaner | None = field(init=False)
    noise_scale: Array | None = None

    def __post_init__(self) -> None:
        self.keep(self.acquired)

    def keep(self, volumes: Array) -> None:
        """Count only these volumes as acquired."""
        self.acquired = volumes
        self.cleaner = self.run.signal.cleaner(volumes) if self.run.signal else None
        self.usable = self.cleaner.usable if self.cleaner else volumes


def load(
    plan: Plan, inputs: InputSettings, work_dir: Path | None, noise_seed: int | None, remarks: Remarks
) -> Recording:
    """Read one participant. With a seed, the values are replaced by white noise before they are cleaned."""
    blocks = [_read(run, plan, inputs, work_dir, remarks) for run in plan.runs]
    again = {block.run.scan: block.values for block in blocks}
    shared = [_read(run, plan, inputs, work_dir, remarks, again.get(run.scan)) for run in plan.shared]
    del again
    measured = _measured(plan, blocks + shared, remarks)
    # The shared task comes first, so that volumes that aligned a participant are never the ones scored.
    _drop_copies(shared + blocks, measured, remarks)
    for block in blocks + shared:
        _clean(block, measured, noise_seed, plan.name)
    for group in (blocks, shared):
        if group and group[0].cleaner is not None:
            scale_together([block.values for block in group], [block.usable for block in group])
    for block in blocks:
        _estimate(block, inputs)
    usable = np.concatenate([block.usable & block.run.usable for block in blocks])
    if not usable.any():
        raise DataError(
            f"sub-{plan.name} has no usable sample: the volumes of its events were not acquired, "
            "or are copies of the shared task's."
        )
    scales = [block.noise_scale for block in blocks if block.noise_scale is not None]
    participant = Participant(
        name=plan.name,
        samples=kept(_stack(blocks), work_dir),
        runs=plan.run_numbers,
        usable=usable,
        voxels=plan.region.voxels[measured],
        kind=plan.kind,
        times=np.concatenate([run.columns["onset"] for run in plan.runs]) if plan.kind == "volumes" else None,
        noise_scale=np.concatenate(scales) if scales else None,
        space=plan.region.space,
        shared=_stimulus(shared, inputs.shared_step, work_dir),
        site=plan.site,
    )
    known = plan.known if (plan.known != UNKNOWN).any() else None
    return Recording(
        participant, plan.labels, plan.calibration, known, _events(plan.runs), _files(plan), plan.region.grid
    )


def _read(
    run: Run,
    plan: Plan,
    inputs: InputSettings,
    work_dir: Path | None,
    remarks: Remarks,
    read: Array | None = None,
) -> _Block:
    values = masked(run, plan.region, inputs.smooth, work_dir) if read is None else read.copy()
    acquired = acquired_volumes(values, in_time=run.signal is not None)
    if blank := np.count_nonzero(~acquired):
        remarks.warn(
            f"{blank} of the {len(acquired)} volumes of {run.scan.file.path} are constant or blank "
            "in the region, and count as not acquired."
        )
    return _Block(run, values, acquired)


def _measured(plan: Plan, blocks: Sequence[_Block], remarks: Remarks) -> Array:
    """(V,) the voxels that are finite and vary in every run."""
    measured = np.full(len(plan.region.voxels), any(block.usable.any() for block in blocks))
    for block in blocks:
        parts = np.array(block.run.parts or [""] * len(block.values))
        groups = [block.usable & (parts == part) for part in np.unique(parts)]
        measured &= measured_voxels(block.values, block.acquired, groups)
    dropped = np.count_nonzero(~measured)
    if not measured.any():
        raise DataError(
            f"All {dropped:,} voxels of sub-{plan.name} are constant or NaN in some run in "
            f"{plan.runs[0].scan.file.path.parent}. Check the images, and that the mask is in the brain."
        )
    if dropped:
        (remarks.warn if plan.region.sources else remarks.note)(
            f"Dropped {dropped:,} of the {len(measured):,} voxels of sub-{plan.name}: constant or NaN."
        )
    return measured


def _drop_copies(blocks: Sequence[_Block], measured: Array, remarks: Remarks) -> None:
    files = [(block.run, block.values, block.acquired) for block in blocks]
    for block, copies in zip(blocks, repeated_volumes(files, measured, remarks), strict=True):
        if copies.any():
            block.keep(block.acquired & ~copies)


def _clean(block: _Block, measured: Array, noise_seed: int | None, name: str) -> None:
    if not measured.all():
        block.values = block.values.compress(measured, axis=1)
    if noise_seed is not None:
        source = zlib.crc32(f"{name} {block.run.scan.file.path.name}".encode())
        block.values = np.random.default_rng([noise_seed, source]).standard_normal(
            block.values.shape, np.float32
        )
    blank = ~block.acquired | (not block.usable.any())
    block.values[blank] = 0
    if block.cleaner is not None:
        block.cleaner.clean(block.values)
        block.values[blank] = 0


def _estimate(block: _Block, inputs: InputSettings) -> None:
    if block.run.responses is not None and block.cleaner is not None:
        is_timed = (block.run.events >= 0).any()
        method = inputs.event_estimates if is_timed else "mean"
        block.values, block.usable, block.noise_scale = estimate_events(
            block.values, block.run.responses, block.cleaner, method, inputs.hrf
        )


def _stack(blocks: Sequence[_Block]) -> Array:
    """Concatenate, letting go of each block once it is copied, so that memory does not double."""
    stacked = np.empty((sum(len(block.values) for block in blocks), blocks[0].values.shape[1]), np.float32)
    start = 0
    for block in blocks:
        stacked[start : start + len(block.values)] = block.values
        start += len(block.values)
        block.values = stacked[:0]
    return stacked


def _stimulus(blocks: list[_Block], step: float | None, work_dir: Path | None) -> Stimulus | None:
    if not any(block.usable.any() for block in blocks):
        return None
    parts = dict(sorted(zip(part_numbers([block.run.scan for block in blocks]), blocks, strict=True)))
    moments = []
    for part, block in parts.items():
        assert block.run.signal is not None
        block.values, when = at_moments(block.values, block.usable, block.run.signal.timing, part, step)
        moments.append(when)
    return Stimulus(kept(_stack(list(parts.values())), work_dir), np.concatenate(moments))


def _events(runs: Sequence[Run]) -> Array:
    firsts = np.cumsum([0, *(run.events.max() + 1 for run in runs)])
    return np.concatenate(
        [np.where(run.events < 0, -1, run.events + first) for run, first in zip(runs, firsts, strict=False)]
    )


def _files(plan: Plan) -> tuple[RunFile, ...]:
    files, start = [], 0
    for run in plan.runs:
        files.append(
            RunFile(
                entities=run.scan.entities | {"sub": plan.name},
                sources=(*(file.path for file in run.scan.files), *run.tables, *plan.region.sources),
                rows=slice(start, start + len(run)),
                table=pd.DataFrame(
                    {"trial_type": np.where(is_class(run.labels), run.labels, UNKNOWN), **run.columns}
                ),
                repetition_time=run.signal.timing.step if run.signal else None,
                start_time=run.signal.timing.start if run.signal else None,
            )
        )
        start += len(run)
    return tuple(files)

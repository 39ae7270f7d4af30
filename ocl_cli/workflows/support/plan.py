"""`--dry-run`: what would be read, what would align it, and how much memory that would take."""

from collections.abc import Sequence
from typing import Any

from ocl_cli.bids import Study, Summary
from ocl_cli.method import Model, planned_evidence
from ocl_cli.settings.method import MethodSettings

_LIBRARY_BYTES = 0.6e9
_WORKING_COPIES = 4
"""Of the largest participant, while they are cleaned and factored."""
_FACTOR_COPIES, _MOST_RANK = 4, 1500


def plan(
    study: Study,
    names: Sequence[str],
    method: MethodSettings,
    cohort: Study | None = None,
    model: Model | None = None,
) -> dict[str, Any]:
    """A row for each of `names`, who will meet `model`, else one fitted on `cohort`, else one on `study`."""
    selected, source = [study.describe(name) for name in names], cohort or study
    trainers = [] if model else [source.describe(name) for name in source.names]
    rows = [
        {
            "participant_id": f"sub-{one.name}",
            **({"site": one.site} if one.site else {}),
            "runs": one.runs,
            "volumes": one.volumes,
            "samples": one.samples,
            "voxels": one.voxels,
            "evidence": _evidence(one, trainers, model, method),
            "classes": one.classes,
        }
        for one in selected
    ]
    read = list({one.name: one for one in (*trainers, *selected)}.values())
    return {
        "dry_run": True,
        "plan": rows,
        "memory_gb": round(_memory(read, source.work_dir is not None) / 1e9, 1),
    }


def _evidence(
    one: Summary, trainers: Sequence[Summary], model: Model | None, method: MethodSettings
) -> list[str]:
    """What is available. Fitting may yet give some of it no weight."""
    others = [other for other in trainers if other.name != one.name]
    has_geometry = model.geometry is not None if model else any(o.classes and o.runs > 1 for o in others)
    spaces = {model.space} if model else {other.space for other in others}
    offered = planned_evidence(
        method.preset,
        runs=one.runs,
        common_space=one.space is not None and spaces == {one.space},
        shared_stimulus=one.has_shared,
        calibrated=one.calibration_samples > 0,
    )
    return [name for name in offered if name != "geometry" or has_geometry]


def _memory(read: Sequence[Summary], on_disk: bool) -> float:
    """A rough peak in bytes: the libraries, everybody's samples and factors, and the work on one."""
    largest = max((one.volumes + one.shared_volumes) * one.voxels for one in read)
    samples = 0 if on_disk else sum((one.samples + one.shared_volumes) * one.voxels for one in read)
    factors = sum(rows * min(rows, _MOST_RANK) for one in read for rows in (one.samples, one.shared_volumes))
    return _LIBRARY_BYTES + 4 * (samples + _WORKING_COPIES * largest + _FACTOR_COPIES * factors)

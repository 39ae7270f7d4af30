"""The peak resident memory of a job on a CPU, from its participants' shapes.

The capitalised numbers are measured: `python -m benchmarks.memory` checks them.
"""

from collections.abc import Sequence

from ocl_cli.bids import Summary
from ocl_cli.bids.loading.cache import STORE_FROM_BYTES
from ocl_cli.bids.loading.connectivity import PIECE_BYTES
from ocl_cli.settings.method import MethodSettings

LIBRARIES = 0.39e9
"""Python, PyTorch and the other libraries, in each process."""
REPORT = 0.1e9
"""The further libraries and the figures of `evaluate`."""
READING_COPIES = 1.8
"""Of the largest participant's volumes, while they are cleaned and stacked."""
FACTOR_COPIES, MOST_RANK = 1.5, 2000
"""Of each participant's samples x rank principal components."""
PCA_COPIES = 16
"""Of the largest participant's principal components, while they are found and searched."""
VOXEL_VECTORS = 6
"""Indices and scales that are kept for each voxel of each participant."""
COMPONENT_COPIES, MOST_POOLED = 4.5, 12
"""Of the voxels x components loadings of the participants that are pooled in a common space."""
VOLUMES_PER_FILTER, MOST_FILTERS = 6, 128
"""The voxel patterns that each pooled participant brings from a shared stimulus."""
BASELINE_COPIES, MOST_SVM_SAMPLES, MOST_SVM_VALUES = 2, 6000, 2**28
"""Of the training samples of a baseline's SVM."""
KEPT_COPIES, MOST_KEPT_BYTES = 4, 2**29
"""Of everybody's samples: the baselines keep the data and the noise control, standardised and whitened."""
_FLOAT = 4

People = Sequence[Summary]


def job_memory(people: People, on_disk: People, method: MethodSettings, fits: bool) -> float:
    """The peak in bytes of a job that reads these people, and decodes them or also fits a model."""
    held = sum(map(_samples, people)) - _stored(on_disk)
    return LIBRARIES + held + max(_reading(people), _method(people, method, fits))


def evaluation_memory(people: People, method: MethodSettings, workers: int) -> float:
    """The peak in bytes of `evaluate` with its worker processes. A single worker is the main process."""
    held = 2 * (sum(map(_samples, people)) - _stored(people))  # The data, and the noise control.
    rows = min(sum(sum(one.classes.values()) for one in people), MOST_SVM_SAMPLES)
    values = min(rows * max(one.voxels for one in people), MOST_SVM_VALUES)
    kept = min(KEPT_COPIES * sum(map(_samples, people)), MOST_KEPT_BYTES)
    baseline = kept + _FLOAT * BASELINE_COPIES * (values + rows**2)
    trial = held + _factors(people) + _method(people, method, fits=True) + baseline
    if workers == 1:
        return LIBRARIES + REPORT + held + max(_reading(people), trial)
    return LIBRARIES + held + max(_reading(people), workers * (LIBRARIES + trial) + REPORT)


def _samples(one: Summary) -> float:
    return _FLOAT * (one.samples + one.shared_volumes + len(one.targets)) * one.voxels


def _stored(people: People) -> float:
    return sum(size for size in map(_samples, people) if size >= STORE_FROM_BYTES)


def _reading(people: People) -> float:
    region = _FLOAT * READING_COPIES * max(one.read_volumes * one.voxels for one in people)
    return region + PIECE_BYTES * any(one.has_rest_scan for one in people)


def _factor(one: Summary) -> float:
    counts = one.samples, one.shared_volumes, len(one.targets)
    return _FLOAT * sum(rows * min(rows, one.voxels, MOST_RANK) for rows in counts)


def _factors(people: People) -> float:
    return sum(FACTOR_COPIES * _factor(one) + _FLOAT * VOXEL_VECTORS * one.voxels for one in people)


def _method(people: People, method: MethodSettings, fits: bool) -> float:
    """Everybody's factors, the work on the largest participant, and what a fit pools over voxels."""
    work = max(_samples(one) + PCA_COPIES * _factor(one) for one in people)
    pooled = people[: MOST_POOLED if fits else 1]
    spaces = {one.space for one in people}
    filters = min(max(one.shared_volumes for one in people) // VOLUMES_PER_FILTER, MOST_FILTERS)
    copies = COMPONENT_COPIES if len(spaces) == 1 and None not in spaces and not filters else 0
    patterns = sum((filters + copies * min(method.components, one.samples)) * one.voxels for one in pooled)
    return _factors(people) + work + _FLOAT * patterns

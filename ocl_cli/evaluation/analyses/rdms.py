"""Representational dissimilarities between each participant's classes, cross-validated over runs."""

import numpy as np
import pandas as pd

from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.imaging.atlases import ALL
from ocl_cli.method.numerics.standardise import voxel_scale
from ocl_cli.participant import Array

_COLUMNS = ["participant_id", "region", "class_a", "class_b", "distance", "distance_standardised", "n_runs"]


def rdms_table(cohort: Cohort) -> pd.DataFrame:
    """A row for each participant and each pair of classes that can be cross-validated in them."""
    parts = []
    for name, whole in sorted(cohort.items()):
        one = (whole.without_calibration or whole).fitted
        participant, rows = one.participant, one.has_class
        if len(np.unique(participant.runs[rows])) < 2:
            continue
        classes, labels = np.unique(one.labels[rows], return_inverse=True)
        scale = voxel_scale(participant).numpy()
        scales = np.stack([np.ones_like(scale), scale])
        distances, runs = crossnobis(
            np.asarray(participant.samples)[rows], labels, participant.runs[rows], scales
        )
        first, second = np.nonzero(np.triu(runs, 1))
        pairs = classes[first], classes[second], *distances[:, first, second], runs[first, second]
        parts.append((*(np.full(len(first), cell, object) for cell in (f"sub-{name}", ALL)), *pairs))
    columns = map(np.concatenate, zip(*parts, strict=True))
    return pd.DataFrame(dict(zip(_COLUMNS, columns, strict=False)), columns=_COLUMNS)


def crossnobis(samples: Array, labels: Array, runs: Array, scales: Array) -> tuple[Array, Array]:
    """Squared distances between class means whose noise cancels (Walther and others, 2016).

    For each run, the difference of two classes' means in it is multiplied by their difference in all other
    runs. The distance is the mean of this over voxels and runs. It is zero on average for equal patterns, and
    so can be negative.

    Parameters
    ----------
    samples : (T, V)
    labels : (T,) class numbers below k.
    runs : (T,)
    scales : (n, V) factors for the voxels: each row is the root of a diagonal noise precision.

    Returns
    -------
    distances : (n, k, k)
    runs : (k, k) how many runs have both classes, where the other runs have them too.
    """
    shows = labels == np.arange(labels.max() + 1)[:, None]
    centred = samples - samples.mean(axis=0)
    total, count = shows.astype(centred.dtype) @ centred, np.zeros((len(shows),) * 2, int)
    distances = np.zeros((len(scales), *count.shape))
    for run in np.unique(runs):
        own = shows[:, runs == run].astype(centred.dtype) @ centred[runs == run]
        inside, outside = shows[:, runs == run].sum(1), shows[:, runs != run].sum(1)
        others, sizes = total - own, np.maximum(np.outer(inside, outside), 1) * samples.shape[1]
        both = np.outer(inside * outside, inside * outside) > 0
        for distance, scale in zip(distances, scales, strict=True):
            products = own * scale**2 @ others.T / sizes
            distance += both * (
                np.add.outer(products.diagonal(), products.diagonal()) - products - products.T
            )
        count += both
    return distances / np.maximum(count, 1), count

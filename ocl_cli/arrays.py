"""Checking and converting the arrays that users give in Python."""

import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ocl_cli.bids.checks.classes import check_numbers
from ocl_cli.errors import DataError
from ocl_cli.participant import UNKNOWN, Array, Labels, is_class, unknown_labels
from ocl_cli.warnings import OclWarning


def as_matrix(values: ArrayLike, name: str) -> Array:
    """(T, V) float32, all finite."""
    matrix = np.asarray(values, dtype=np.float32)
    if matrix.ndim != 2 or min(matrix.shape) < 2:
        raise DataError(f"{name} must be a samples x voxels matrix, but its shape is {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise DataError(f"{name} has values that are not finite. Remove those voxels or samples.")
    return matrix


def per_sample(values: ArrayLike, count: int, name: str, dtype: Any = None) -> Array:
    """(T,) one value for each of `count` samples."""
    array = np.asarray(values, dtype=dtype)
    if array.shape != (count,):
        raise DataError(
            f"{name} must have one value for each of {count} samples, but its shape is {array.shape}."
        )
    return array


def as_labels(values: ArrayLike | None, count: int) -> Labels:
    """(T,) class names, with `UNKNOWN` for None and NaN."""
    if values is None:
        return unknown_labels(count)
    return np.array(
        [as_label(value) for value in per_sample(values, count, "The labels", object)], dtype=object
    )


def as_label(value: Any) -> str:
    """A class name. 1.0 is the class 1, as NaN for unknown turns whole numbers into floats."""
    if value is None or str(value) in ("nan", "<NA>"):
        return UNKNOWN
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def check_continuous(labels: Iterable[Labels]) -> list[str]:
    """Refuse or warn of participants' labels that are a continuous variable, as the commands do."""
    texts: list[str] = []
    check_numbers([Counter(own[is_class(own)]) for own in labels], "y", texts.append)
    for text in texts:
        warnings.warn(text, OclWarning, stacklevel=3)
    return texts


def rows_by_group(groups: ArrayLike, count: int) -> dict[str, Array]:
    """Each participant's rows in a stacked array, by their name."""
    names = np.array([as_label(value) for value in per_sample(groups, count, "groups", object)])
    if UNKNOWN in names or "" in names:
        raise DataError("groups has missing values. Give every sample its participant.")
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}

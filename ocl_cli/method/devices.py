"""Choosing where to compute, and getting arrays there."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocl_cli.errors import OclError, UsageError
from ocl_cli.participant import Matrix

WORKING_SHARE = 0.5
"""The share of a GPU's memory that participants' matrices leave free for computing."""


def resolve_device(choice: str) -> str:
    """`cpu` or `cuda` for a `--device` choice. Asking for a GPU that is not there is an error."""
    if choice not in ("auto", "cpu", "cuda"):
        raise UsageError(f"--device must be one of auto, cpu, cuda, not {choice!r}.")
    if choice == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if choice == "cuda":
        cause = "no GPU is visible" if torch.version.cuda else "this PyTorch was built without CUDA"
        raise UsageError(
            f"--device cuda was asked for, but {cause}.\n"
            "Use --device cpu, or a CUDA build of PyTorch on a GPU node (in Apptainer, add --nv)."
        )
    return "cpu"


def as_floats(values: Any, device: torch.device | str) -> Tensor:
    """A float32 tensor that shares memory with `values` where it can, and must not be written to."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.as_tensor(np.ascontiguousarray(values, dtype=np.float32), device=device)


def resident(matrix: Matrix, device: str) -> Matrix | Tensor:
    """A copy that stays on the GPU, if that has room. Otherwise the matrix itself, to be read at each use."""
    if device == "cpu":
        return matrix
    free, total = torch.cuda.mem_get_info()
    has_room = free - 4 * math.prod(matrix.shape) >= WORKING_SHARE * total
    return as_floats(np.asarray(matrix), device) if has_room else matrix


@contextmanager
def enough_memory(work: str) -> Iterator[None]:
    """Explain a full GPU."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OclError(
            f"The GPU ran out of memory while {work}.\n"
            "Use --device cpu, a GPU with more free memory, or a smaller --size or --window."
        ) from error

"""Choosing where to compute, and getting arrays there."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocl_cli.errors import OclError, UsageError, is_out_of_memory
from ocl_cli.method.gpu_check import gpu_fault
from ocl_cli.participant import Matrix

logger = logging.getLogger(__name__)

WORKING_SHARE = 0.5
"""The share of a GPU's memory that participants' matrices leave free for computing."""

# CUDA's own libraries raise a plain RuntimeError.
_GPU_IS_FULL = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED")


def resolve_device(choice: str) -> str:
    """`cpu` or `cuda` for a device setting. A GPU is used only if it passes a check against the CPU."""
    if choice not in ("auto", "cpu", "cuda"):
        raise UsageError(f"The device must be one of auto, cpu, cuda, not {choice!r}.")
    if choice == "cpu":
        return "cpu"
    with warnings.catch_warnings(record=True, action="always") as said:  # An old driver gives a warning.
        is_visible = torch.cuda.is_available()
    fault = gpu_fault() if is_visible else "; ".join(str(one.message) for one in said)
    if is_visible and not fault:
        return "cuda"
    if choice == "cuda":
        absent = "no GPU is visible" if torch.version.cuda else "this PyTorch was built without CUDA"
        raise UsageError(
            f"The device cuda was asked for, but {f'the GPU cannot be used: {fault}' if fault else absent}.\n"
            "Use --device cpu, or a CUDA build of PyTorch that suits the GPU and its driver "
            "(in Apptainer, add --nv)."
        )
    if fault:
        logger.warning("Computing on the CPU, as the GPU cannot be used: %s.", fault)
    return "cpu"


def as_floats(values: Any, device: torch.device | str) -> Tensor:
    """A float32 tensor that shares memory with `values` where it can, and must not be written to."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.as_tensor(np.ascontiguousarray(values, dtype=np.float32), device=device)


def resident(matrix: Matrix, device: str) -> Matrix | Tensor:
    """A copy that stays on the GPU, if that has room. Otherwise the matrix itself, to be streamed."""
    if device == "cpu":
        return matrix
    free, total = torch.cuda.mem_get_info()
    free += torch.cuda.memory_reserved() - torch.cuda.memory_allocated()  # PyTorch reuses its own cache.
    if free - 4 * math.prod(matrix.shape) >= WORKING_SHARE * total:
        with suppress(torch.OutOfMemoryError):  # The cache may be in pieces, or another process was quicker.
            return as_floats(np.asarray(matrix), device)
    return matrix


@contextmanager
def enough_memory(work: str) -> Iterator[None]:
    """Explain an allocation that the computer or the GPU refused."""
    try:
        yield
    except (MemoryError, OSError, RuntimeError) as error:
        is_torch = isinstance(error, torch.OutOfMemoryError) and "CPUAllocator" not in str(error)
        if is_torch or any(sign in str(error) for sign in _GPU_IS_FULL):
            raise OclError(
                f"The GPU ran out of memory while {work}.\n"
                "Use --device cpu, a GPU with more free memory, or a smaller --size or --window."
            ) from error
        if is_out_of_memory(error):
            raise OclError(
                f"Out of memory while {work}.\n"
                "Ask for more memory, or take fewer voxels with --mask or --resample, or a smaller --size."
            ) from error
        raise

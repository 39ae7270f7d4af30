"""Trying a GPU before it is used. One that is visible may lack kernels, be busy, or compute wrongly."""

import os
import warnings
from functools import cache

import numpy as np
import torch

from ocl_cli.participant import Array, Labelled, Participant
from ocl_cli.settings.method import MethodSettings

MOST_DIFFERENCE = 0.05
"""The distance between the two devices' embeddings, relative to the length of the CPU's."""


@cache
def gpu_fault() -> str:
    """Why the GPU cannot be used, or nothing if a small fit and decoding on it agree with the CPU's."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if "LOCAL_RANK" in os.environ:  # Each of torchrun's processes has a GPU of its own.
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            there, here = _embedding("cuda"), _embedding("cpu")
    except Exception as error:  # Drivers and their libraries fail in many ways, and each means the same.
        cause = error.__cause__ or error
        return f"{type(cause).__name__}: {cause}".splitlines()[0].rstrip(". ")
    difference = np.linalg.norm(there - here) / np.linalg.norm(here)
    return "" if difference <= MOST_DIFFERENCE else f"its results differ from the CPU's by {difference:.0%}"


def _embedding(device: str) -> Array:
    """A held-out embedding in a common space, with classes too clear for rounding to matter."""
    from ocl_cli.method import fit  # The method imports this module.

    random, classes, runs = np.random.default_rng(0), np.tile(np.arange(3), 8), np.repeat(np.arange(4), 6)
    patterns = random.normal(size=(3, 48)) * [[2.0], [1.0], [0.5]]
    samples = (patterns[classes] + random.normal(size=(4, 24, 48))).astype(np.float32)
    *people, new = (
        Participant(str(index), own, runs, np.ones(24, bool), np.arange(48), space="check")
        for index, own in enumerate(samples)
    )
    training = [Labelled(one, classes.astype(str).astype(object)) for one in people]
    return fit(training, MethodSettings(iterations=0, restarts=4), device).decode(new).embedding

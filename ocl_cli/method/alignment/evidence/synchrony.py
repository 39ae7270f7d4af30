"""Whether responses to a shared stimulus are in step: more alike as they are than when shifted in time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ocl_cli.findings import listed
from ocl_cli.method.constants import Constants
from ocl_cli.method.numerics.pca import left_singular
from ocl_cli.settings import remedies

_FEWEST_MOMENTS = 30
"""Fewer give too few shifts to compare with."""

NOT_SYNCHRONISED = (
    "The shared task is not synchronised, or too short or weak to show it: the participants' time courses "
    "agree no better than when they are shifted in time. It does not count as evidence. " + remedies.IN_STEP
)


def out_of_step(names: Sequence[str]) -> str:
    """The warning for those who do not follow the others."""
    return (
        f"The shared task of {listed(f'sub-{name}' for name in names)} is not synchronised with the others', "
        f"so it cannot align them. {remedies.IN_STEP}"
    )


@dataclass(frozen=True)
class Synchrony:
    """How well a group is in step. The defaults stand for a group in which that cannot be tested."""

    holds: bool = True
    usual: float = 0.0
    """The participants' median `agreement`."""

    @classmethod
    def of(cls, courses: Sequence[Tensor], constants: Constants) -> tuple["Synchrony", list[int]]:
        """From each participant's leading components (S, r), zero at the moments that they lack.

        Each is compared with the other half of the group. Also gives the positions of those out of step.
        """
        if len(courses) < 2 or len(courses[0]) < _FEWEST_MOMENTS:
            return cls(), []
        factors = [left_singular(torch.cat(list(courses[first::2]), 1)) for first in (1, 0)]
        halves = [(vectors * squares.sqrt())[:, : constants.timed_components] for vectors, squares in factors]
        scores = [agreement(own, halves[index % 2]) for index, own in enumerate(courses)]
        # The two halves' comparisons are nearly the same ones.
        found = cls(
            bool(np.mean(scores) * (len(scores) / 2) ** 0.5 > constants.in_step), float(np.median(scores))
        )
        return found, [index for index, score in enumerate(scores) if found.excludes(score, constants)]

    def excludes(self, score: float, constants: Constants) -> bool:
        """Whether an `agreement` is both within chance and far below the group's."""
        return score < min(constants.in_step, self.usual - 2 * constants.in_step) and self.usual > 0


def agreement(own: Tensor, others: Tensor) -> float:
    """How much better time courses (S, r) follow `others` (S, m) than their circular shifts, in SDs."""
    first, second = (np.fft.rfft(part.cpu().numpy(), axis=0) for part in (own, others))
    shifted = np.square(np.fft.irfft(first[:, :, None] * second[:, None].conj(), len(own), axis=0)).sum(
        (1, 2)
    )
    # The median's deviation is not moved by the few shifts that are near the right one.
    usual = np.median(shifted)
    return float((shifted[0] - usual) / max(1.4826 * np.median(np.abs(shifted - usual)), 1e-12))

"""Choosing between OCL_zero and a random start for the published network after an aligner.

Its OCL_zero has learned to pool neighbouring rows. That helps volumes, and can blur estimates.
"""

from collections.abc import Sequence

import torch
from torch.nn.functional import normalize, one_hot

from ocl_cli.method.encoder.base import Encoder, encode
from ocl_cli.method.encoder.series import Series
from ocl_cli.settings.network import NetworkSettings


def chooses_start(settings: NetworkSettings) -> bool:
    """Whether validation may put a random start in the place of OCL_zero."""
    return settings.published and not settings.reads_voxels and settings.init == "zero"


def better_start(starts: Sequence[Encoder], people: Sequence[Series], classes: int) -> Encoder:
    """The one whose embeddings best carry over between these labelled participants; the first on a tie."""
    return max(starts, key=lambda start: _held_out_accuracy(start, people, classes))


def _held_out_accuracy(encoder: Encoder, people: Sequence[Series], classes: int) -> float:
    """Of the nearest class mean of the other participants."""
    shown = [(one.classes >= 0) & (one.classes < classes) for one in people]
    vectors = [encode(encoder, one)[rows] for one, rows in zip(people, shown, strict=True)]
    labels = [one_hot(one.classes[rows], classes).float() for one, rows in zip(people, shown, strict=True)]
    right = 0.0
    for index in range(len(people) if len(people) > 1 else 0):
        others, known = (torch.cat(parts[:index] + parts[index + 1 :]) for parts in (vectors, labels))
        nearest = torch.cdist(vectors[index], normalize(known, p=1, dim=0).T @ others).argmin(1)
        right += float(labels[index].gather(1, nearest[:, None]).sum())
    return right / max(sum(map(len, labels)), 1)

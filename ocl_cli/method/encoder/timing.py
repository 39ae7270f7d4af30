"""How long a study's conditions last, which tells the anchored encoder how far it may pool."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ocl_cli.method.encoder.architecture import Architecture
from ocl_cli.method.encoder.layers.positions import sampling_intervals
from ocl_cli.method.encoder.series import NO_LABEL, Series

TIMING_FEATURES = 3


def design_timing(series: Series, states: int, shape: Architecture) -> Tensor:
    """For a labelled batch, (B, 3): a 1, the log of how long a label lasts, and the commonest label's share.

    None of them says when anything happens or to which class. Zeros stand for an unknown design.
    """
    assert series.labels is not None
    labels = series.labels
    members = (labels[..., None] == torch.arange(states, device=labels.device)).float()
    begins = pad((labels.diff() != 0) | (series.runs.diff() != 0), (1, 0), value=True)
    seconds = (members * sampling_intervals(series, shape.reach_seconds)[..., None]).sum(1)
    episodes = (members * begins[..., None]).sum(1)
    occurs = episodes > 0
    lasting = torch.where(occurs, seconds / episodes / shape.usual_seconds, 1).log().sum(1) / occurs.sum(
        1
    ).clamp_min(1)
    share = members.sum(1).amax(1) / (labels != NO_LABEL).sum(1).clamp_min(1)
    return torch.stack([torch.ones_like(share), lasting, share], dim=1)

"""A participant's rows as an encoder reads them."""

import numpy as np
import torch
from torch import Tensor

from ocl_cli.method import encoder as network
from ocl_cli.method.devices import as_floats
from ocl_cli.method.preprocessing.standardise import standardise
from ocl_cli.method.preprocessing.voxels import columns_of
from ocl_cli.participant import Array, Participant
from ocl_cli.settings.network import NetworkSettings


def series_of(participant: Participant, values: Tensor, labels: Array | None = None) -> network.Series:
    """`values` (T, d) with the participant's runs and times."""
    device = values.device
    return network.Series(
        values,
        torch.tensor(participant.runs, dtype=torch.int64, device=device),
        None if participant.times is None else as_floats(participant.times, device),
        torch.tensor(participant.usable, device=device),
        None if labels is None else torch.as_tensor(labels, device=device),
    )


def voxel_values(participant: Participant, voxels: Array | None, device: str) -> Tensor:
    """The published method's input: standardised samples, in the model's columns where it has any."""
    values = standardise(participant, voxels, device).dense()
    if voxels is None or np.array_equal(voxels, participant.voxels):
        return values
    columns, places = columns_of(participant, voxels)
    aligned = values.new_zeros(len(values), len(voxels))
    aligned[:, places] = values[:, columns]
    return aligned


def smooth(series: network.Series, seconds: float) -> Tensor:
    """The values, averaged within runs by a Gaussian of this SD."""
    settings = NetworkSettings(encoder="smoothing", smoothing_width=seconds)
    return network.encode(
        network.build_encoder(settings, series.values.shape[1], series.values.device.type), series
    )

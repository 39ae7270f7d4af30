"""How well a representation separates classes, in the measures of the paper's supplement."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.series import NO_LABEL
from ocl_cli.method.encoder.training.loss import Embedded
from ocl_cli.pretraining.objective import embed
from ocl_cli.pretraining.plan import TEST, Plan


@torch.no_grad()
def separation(encoder: Encoder | None, plan: Plan, device: str) -> dict[str, float]:
    """Mean correlation and mutual information of pairs of rows, on views that training never saw.

    Without an encoder, the generator's own rows are measured.
    """
    means = []
    for index in range(plan.data.validation_batches):
        views = plan.batch(TEST, index, device)
        vectors = views.values if encoder is None else embed(encoder, views).vectors
        if encoder is None and plan.network.published and not plan.network.reads_voxels:
            vectors = vectors.softmax(-1)  # As that network reads them.
        labels = views.labels.masked_fill(
            ~views.usable | (views.labels == views.class_counts[:, None]), NO_LABEL
        )
        means += [correlations(Embedded(*view)) for view in zip(vectors, labels, strict=True)]
    within, between = torch.stack(means).nanmean(0).tolist()
    return {
        "correlation_within": within,
        "correlation_between": between,
        "information_within": gaussian_information(within),
        "information_between": gaussian_information(between),
    }


def correlations(view: Embedded) -> Tensor:
    """The mean Pearson correlation of two different rows of one class, and of two classes."""
    vectors, labels = (part[view.classes != NO_LABEL] for part in view)
    standard = normalize(vectors - vectors.mean(-1, keepdim=True), dim=-1)
    products, same = standard @ standard.T, labels[:, None] == labels
    return torch.stack([products[same.triu(1)].mean(), products[~same].mean()])


def gaussian_information(correlation: float) -> float:
    """The mutual information, in nats, of two Gaussian variables with this correlation."""
    return -0.5 * math.log(max(1 - correlation**2, 1e-12))

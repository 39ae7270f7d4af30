"""How well a representation separates classes, in the measures of the paper's supplement."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.series import NO_LABEL
from ocl_cli.method.encoder.training.loss import Embedded
from ocl_cli.pretraining.objective import adapted, embed
from ocl_cli.pretraining.plan import TEST, Plan


@torch.no_grad()
def separation(encoder: Encoder | None, plan: Plan, device: str) -> dict[str, float]:
    """Mean correlation and mutual information of pairs of rows, on views that training never saw.

    Without an encoder, the generator's own rows are measured.
    """
    measure = _of_views if plan.trains_on_views else _of_study
    batches = (measure(encoder, plan, index, device) for index in range(plan.data.validation_batches))
    means = [correlations(Embedded(*view)) for batch in batches for view in zip(*batch, strict=True)]
    within, between = torch.stack(means).nanmean(0).tolist()
    return {
        "correlation_within": within,
        "correlation_between": between,
        "information_within": gaussian_information(within),
        "information_between": gaussian_information(between),
    }


def _of_views(encoder: Encoder | None, plan: Plan, index: int, device: str) -> Embedded:
    views = plan.batch(TEST, index, device)
    vectors = views.values if encoder is None else embed(encoder, views).vectors
    if encoder is None and plan.network.published and not plan.network.reads_voxels:
        vectors = vectors.softmax(-1)  # As that network reads them.
    is_rest = views.labels == views.class_counts[:, None]
    return Embedded(vectors, views.labels.masked_fill(~views.usable | is_rest, NO_LABEL))


def _of_study(encoder: Encoder | None, plan: Plan, index: int, device: str) -> Embedded:
    study = plan.study(TEST, index, device)
    vectors = study.runs.evidence.flatten(1, 2) if encoder is None else adapted(encoder, study)
    return Embedded(vectors, study.runs.labels.flatten(1))


def correlations(view: Embedded) -> Tensor:
    """The mean Pearson correlation of two different rows of one class, and of two classes."""
    vectors, labels = (part[view.classes != NO_LABEL] for part in view)
    standard = normalize(vectors - vectors.mean(-1, keepdim=True), dim=-1)
    products, same = standard @ standard.T, labels[:, None] == labels
    return torch.stack([products[same.triu(1)].mean(), products[~same].mean()])


def gaussian_information(correlation: float) -> float:
    """The mutual information, in nats, of two Gaussian variables with this correlation."""
    return -0.5 * math.log(max(1 - correlation**2, 1e-12))

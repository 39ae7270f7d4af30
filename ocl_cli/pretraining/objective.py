"""What pretraining minimises."""

import torch
from torch import Tensor

from ocl_cli.method.encoder.adaptation import Signed
from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.series import Series
from ocl_cli.method.encoder.timing import design_timing
from ocl_cli.method.encoder.training.loss import (
    CONTRAST_WEIGHT,
    Embedded,
    contrast_of_log_odds,
    contrastive_loss,
    naming_loss,
    tempered_cross_entropy,
)
from ocl_cli.pretraining.generators.views import Views
from ocl_cli.pretraining.plan import Plan

CONTRAST_STRIDE = 3
"""Adjacent volumes are much alike, so the contrastive term takes only every third."""
STUDY_CONTRAST = 0.02
"""The contrastive loss's weight in the layers across runs, beside a cross-entropy that is nearly a count."""
DEPARTURE_WEIGHT = 1.5
"""Left free, the heads' proportions come to suit synthetic noise, and lose points on real data. So
pretraining mostly learns how far to go, and fine-tuning on real participants moves the proportions."""


def embed(encoder: Encoder, views: Views, bfloat16: bool = False) -> Embedded:
    """The embeddings, in single precision, and the labels of the usable rows."""
    series = _series(views)
    told = []
    if views.timing_errors is not None:
        timing = design_timing(series, views.values.shape[-1], encoder.architecture)
        timing[:, 1] += views.timing_errors
        told.append(timing.masked_fill(views.timing_errors.isnan()[:, None], 0))
    with torch.autocast(views.values.device.type, torch.bfloat16, enabled=bfloat16, cache_enabled=False):
        return Embedded(encoder(series, *told).float(), series.classes)


def pretraining_loss(online: Encoder, target: Encoder, views: Views, plan: Plan, bfloat16: bool) -> Tensor:
    """The published loss; for the anchored encoder, with positives from another view, plus `naming_loss`."""
    own = embed(online, views, bfloat16)
    if plan.network.published:
        return contrastive_loss(own, plan.network, events=_series(views).events)
    with torch.no_grad():
        steady = own if target is online else embed(target, views, bfloat16)
    partners = (part.unflatten(0, (-1, plan.data.views)).roll(1, dims=1).flatten(0, 1) for part in steady)
    others = Embedded(*(part[:, ::CONTRAST_STRIDE] for part in partners))
    contrast = contrastive_loss(
        Embedded(*(part[:, ::CONTRAST_STRIDE] for part in own)).unit(), plan.network, others.unit()
    )
    # Unusable rows count here, so that the encoder learns to fill them in.
    return naming_loss(own.vectors, views.labels, views.class_counts) + CONTRAST_WEIGHT * contrast


def adapted(encoder: Encoder, study: Signed) -> Tensor:
    """(B, T, k) the log-odds after the layers across runs."""
    assert encoder.adaptation is not None
    return encoder.adaptation(study).flatten(1, 2)


def adaptation_loss(online: Encoder, target: Encoder, study: Signed, plan: Plan) -> Tensor:
    """A cross-entropy, plus the published loss with positives from another view, plus a penalty."""
    assert online.adaptation is not None
    own, labels = adapted(online, study), study.runs.labels.flatten(1)
    with torch.no_grad():
        steady = own if target is online else adapted(target, study)
    views = torch.arange(len(own), device=own.device)
    errors = tempered_cross_entropy(own, labels, torch.zeros_like(views), floor=1.0).mean()
    contrast = contrast_of_log_odds(own, steady, labels, views.roll(1), plan.network)
    return errors + STUDY_CONTRAST * contrast + DEPARTURE_WEIGHT * online.adaptation.departure(study)


def _series(views: Views) -> Series:
    return Series(views.values, views.runs, views.times, views.usable, views.labels)

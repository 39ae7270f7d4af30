import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.testing import assert_close

from ocl_cli.method.alignment.evidence.discriminant import discriminant
from ocl_cli.method.alignment.evidence.templates import ClassTemplates, Scatter
from ocl_cli.method.constants import Constants
from ocl_cli.method.numerics.weighting import fit_weights


@pytest.mark.parametrize("strengths", [(1, 0.3, -1), (30, 30), (0, -1), (0.2,)])
def test_weights_are_the_best_that_are_not_negative(strengths):
    random, truth = torch.Generator().manual_seed(0), torch.arange(200) % 4
    scores = torch.stack([s * torch.eye(4)[truth] + torch.randn(200, 4, generator=random) for s in strengths])
    scores = (scores - scores.mean(2, keepdim=True)).double()
    scores /= scores.std((1, 2), correction=0, keepdim=True)

    def cost(weights):
        logits = torch.einsum("s,snk->nk", torch.tensor(weights), scores)
        return (
            float(torch.nn.functional.cross_entropy(logits, truth, reduction="sum")) + weights @ weights / 50
        )

    best = minimize(cost, np.zeros(len(scores)), bounds=[(0, None)] * len(scores))
    found = np.array(fit_weights(list(scores), truth, prior=5))
    assert found.min() >= 0 and cost(found) < best.fun + 1e-4


@pytest.mark.parametrize("variances", [(3.0, 1.0, 0.0), (3.0, 1.0, -0.2)])
def test_the_discriminant_inverts_the_shrunk_scatter_and_ignores_negative_variance(variances):
    means, within = torch.tensor([[1.0, 2, 3], [-1, 0, 2]]), torch.tensor(variances)
    scatter = Scatter(within.diag() + means.T @ means / 2, torch.full([2], 0.5), rows=80)
    templates = ClassTemplates.of(means, torch.eye(2), scatter)
    weights = discriminant(templates, torch.eye(3), Constants())[0]
    expected = means / (within.clamp_min(0) + 1 / 3 + 8 / 80)
    assert_close(weights / weights.norm(), expected.T / expected.norm())

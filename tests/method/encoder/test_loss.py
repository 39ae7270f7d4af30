import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from ocl_cli.method.encoder.training import loss
from ocl_cli.method.encoder.training.loss import Embedded, contrastive_loss, naming_loss
from ocl_cli.settings.network import NetworkSettings


def plain_loop(own, others, tau, mu, weight):
    own, others = ([(z, int(y)) for z, y in zip(*part, strict=True) if y >= 0] for part in (own, others))
    keys, attraction, repulsion = own + others, [], 0.0
    for i, (z, y) in enumerate(own):
        scores = [float(z @ key) / tau for key, _ in keys]
        alike = [math.exp(s) for j, s in enumerate(scores) if j != i and keys[j][1] == y]
        if alike:
            attraction.append(-math.log(sum(alike) / sum(map(math.exp, scores))))
        repulsion += sum(math.log(1 + math.exp(s - mu)) for j, s in enumerate(scores) if keys[j][1] != y)
    return sum(attraction) / max(len(attraction), 1) + weight * repulsion / max(len(own) * len(keys), 1)


def embedded(seed, labels):
    vectors = torch.randn(len(labels), 3, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return Embedded(vectors, torch.tensor(labels, dtype=torch.long))


LABELS = st.lists(st.integers(-1, 3), max_size=10)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(LABELS, LABELS, st.floats(0.1, 1), st.floats(0, 1), st.floats(0, 0.5))
def test_the_loss_equals_a_plain_loop(labels, other_labels, tau, mu, weight):
    own, others = embedded(0, labels), embedded(1, other_labels)
    values = {"temperature": tau, "margin": mu, "negative_weight": weight}
    published = contrastive_loss(own, NetworkSettings(preset="paper", **values))
    assert float(published) == pytest.approx(plain_loop(own, ([], []), tau, mu, weight))
    units = [(part.vectors / part.vectors.norm(dim=1, keepdim=True), part.classes) for part in (own, others)]
    anchored = contrastive_loss(own.unit(), NetworkSettings(**values), others.unit())
    assert float(anchored) == pytest.approx(plain_loop(*units, tau, mu, weight))


def test_blocks_change_neither_loss_nor_gradient(monkeypatch):
    own, results = embedded(0, [0, 1, 2, 0, -1, 1, 0, 1, 1, 0]), []
    own.vectors.requires_grad_()
    for rows in (100, 3):
        monkeypatch.setattr(loss, "BLOCK_ROWS", rows)
        value = contrastive_loss(own, NetworkSettings(preset="paper", temperature=0.01))
        results.append((value, *torch.autograd.grad(value, own.vectors)))
    assert_close(*results)


def test_the_naming_loss_wants_the_right_column_at_any_scale():
    labels, counts = torch.arange(30)[None] % 3, torch.tensor([3])
    vectors = torch.eye(5)[labels] + 0.5 * torch.randn(1, 30, 5, generator=torch.Generator().manual_seed(0))
    value = naming_loss(vectors, labels, counts)
    assert_close(naming_loss(100 * vectors, labels, counts), value)
    assert value < math.log(3) < naming_loss(vectors.roll(1, dims=-1), labels, counts)

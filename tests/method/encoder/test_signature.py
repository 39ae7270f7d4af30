"""The paper's two lemmas, by simulation."""

import numpy as np
import torch
from scipy.stats import norm

from ocl_cli.method.encoder.layers.qr import orthogonalise
from ocl_cli.method.encoder.layers.signature import Hash, upper_triangle
from ocl_cli.pretraining.generators.rotations import base_matrix, rotate, row_factor
from ocl_cli.pretraining.generators.views import Draw


def collision_rate(hashes, first, second):
    return float((hashes(first) == hashes(second)).float().mean())


def collision_probability(distance, width):
    """For a 2-stable hash, by integrating over a . (phi - phi')."""
    ratio = width / distance
    return 1 - 2 * norm.cdf(-ratio) - 2 * (1 - np.exp(-(ratio**2) / 2)) / (np.sqrt(2 * np.pi) * ratio)


def phis_of_rotations(count, key):
    factor = row_factor(base_matrix(Draw((0,), "cpu"), 8, 12, 2)[0])
    draw = Draw(key, "cpu")
    views = torch.stack([rotate(draw, factor, 12) for _ in range(count)])
    return upper_triangle(orthogonalise(views, torch.ones(count, 8, dtype=torch.bool), 2)[1])


def test_lemma_1_nearer_vectors_collide_more_often():
    hashes, draw = Hash((0,), width=1.0, count=20_000), Draw((1,), "cpu")
    phi, direction = draw.normal(30), torch.nn.functional.normalize(draw.normal(30), dim=0)
    distances = np.array([0.05, 0.2, 0.5, 1, 2, 5])
    rates = [collision_rate(hashes, phi, phi + distance * direction) for distance in distances]
    assert rates == sorted(rates, reverse=True)
    np.testing.assert_allclose(rates, collision_probability(distances, 1.0), atol=0.012)


def test_lemma_2_fails_for_given_pairs_of_rotations():
    """R changes with the rotation, so each pair collides as often as its own distance says."""
    phis, hashes = phis_of_rotations(30, (1,)), Hash((0,), width=10.0, count=20_000)
    rates = np.array([collision_rate(hashes, phis[0], other) for other in phis[1:]])
    assert rates.max() - rates.min() > 0.1
    distances = (phis[1:] - phis[0]).norm(dim=1).numpy()
    np.testing.assert_allclose(rates, collision_probability(distances, 10.0), atol=0.015)


def test_lemma_2_holds_on_average_over_random_rotations():
    """Independent rotations are exchangeable, so no two participants are likelier to collide than others."""
    first, second, third = (phis_of_rotations(400, (participant,)) for participant in (1, 2, 3))
    hashes = Hash((0,), width=10.0, count=200)
    rates = [collision_rate(hashes, *pair) for pair in ((first, second), (first, third), (second, third))]
    assert max(rates) - min(rates) < 0.02


def test_a_hash_does_not_depend_on_what_was_hashed_before():
    phi, used = torch.arange(10.0), Hash((3, 1), 1.0, 4)
    used(torch.ones(50))
    assert torch.equal(used(phi), Hash((3, 1), 1.0, 4)(phi))

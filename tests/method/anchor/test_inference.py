import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ocl_cli.method.alignment.anchor import kernel as kernels
from ocl_cli.method.alignment.anchor.inference import MeanField
from ocl_cli.method.alignment.anchor.kernel import CrossRunKernel
from ocl_cli.method.alignment.anchor.permutation import Permutations
from ocl_cli.method.alignment.anchor.proportions import Proportions
from ocl_cli.method.alignment.anchor.second_moment import SecondMoment
from ocl_cli.method.constants import Constants
from ocl_cli.participant import Participant

seeds = st.integers(0, 999)


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def kernel_of(scores, runs, times=None, bin_seconds=0.0):
    rows = len(runs)
    one = Participant("01", scores.numpy(), np.asarray(runs), np.ones(rows, bool), np.arange(1), times=times)
    return CrossRunKernel(scores, one, bin_seconds)


@given(seeds, st.lists(st.integers(2, 6), min_size=2, max_size=4))
def test_run_sums_equal_the_masked_matrix(seed, sizes):
    runs = np.repeat(np.arange(len(sizes)), sizes)
    scores, identity = normal(seed, len(runs), 5), torch.eye(len(runs))
    dense = kernel_of(scores, runs).rmatmat(identity)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "DENSE_BINS", 0)
        torch.testing.assert_close(kernel_of(scores, runs).rmatmat(identity), dense, atol=1e-4, rtol=1e-3)
    same_run = torch.as_tensor(runs[:, None] == runs)
    assert not dense[same_run].any()
    assert dense[~same_run].square().mean() == pytest.approx(1, abs=1e-3)


def test_a_bin_is_the_mean_of_its_volumes():
    kernel = kernel_of(normal(0, 24, 5), np.arange(24) // 12, np.arange(24) % 12 * 2.0, bin_seconds=6)
    values = normal(1, 24, 3)
    torch.testing.assert_close(kernel.pool(values), values.view(8, 3, 3).mean(1))


@given(seeds, st.integers(2, 5))
def test_the_best_naming_is_that_of_a_full_enumeration(seed, states):
    similarity, geometry, affinity = normal(seed, 3, states, states)
    similarity, geometry = similarity + similarity.T, geometry + geometry.T

    def score(order):
        order = list(order)
        return float((similarity[order][:, order] * geometry).sum() / 2 + affinity[order].trace())

    naming = Permutations(similarity[None], affinity[None], geometry)
    order, chances = naming.posterior(128, torch.Generator().manual_seed(0))
    assert score(order.tolist()) == pytest.approx(
        max(map(score, itertools.permutations(range(states)))), abs=2e-3
    )
    torch.testing.assert_close(chances.sum(1), torch.ones(states))


def test_a_symmetric_geometry_leaves_every_name_open():
    naming = Permutations(50 * torch.eye(4)[None], torch.zeros(1, 4, 4), torch.eye(4) - 0.25)
    assert naming.posterior(128, torch.Generator().manual_seed(0))[1].max() < 0.35


@given(seeds)
def test_the_uneven_penalty_is_that_of_the_centred_model(seed):
    runs = np.repeat([0, 1, 2], [3, 5, 4])
    kernel, geometry = kernel_of(normal(seed, 12, 4), runs), normal(seed + 1, 3, 3)
    geometry, labels = geometry @ geometry.T, torch.eye(3)[normal(seed + 2, 12, 3).argmax(1)].T
    zeros = torch.zeros(3, 12)
    search = MeanField(kernel, geometry, None, zeros, zeros, None, 0, uneven_runs=True, constants=Constants())
    same_run = torch.as_tensor(runs[:, None] == runs).float()
    centred = labels - labels @ (same_run / same_run.sum(0))
    expected = ((centred.T @ geometry @ centred).square() * (1 - same_run)).sum()
    torch.testing.assert_close(
        search._penalty(labels[None], geometry[None])[1][0], expected, atol=1e-2, rtol=1e-3
    )


def test_the_proportions_prior_pulls_but_spares_an_optional_class():
    logits = normal(0, 3, 300) - torch.tensor([[0], [0], [3]])

    def share(shares, optional):
        return (
            Proportions(shares, torch.tensor(optional), Constants()).balance(logits, passes=20)[0][2].mean()
        )

    even = torch.full((3,), 1 / 3)
    assert share(None, [False] * 3) < 0.06 and share(even, [False, False, True]) < 0.12
    assert share(even, [False] * 3) > 0.2


def test_differences_that_chance_explains_are_shrunk_away():
    noise = normal(0, 12, 4, 4) * 0.1
    tables = torch.eye(4) + noise + noise.mT
    geometry = SecondMoment(tables.sum(0), tables.square().sum(0), torch.full((4, 4), 12.0))
    expected = geometry.expected(4, torch.full((4,), 0.25), Constants())
    assert expected.diagonal().std() < 0.5 * tables.mean(0).diagonal().std()

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from ocl_cli.errors import DataError
from ocl_cli.method.alignment.readout import Readout
from ocl_cli.method.constants import Constants
from ocl_cli.method.numerics.pca import Whitened, leading_vectors, principal_components
from ocl_cli.method.numerics.standardise import standardise, standardised
from ocl_cli.participant import Participant, StoredMatrix


def factor_of(one, voxels, device, **constants):
    return principal_components(one, voxels, device, Constants(**constants))


def person(rows, columns, runs=2, seed=0, **fields):
    random = np.random.default_rng(seed)
    samples = random.normal(size=(rows, columns)) * random.uniform(0.5, 4, columns) + 50
    fields = {"usable": np.ones(rows, bool)} | fields
    return Participant(
        "01", samples.astype("f4"), np.arange(rows) % runs, voxels=np.arange(columns), **fields
    )


def test_components_are_kept_for_a_few_sets_of_voxels_and_go_with_the_participant():
    one = person(12, 20)
    first, *others = (weakref.ref(factor_of(one, np.arange(count), "cpu")) for count in range(10, 15))
    assert first() is None and factor_of(one, np.arange(11), "cpu") is others[0]()
    del one
    assert not any(other() for other in others)


shapes = st.tuples(st.integers(8, 30), st.integers(3, 40), st.integers(1, 3), st.integers(0, 99))


@given(shapes, st.floats(0.1, 1))
def test_whitened_kernel_is_a_power_of_the_gram_matrix(shape, alpha):
    one = person(*shape)
    left, values, _ = np.linalg.svd(standardised(one).astype(float), full_matrices=False)
    expected = left * np.where(values > 1e-3 * values[0], values ** (2 * alpha), 0) @ left.T
    scores = Whitened(factor_of(one, None, "cpu"), alpha).scores.numpy()
    np.testing.assert_allclose(scores @ scores.T, expected * len(one) / np.trace(expected), atol=2e-3)


@pytest.mark.parametrize(("rows", "columns"), [(900, 450), (450, 900)])
def test_faint_components_of_smooth_data_are_exact(rows, columns):
    one, random = person(rows, columns), np.random.default_rng(1)
    smooth = gaussian_filter(one.samples.reshape(rows, -1, 5, 9) - 50, (0, 1.2, 1.2, 1.2)).reshape(rows, -1)
    one = replace(one, samples=(smooth + random.normal(size=(rows, 1))).astype("f4"))
    found = factor_of(one, None, "cpu")
    values = np.linalg.svd(standardised(one).astype(float), compute_uv=False)[: len(found.eigenvalues)] ** 2
    assert values[-1] < 2e-6 * values[0]
    np.testing.assert_allclose(found.eigenvalues, values, rtol=1e-4)
    np.testing.assert_allclose(found.basis.T @ found.basis, np.eye(len(values)), atol=1e-5)


@given(shapes)
def test_operators_agree_with_the_dense_matrix(shape):
    rows, columns, _, seed = shape
    random = np.random.default_rng(seed)
    one = person(*shape, usable=np.arange(rows) != 1, noise_scale=random.uniform(0.5, 2, rows))
    data = standardise(one, np.arange(1, columns), "cpu")
    dense, right, left = data.dense(), torch.ones(columns, 2).cumsum(0), torch.ones(rows, 2).cumsum(0)
    assert not dense[1].any() and not dense[:, 0].any()
    torch.testing.assert_close(data.matmat(right), dense @ right, atol=2e-2, rtol=1e-3)
    torch.testing.assert_close(data.rmatmat(left), dense.T @ left, atol=2e-2, rtol=1e-3)
    readout = Readout.of_whitened(
        Whitened(factor_of(one, np.arange(1, columns), "cpu"), 0.25, ridge=1), right
    )
    torch.testing.assert_close(dense @ readout.filters(), readout.values, atol=2e-2, rtol=1e-2)


def test_runs_are_centred_and_voxels_scaled_once():
    one = person(400, 6)
    one.samples[one.runs == 1] *= 3
    values = standardised(one)
    np.testing.assert_allclose([values[one.runs == run].mean(0) for run in (0, 1)], 0, atol=1e-4)
    np.testing.assert_allclose(values.std(0), 1, atol=0.03)
    assert values[one.runs == 1].std() > 2.5 * values[one.runs == 0].std()


def test_an_unusable_row_enters_no_statistic():
    one = person(20, 9, usable=np.arange(20) > 0)
    spoiled = replace(one, samples=np.vstack([one.samples[:1] + 1000, one.samples[1:]]))
    np.testing.assert_allclose(standardised(spoiled), standardised(one), atol=1e-5)


def test_the_sketch_finds_the_leading_components():
    random = np.random.default_rng(0)
    one = person(120, 150)
    one.samples[:] += 4 * random.normal(size=(120, 3)) @ random.normal(size=(3, 150))
    exact = factor_of(one, None, "cpu")
    sketch = factor_of(one, None, "cpu", exact_rank=50, sketch_rank=30)
    assert sketch.basis.shape == (120, 30) and sketch.tail_rank == 88
    torch.testing.assert_close(sketch.eigenvalues[:3], exact.eigenvalues[:3], rtol=0.01, atol=0)
    probe = torch.ones(150, 1)
    both = torch.cat(
        [Readout.of_whitened(Whitened(own, 0.25, 1), probe).values for own in (exact, sketch)], 1
    )
    assert both.T.corrcoef()[0, 1] > 0.95


def test_a_participant_is_factored_once_also_from_disk(tmp_path):
    one = person(12, 20)
    np.save(tmp_path / "samples.npy", one.samples)
    stored = replace(one, samples=StoredMatrix(tmp_path / "samples.npy", (12, 20)))
    first = factor_of(stored, None, "cpu")
    assert factor_of(stored, None, "cpu") is first
    assert factor_of(stored, np.arange(10), "cpu") is not first
    torch.testing.assert_close(first.eigenvalues, factor_of(one, None, "cpu").eigenvalues)


def test_one_sample_per_run_is_explained():
    with pytest.raises(DataError, match="varies within a run"):
        standardised(person(4, 5, runs=4))


def test_subspace_iteration_finds_the_leading_vectors():
    matrix = torch.randn(90, 70, generator=torch.Generator().manual_seed(0)) * 0.9 ** torch.arange(70)
    exact, iterated = (
        leading_vectors(matrix, 5, Constants(exact_rank=rank, sketch_rank=20)) for rank in (99, 9)
    )
    torch.testing.assert_close((exact * iterated).sum(0).abs(), torch.ones(5), atol=1e-3, rtol=0)

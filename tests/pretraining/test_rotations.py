import pytest
import torch
from scipy.stats import ks_2samp, ortho_group
from torch.testing import assert_close

from ocl_cli.pretraining.generators.rotations import base_matrix, rotate, rotated_groups, row_factor
from ocl_cli.pretraining.generators.views import Draw


@pytest.mark.parametrize(("rows", "voxels"), [(10, 30), (30, 10), (12, 12), (10, 200_000)])
def test_a_view_keeps_all_inner_products(rows, voxels):
    """A 200,000 x 200,000 rotation would take 160 GB."""
    draw = Draw((0,), "cpu")
    matrix, _ = base_matrix(draw, rows, voxels, 5)
    view = rotate(draw, row_factor(matrix), voxels)
    assert_close(view @ view.T / voxels, matrix @ matrix.T / voxels, atol=1e-4, rtol=1e-4)
    assert (view - matrix).std() > 1


def test_views_are_distributed_as_under_explicit_rotations():
    draw = Draw((0,), "cpu")
    matrix, _ = base_matrix(draw, 4, 6, 2)
    ours = torch.stack([rotate(draw, row_factor(matrix), 6) for _ in range(1000)]).numpy()
    explicit = matrix.numpy() @ ortho_group.rvs(6, size=1000, random_state=0)
    for row, column in ((0, 0), (3, 5)):
        assert ks_2samp(ours[:, row, column], explicit[:, row, column]).pvalue > 0.01


def test_views_are_standardised_and_labelled_by_group():
    views = rotated_groups((0,), range(6), 3, (40, 100), [5], "cpu")
    assert torch.equal(rotated_groups((0,), range(2, 4), 3, (40, 100), [5], "cpu").values, views.values[2:4])
    assert_close(views.values.std(1), torch.ones(6, 100))
    assert not torch.equal(views.labels[0], views.labels[1])
    for values, labels in zip(views.values, views.labels, strict=True):
        assert labels.bincount().tolist() == [8] * 5
        assert torch.equal(labels[(values @ values.T).fill_diagonal_(0).argmax(1)], labels)

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from ocl_cli.method.encoder.layers.qr import orthogonalise


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 8), st.integers(0, 20), st.sampled_from([1e-4, 1.0, 1e4]))
def test_it_is_the_start_of_the_full_factorisation(seed, columns, more, scale):
    rows = scale * torch.randn(30, columns + more, generator=torch.Generator().manual_seed(seed))
    q, r = orthogonalise(rows, torch.ones(30, dtype=torch.bool), columns)
    full_q, full_r = torch.linalg.qr(rows.double())
    signs = full_r.diagonal()[:columns].sign()
    assert_close(q, (full_q[:, :columns] * signs).float())
    assert_close(r / scale, (full_r[:columns] * signs[:, None] / scale).float(), atol=1e-5, rtol=1e-5)


def test_it_survives_rank_loss():
    rows = torch.randn(20, 3, generator=torch.Generator().manual_seed(0))
    for lacking in (torch.cat([rows, rows[:, :1], 0 * rows[:, :1]], dim=1), torch.zeros(20, 5)):
        lacking.requires_grad_()
        q, r = orthogonalise(lacking, torch.ones(20, dtype=torch.bool), 5)
        assert_close(q @ r, lacking, atol=1e-4, rtol=0)
        assert q[:, 3:].abs().max() < 1e-4
        assert torch.autograd.grad(q.sum(), lacking)[0].isfinite().all()

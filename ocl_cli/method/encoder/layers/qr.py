"""The first part of an OCL layer: a thin QR factorisation."""

import torch
from torch import Tensor


def orthogonalise(rows: Tensor, usable: Tensor, columns: int, ridge: float = 1e-13) -> tuple[Tensor, Tensor]:
    """The first `columns` columns of Q (B, T, columns), and as many rows of R (B, columns, V).

    They depend on the first `columns` columns of `rows` (B, T, V) alone, so only those are factored, by
    Cholesky QR in double precision. R's diagonal is then never negative. `ridge`, a share of their total
    sum of squares, keeps values and gradients finite when rank is lost: Q is zero in a lost direction.
    Unusable rows do not enter the factorisation; they are expressed in the basis of the others.
    """
    mask = usable.unsqueeze(-1)
    leading = rows[..., :columns].double()
    gram = (leading * mask).mT @ leading
    shift = ridge * gram.diagonal(dim1=-2, dim2=-1).sum(-1) + 1e-30
    identity = torch.eye(columns, dtype=gram.dtype, device=gram.device)
    lower = torch.linalg.cholesky_ex(gram + shift[..., None, None] * identity).L
    q = torch.linalg.solve_triangular(lower.mT, leading, upper=True, left=False).to(rows.dtype)
    with torch.autocast(rows.device.type, enabled=False):
        return q, (q * mask).mT @ rows

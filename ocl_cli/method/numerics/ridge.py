"""Ridge regression: the solver, and a fit that can leave out each run without being repeated."""

import torch
from torch import Tensor

from ocl_cli.method.numerics.pca import PrincipalComponents


def solve_ridge(gram: Tensor, right: Tensor, penalty: Tensor | float) -> Tensor:
    """(gram + penalty I)^-1 right, where that sum is positive definite. Leading axes are a batch."""
    shifted = gram + penalty * torch.eye(gram.shape[-1], device=gram.device)
    return torch.cholesky_solve(right, torch.linalg.cholesky(shifted))


class Ridge:
    """From X = U S V' to targets Y (T, k), with the hat matrix H. Each class's fit has unit spread."""

    def __init__(
        self, pca: PrincipalComponents, targets: Tensor, penalty: float, least_spread: float
    ) -> None:
        """`penalty` is relative to the mean eigenvalue, and `least_spread` to the mean spread."""
        penalty *= pca.mean_eigenvalue
        self.pca, self.shrinkage = pca, pca.eigenvalues / (pca.eigenvalues + penalty)
        loadings = self.shrinkage[:, None] * (pca.basis.T @ targets)
        spread = (loadings.square().sum(0) / len(targets)).sqrt()
        spread = spread.clamp_min(least_spread * spread.mean() + 1e-12)
        self.loadings, self.targets = loadings / spread, targets / spread

    def filters(self) -> Tensor:
        """(V, k) the weights on the standardised voxels."""
        return self.pca.data.rmatmat(self.pca.basis @ (self.loadings / self.pca.eigenvalues[:, None]))

    def without_runs(self) -> Tensor:
        """(T, k) each run's values from a fit without it: (I - H_rr)^-1 (H Y - H_rr Y_r)."""
        values = self.pca.basis @ self.loadings
        for run in self.pca.data.membership.T.bool():
            hat = self.pca.basis[run] * self.shrinkage @ self.pca.basis[run].T
            values[run] = solve_ridge(-hat, values[run] - hat @ self.targets[run], 1.0)
        return values

    def without_samples(self) -> Tensor:
        """(T, k) the same for single samples."""
        hat = (self.pca.basis.square() @ self.shrinkage)[:, None]
        return (self.pca.basis @ self.loadings - hat * self.targets) / (1 - hat)

"""The `srm` baseline."""

from collections.abc import Sequence

import numpy as np

from ocl_cli.evaluation.baselines.templates import (
    NEGLIGIBLE,
    TemplateAlignment,
    compact,
    orthogonal_map,
    principal_components,
)
from ocl_cli.evaluation.methods import Changes
from ocl_cli.method.outline import Outline
from ocl_cli.participant import BACKGROUND, Array
from ocl_cli.settings.evaluation import TrialSettings

_ITERATIONS = 10


class SharedResponse(TemplateAlignment):
    """The shared response model."""

    description = "the shared response model, then a linear SVM"
    citation = "Chen et al., 2015"

    @staticmethod
    def fit_grid(given: TrialSettings, people: Sequence[Outline]) -> list[Changes]:
        has_film = all(one.has_shared for one in people)
        return [{"srm_features": 10}, {"srm_features": 60}] if has_film else []

    @property
    def features(self) -> int:
        """Without a stimulus, as many as the class means span: one fewer where they alone are centred."""
        if len(self._moments):
            return self.settings.srm_features
        return max(len(self._classes) - (BACKGROUND not in self._shares), 1)

    def fit_template(self, matrices: list[Array]) -> Array:
        return srm_template(matrices, self.features)

    def fit_map(self, rows: Array, template: Array) -> Array:
        return orthogonal_map(rows, template)


def srm_template(matrices: Sequence[Array], features: int) -> Array:
    """Fit the probabilistic shared response model (Chen et al., 2015) by expectation-maximisation.

    Row t of participant i is x_it = W_i s_t + e_it, with W_i'W_i = I, s_t ~ N(0, Sigma) and
    e_it ~ N(0, rho_i^2 I).

    Parameters
    ----------
    matrices : sequence of arrays of shape (S, V_i)
        Each participant's responses to the same S moments or classes.
    features : int
        The length of s_t; fewer if the matrices have a lower rank.

    Returns
    -------
    array of shape (S, features)
        The posterior mean of the shared response.
    """
    widths = np.array([matrix.shape[1] for matrix in matrices])
    compacts = [compact(matrix) for matrix in matrices]
    power = np.array([np.sum(rows**2) for rows in compacts])
    shared = principal_components(compacts, features)
    count, features = shared.shape
    prior, noise = np.eye(features), np.ones(len(compacts))
    aligned = [rows @ orthogonal_map(rows, shared) for rows in compacts]
    for _ in range(_ITERATIONS):
        posterior = np.linalg.inv(np.linalg.inv(prior) + np.sum(1 / noise) * np.eye(features))
        shared = np.tensordot(1 / noise, aligned, axes=1) @ posterior
        prior = posterior + shared.T @ shared / count
        aligned = [rows @ orthogonal_map(rows, shared) for rows in compacts]
        explained = np.array([np.sum(rows * shared) for rows in aligned])
        noise = np.maximum((power - 2 * explained + count * np.trace(prior)) / (count * widths), NEGLIGIBLE)
    return shared

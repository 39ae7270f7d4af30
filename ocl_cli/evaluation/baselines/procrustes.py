"""The `procrustes` baseline."""

from collections.abc import Sequence

import numpy as np

from ocl_cli.evaluation.baselines.templates import (
    NEGLIGIBLE,
    TemplateAlignment,
    compact,
    orthogonal_map,
    principal_components,
)
from ocl_cli.participant import Array

_ITERATIONS = 2


class Procrustes(TemplateAlignment):
    """Hyperalignment: a scaled rotation of each participant onto the group's mean."""

    description = "Procrustes hyperalignment, then a linear SVM"
    citation = "Haxby et al., 2011"

    def fit_template(self, matrices: list[Array]) -> Array:
        return procrustes_template(matrices, common_space=self._voxels is not None)

    def fit_map(self, rows: Array, template: Array) -> Array:
        return _scaled_map(rows, template)


def procrustes_template(matrices: Sequence[Array], common_space: bool) -> Array:
    """Generalised Procrustes analysis, as in hyperalignment (Haxby et al., 2011).

    It lowers sum_i ||c_i X_i W_i - M||^2, with W_i'W_i = I, by fitting in turn each participant's scale c_i
    and rotation W_i, and the template M as the mean of the aligned matrices.

    Parameters
    ----------
    matrices : sequence of arrays of shape (S, V_i)
        Each participant's responses X_i to the same S moments or classes.
    common_space : bool
        Whether columns correspond. M then starts from the matrices' mean, and else from their joint PCA.

    Returns
    -------
    array of shape (S, d)
        M, with d at most the smallest of S and the V_i.
    """
    compacts = [compact(matrix) for matrix in matrices]
    if common_space:
        template = compact(np.mean(matrices, axis=0))
    else:
        template = principal_components(compacts, min(rows.shape[1] for rows in compacts))
    for _ in range(_ITERATIONS):
        template = np.mean([rows @ _scaled_map(rows, template) for rows in compacts], axis=0)
    return template


def _scaled_map(rows: Array, template: Array) -> Array:
    """`orthogonal_map` times the factor that fits the template best."""
    rotation = orthogonal_map(rows, template)
    return rotation * np.sum((rows @ rotation) * template) / (np.sum(rows**2) + NEGLIGIBLE)

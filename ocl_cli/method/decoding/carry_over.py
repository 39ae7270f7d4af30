"""How much of the class patterns a second task still shows, judged without its labels."""

import numpy as np
from scipy.special import softmax

from ocl_cli.method.constants import Constants
from ocl_cli.participant import Array


def carry_over(fitted: Array, labels: Array, tested: Array, noise: float, constants: Constants) -> float:
    """The factor by which the second task's log-odds become calibrated.

    Let the classes explain a share f of the first task's evidence. Where patterns carry over at a strength
    c, the evidence has v = 1 - f + f c^2 times the variance, and c^3 / v^1.5 times the skewness: one class
    stands out in each sample, which noise does not imitate. The result is the posterior mean of c under a
    flat prior, so it is about a half where neither sign says anything.

    Parameters
    ----------
    fitted : (N, k) the first task's evidence, each run's from a map that was fitted without it.
    labels : (N, k) its known or inferred soft labels.
    tested : (M, k) the second task's evidence.
    noise : the voxels' SD in the second task, relative to the first.
    """
    fitted, tested = fitted - fitted.mean(0), (tested - tested.mean(0)) / max(noise, 1e-9)
    if not (fitted.any() and tested.any()):
        return 0.0
    sizes = labels.sum(0) + 1e-6
    share = min((np.square(labels.T @ fitted).sum(1) / sizes).sum() / np.square(fitted).sum(), 0.99)
    strengths = np.linspace(0, constants.most_carry_over, 25)
    variances = 1 - share + share * strengths**2
    skews = max(_skewness(fitted), 0) * strengths**3 / variances**1.5
    misfit = (np.log(tested.var() / fitted.var() / variances) / constants.variance_error) ** 2
    misfit += (_skewness(tested) - skews) ** 2 / (6 / tested.size + constants.skewness_error**2)
    return float(softmax(-misfit / 2) @ strengths) / max(noise, 1.0)


def _skewness(values: Array) -> float:
    return float(np.mean(values**3) / np.mean(values**2) ** 1.5)

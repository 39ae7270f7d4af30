"""A participant's alignment as one linear map, for samples from which nothing may be inferred.

The search and the adaptation both rest on a participant's own class patterns, which they find anew for each
run. Here those patterns are fitted once, on the labels that the fitted samples were given or came to have.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ocl_cli.method.alignment.anchor.kernel import run_count
from ocl_cli.method.alignment.anchor.posterior import Posterior
from ocl_cli.method.alignment.base import Alignment, Naming
from ocl_cli.method.alignment.evidence import Calibration
from ocl_cli.method.alignment.readout import Readout
from ocl_cli.method.encoder import Series
from ocl_cli.method.numerics.pca import decompose
from ocl_cli.method.numerics.ridge import Ridge
from ocl_cli.method.numerics.weighting import fit_weights


def frozen(posterior: Posterior, alignment: Alignment) -> Alignment:
    """The group's evidence plus the participant's own patterns, in the mixture that predicts their labels.

    The mixture is fitted on runs that the own patterns leave out. With a single run that cannot be done:
    its known labels then count as much as the group, and without any the group decides alone.

    Parameters
    ----------
    posterior : of the fitted samples.
    alignment : theirs, with the series as the encoder has adapted it.
    """
    features, group, known = posterior.features, posterior.group, posterior.known
    usable, has_runs = alignment.series.usable, run_count(features.participant) > 1
    weights = {name: group.evidence[name].prior_weight for name in posterior.readouts}
    terms = [posterior.readouts[name].weighted(weight) for name, weight in weights.items()]
    evidence = features.blurred(torch.stack([term.values for term in terms]).sum(0))[usable]
    if has_runs:
        inferred = features.blurred(alignment.series.values).softmax(1) * usable[:, None]
        labels = torch.where(known.any(1, keepdim=True), known, inferred)
        own = _own_patterns(posterior, labels, has_runs)
        scores, prior = (
            [evidence, features.blurred(own.values)[usable]],
            features.setup.constants.weight_prior,
        )
        weight, own_weight = fit_weights(scores, labels[usable], prior, group.proportions.log())
        # Where neither predicts anything, the own patterns still rank the classes.
        own_weight = max(own_weight, features.setup.constants.least_own_weight * (not weight))
        terms = [*(term.weighted(weight) for term in terms), own.weighted(own_weight)]
    elif known.any():
        own = _own_patterns(posterior, known, has_runs)
        spread = float((evidence - evidence.mean(0)).std()) or 1.0
        if not group.naming & set(weights):  # The mean response alone is no match for known labels.
            terms, spread = [], 1.0
        terms.append(own.weighted(spread / max(float(features.blurred(own.values)[usable].std()), 1e-9)))
    series = Series.of(features.participant, posterior.log_odds(terms))
    return replace(alignment, series=series, naming=_naming(posterior, alignment.naming), terms=terms)


def _own_patterns(posterior: Posterior, labels: Tensor, has_runs: bool) -> Readout:
    """A ridge from the samples to their soft labels (T, k), mixed as the group's geometry says.

    Its values are those of a ridge that leaves out each run, or each sample where there is one run. Its
    filters come from all samples and, with several runs, favour the voxels whose class means differ.
    """
    group, setup = posterior.group, posterior.features.setup
    pca, constants = setup.pca(posterior.features.participant), setup.constants
    means = labels / labels.sum(0).clamp_min(1)
    targets = means @ group.geometry.expected(len(setup.states.classes), group.proportions, constants)
    data = pca.data
    targets = (targets - data.membership @ (data.averaging @ targets)) * (data.row_scale > 0)[:, None]
    ridge = Ridge(pca, targets, constants.kernel_ridge, constants.least_spread)
    filters, values = ridge.filters(), ridge.without_runs() if has_runs else ridge.without_samples()
    if has_runs and (between := data.rmatmat(means).square().sum(1)).any():
        emphasis = 1 + between / between[data.voxel_scale > 0].mean()
        stressed = decompose(replace(data, voxel_scale=data.voxel_scale * emphasis), constants)
        filters = (
            emphasis[:, None]
            * Ridge(stressed, targets, constants.kernel_ridge, constants.least_spread).filters()
        )
    return Readout(pca, voxel_weights=filters, voxel_values=values)


def _naming(posterior: Posterior, naming: Naming) -> Naming:
    """A label for every class names them all, also where the fitted samples are a single run."""
    if Calibration.name not in posterior.readouts or Calibration.name in naming.evidence:
        return naming
    return Naming(np.eye(len(naming.chances)), (Calibration.name, *naming.evidence))

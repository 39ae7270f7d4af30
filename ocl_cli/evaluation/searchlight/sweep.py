"""The unit of a searchlight's work: one clump of spheres, decoded and scored on one version of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ocl_cli.evaluation.cohort import Cohort, Scorable, seed_for
from ocl_cli.evaluation.cross_validation.folds import Fold
from ocl_cli.evaluation.searchlight.decoder import SphereDecoder
from ocl_cli.evaluation.significance import EXCHANGES
from ocl_cli.method.devices import as_floats
from ocl_cli.participant import UNKNOWN, Array
from ocl_cli.settings.method import MethodSettings

PROGRESSIVE = "progressive"
"""The scheme of folds whose predictions are also scored under exchanged class names."""


def states_of(cohort: Cohort) -> Array:
    """The sorted classes, and the background if there is any."""
    return np.array(sorted({label for one in cohort.values() for label in one.labels} - {UNKNOWN}), object)


def sweep(
    cohort: Cohort,
    members: Sequence[Array],
    schemes: Mapping[str, Sequence[Fold]],
    settings: MethodSettings,
    device: str,
) -> dict[str, Array]:
    """Score S spheres under each named scheme of folds.

    Returns
    -------
    For each scheme, with its P tested participants in the order of its folds:
    `SCHEME_balanced` (P, S), the balanced accuracies; `SCHEME_accuracy` (P,), the plain ones summed over
    spheres; and `SCHEME_votes`, how many spheres chose each state, for everybody's scored samples in turn.
    For the progressive scheme also `largest`: the best sphere's mean score under each exchange of names.
    """
    states, folds = states_of(cohort), [(name, fold) for name in schemes for fold in schemes[name]]
    tallies = {
        (scheme, name): _Tally(cohort[name], states, len(members), device)
        for scheme, fold in folds
        for name in fold.test
    }
    exchanges = {
        name: _Exchanges.of(cohort[name], states, settings.random_seed, device)
        for scheme, name in tallies
        if scheme == PROGRESSIVE
    }
    decoder = SphereDecoder(cohort, members, states, settings, device)
    null = torch.zeros(EXCHANGES, len(members) * bool(exchanges), device=device)
    for batch, predictions in decoder.predict([fold for _, fold in folds]):
        for index, name, predicted in predictions:
            tally = tallies[folds[index][0], name]
            tally.add(batch, predicted)
            if folds[index][0] == PROGRESSIVE:
                null[:, batch] += exchanges[name].scores(predicted, tally.weights)
    found = {"largest": null.amax(1) / len(exchanges)} if exchanges else {}
    for scheme in dict.fromkeys(scheme for scheme, _ in tallies):
        own = [tally for key, tally in tallies.items() if key[0] == scheme]
        found[f"{scheme}_balanced"] = torch.stack([tally.balanced for tally in own])
        found[f"{scheme}_accuracy"] = torch.stack([tally.accuracy for tally in own])
        found[f"{scheme}_votes"] = torch.cat([tally.votes for tally in own])
    return {name: values.cpu().numpy() for name, values in found.items()}


class _Tally:
    """One held-out participant's scores. Their labels are compared here, after the predictions are made."""

    def __init__(self, one: Scorable, states: Array, spheres: int, device: str) -> None:
        names, truth, sizes = np.unique(one.truth, return_inverse=True, return_counts=True)
        self.truth = torch.as_tensor(states.astype(str).searchsorted(names)[truth], device=device)
        self.weights = as_floats(1 / (sizes[truth] * len(names)), device)
        self.balanced, self.accuracy = self.weights.new_zeros(spheres), self.weights.new_zeros(())
        self.votes = self.truth.new_zeros(len(truth), len(states))

    def add(self, batch: slice, predicted: Tensor) -> None:
        right = (predicted == self.truth).float()
        self.balanced[batch] = right @ self.weights
        self.accuracy += right.mean(1).sum()
        self.votes.scatter_add_(1, predicted.T, torch.ones_like(predicted.T))


@dataclass(frozen=True)
class _Exchanges:
    """One participant's exchanges of their k class names. Every sphere meets the same ones."""

    states: int
    cells: Tensor
    """(n,) where each sample's row begins in a flat table of k true classes by predicted states."""
    renamed: Tensor
    """(EXCHANGES, k) the state whose name each true class takes."""

    @classmethod
    def of(cls, one: Scorable, states: Array, seed: int, device: str) -> "_Exchanges":
        names, truth = np.unique(one.truth, return_inverse=True)
        generator = np.random.default_rng(seed_for(seed, "exchanges", one.name))
        own = states.astype(str).searchsorted(names).astype(np.uint8)
        renamed = generator.permuted(np.tile(own, (EXCHANGES, 1)), axis=1)
        return cls(
            len(states), *(torch.as_tensor(part, device=device) for part in (truth * len(states), renamed))
        )

    def scores(self, predicted: Tensor, weights: Tensor) -> Tensor:
        """(EXCHANGES, B) the balanced accuracies of predictions (B, n) under each exchange."""
        starts = self.states * torch.arange(self.renamed.shape[1], device=predicted.device)
        table = weights.new_zeros(len(starts) * self.states, len(predicted))
        table.scatter_add_(0, (predicted + self.cells).T, weights[:, None].expand(-1, len(predicted)))
        return torch.nn.functional.embedding_bag(starts + self.renamed, table, mode="sum")

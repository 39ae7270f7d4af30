"""Whether the layers across runs, from random starts, can take the place of the search by geometry.

    python -m benchmarks.random_starts

Nothing but geometry names the classes here. The layers run from many random evidences, and the result whose
classes best fit the group's geometry counts. "Best start" is chosen with the true labels: it is a bound.
"""

import logging
from dataclasses import replace

import numpy as np
import torch

from benchmarks.studies import folds, held_out
from ocl_cli.method import Model
from ocl_cli.method.alignment.anchor.features import Features
from ocl_cli.method.alignment.anchor.posterior import Posterior
from ocl_cli.method.encoder.adaptation import Gates, run_layers, value_matrix
from ocl_cli.method.encoder.runs import Runs, attention_between_states
from ocl_cli.participant import Labelled

STARTS, LAYERS = 100, 30
GATES = ((0.5, 0.0, 1.0, 0.5), (0.0, 0.0, 1.5, 0.0), (0.0, 0.0, 1.0, 1.0))
"""The gates a and b that are tried. The pretrained ones expect evidence that means something."""


def from_random_starts(model: Model, one: Labelled, weights: tuple[float, ...]) -> tuple[float, float]:
    """The accuracy of the start that fits best, and of the best start."""
    anchor, setup = model.aligner, model.setup
    truth = setup.states.one_hot(one, "cpu")
    posterior = Posterior.of(anchor, Features(one.participant, anchor, setup), torch.zeros_like(truth))
    geometry = anchor.head_geometry.expected(len(model.classes), anchor.proportions, setup.constants)
    series = replace(posterior.handed_over({}, geometry), labels=truth.argmax(1))
    runs, each = Runs.of([series] * STARTS)[0], torch.ones(LAYERS, STARTS)
    noise = 0.3 * torch.randn(runs.evidence.shape, generator=torch.Generator().manual_seed(0))
    gates = Gates(each[..., None] * torch.tensor(weights), None, each, each / 2, passes=3)
    labels = run_layers(replace(runs, evidence=noise), gates, value_matrix(runs.geometry)).softmax(-1)
    found = attention_between_states(runs.keys, runs.spectra, labels * runs.usable[..., None])[0]
    right = ((labels.argmax(-1) == runs.labels) & runs.usable).sum((1, 2)) / len(truth)
    return float(right[(found * geometry).sum((1, 2, 3)).argmax()]), float(right.max())


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for name in ("fingers", "hands"):
        print(f"{name}: the search {np.mean([held_out(*pair).accuracy for pair in folds(name)]):.3f}")
        for weights in GATES:
            chosen, best = np.mean([from_random_starts(*pair, weights) for pair in folds(name)], axis=0)
            print(f"    the layers with gates {weights}: {chosen:.3f}; best start {best:.3f}")

"""Fine-tuning the layers that attend across runs, on the cross-fitted training participants.

They are split into two halves, which each train offsets to the pretrained gates. One batch takes each
step for all. Each half's offsets are validated on the other half, and their mean is kept only if they gain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ocl_cli.method.constants import Constants
from ocl_cli.method.encoder.adaptation import GATES, MODES, Adaptation, Tuning, batch_size, signed
from ocl_cli.method.encoder.runs import Runs
from ocl_cli.method.encoder.series import Series
from ocl_cli.method.encoder.training.learner import Learner
from ocl_cli.method.encoder.training.loss import CONTRAST_WEIGHT, contrast_of_log_odds, tempered_cross_entropy
from ocl_cli.method.numerics.weighting import fit_weights
from ocl_cli.settings.network import NetworkSettings

_CLOSED = -3.0
"""The logarithm of a common scale that leaves the evidence nearly alone."""

History = list[dict[str, float | None]]


class Tuned(NamedTuple):
    """A tuning for each mode that the participants have, and the first mode's losses on the way."""

    tunings: dict[str, Tuning]
    history: History


def fine_tune(
    layers: Adaptation, people: Sequence[Series], settings: NetworkSettings, constants: Constants
) -> Tuned:
    """Tune each mode by itself, on labelled series with `own` samples. A participant may come in both."""
    modes = {mode: [one for one in people if one.mode == mode] for mode in MODES}
    tuned = {mode: _tune(layers, own, settings, constants) for mode, own in modes.items() if own}
    histories = [history for _, history in tuned.values()]
    return Tuned({mode: tuning for mode, (tuning, _) in tuned.items()}, histories[0] if histories else [])


@torch.no_grad()
def _tune(
    layers: Adaptation, people: Sequence[Series], settings: NetworkSettings, constants: Constants
) -> tuple[Tuning, History]:
    steps = constants.tuning_steps if settings.iterations is None else settings.iterations
    if not steps:
        return Tuning(), []
    people = people[: max(batch_size(people) // 4, 4)]  # Gradients take several times the memory and time.
    runs = Runs.of(people)[0]
    batch, labels = signed(runs), runs.labels.flatten(1)
    places = torch.arange(len(people), device=labels.device)
    # The samples of the next participant in the same half are further positives.
    half, partner = places % 2, torch.where(places + 2 < len(people), places + 2, places % 2)
    # The common scale has the farthest to go.
    pace = layers.gates.new_tensor([1.0] * (GATES - 1) + [constants.scale_pace])

    def log_odds(offsets: nn.ParameterList, halves: Tensor) -> Tensor:
        return layers(batch, (offsets[0] * pace)[halves]).flatten(1, 2)

    def losses_of(scores: Tensor) -> Tensor:
        return tempered_cross_entropy(scores, labels, torch.zeros_like(half), constants.tuning_floor)

    learner = Learner(nn.ParameterList([layers.gates.new_zeros(2, *layers.gates.shape)]), momentum=0.7)
    # With a single run the layers add nothing, and a single participant could not be validated.
    steps *= runs.usable.shape[1] > 1 and len(people) > 1
    with torch.set_grad_enabled(steps > 0):
        own = log_odds(learner.online, half)
    start = steady = own.detach()
    start_losses = losses_of(start)
    history: History = [
        {"iteration": 0, "training_loss": None, "validation_loss": float(start_losses.mean())}
    ]
    for step in range(steps):
        if step and step % constants.steps_per_target == 0:
            steady = log_odds(learner.target, half)
        with torch.enable_grad():
            own = log_odds(learner.online, half) if step else own
            contrast = contrast_of_log_odds(own, steady, labels, partner, settings)
            loss = CONTRAST_WEIGHT * contrast + losses_of(own).mean()
            loss.backward(inputs=learner.weights)
        learner.step((settings.learning_rate or constants.tuning_rate) * (1 - step / steps))
        learner.follow(settings.target_rate or constants.target_rate)
        history.append({"iteration": step + 1, "training_loss": loss.item(), "validation_loss": None})
    held_out = log_odds(learner.target, 1 - half) if steps else start
    losses = losses_of(held_out)
    history[-1]["validation_loss"] = float(losses.mean()) if losses.isfinite().all() else None
    # A few steps cannot close the gates, and where own samples only add noise that is best.
    closed = layers.gates.new_tensor([0.0] * (GATES - 1) + [_CLOSED]).expand_as(layers.gates).contiguous()
    alone = layers(batch, closed).flatten(1, 2) if steps else start
    options = (learner.target[0].mean(0) * pace, held_out, losses), (closed, alone, losses_of(alone))
    offsets, scores, _ = min(
        (one for one in options if _is_gain(start_losses - one[2])),
        key=lambda one: float(one[2].mean()),
        default=(None, start, None),
    )
    gain = fit_weights([scores[labels >= 0]], labels[labels >= 0], constants.weight_prior)[0]
    return Tuning(offsets, max(gain, constants.least_sharpness)), history


def _is_gain(gains: Tensor) -> bool:
    """Whether the participants' mean exceeds its standard error."""
    return len(gains) > 1 and bool(gains.mean() > gains.std() / len(gains) ** 0.5)

"""Fitting an encoder to labelled participants: the loop, with early stopping, that all presets share."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ocl_cli.method.devices import enough_memory
from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.series import NO_LABEL, Series
from ocl_cli.method.encoder.training.learner import Learner
from ocl_cli.method.encoder.training.recipes import AnchoredRecipe, PaperRecipe, Recipe
from ocl_cli.progress import Progress, silent
from ocl_cli.settings import remedies
from ocl_cli.settings.network import NetworkSettings

logger = logging.getLogger(__name__)

RECIPES: dict[str, type[Recipe]] = {"anchored": AnchoredRecipe, "paper": PaperRecipe}
"""For each encoder that has weights."""


@dataclass(frozen=True)
class Trained:
    """Both networks as they were at the best iteration, which is 0 where the start was kept."""

    online: Encoder
    target: Encoder
    history: list[dict[str, float | None]] = field(default_factory=list)
    best_iteration: int = 0
    notes: tuple[str, ...] = ()
    """Warnings for whoever reads the results."""


def train_encoder(
    encoder: Encoder, series: Sequence[Series], settings: NetworkSettings, progress: Progress = silent
) -> Trained:
    """Fit a copy of `encoder`, keeping one participant, or some runs of each of two, for validation."""
    labelled = [one for one in series if (one.classes != NO_LABEL).any()]
    if not encoder.reads_stored_order:
        labelled = [one[one.canonical_order()] for one in labelled]
    encoder = encoder.note_design(labelled)
    kind = RECIPES.get(encoder.architecture.kind, Recipe)
    start = Trained(encoder, encoder, notes=kind.notes(encoder, labelled))
    if not labelled or not encoder.later_weights() or not kind.is_wanted(labelled, settings):
        return start
    random = torch.Generator().manual_seed(settings.random_seed)
    with enough_memory("fitting the encoder"), torch.enable_grad():
        recipe = kind(Learner(encoder), *hold_out(labelled, random), settings, random)
        return _train(recipe, start, progress)


def hold_out(series: list[Series], random: torch.Generator) -> tuple[list[Series], list[Series]]:
    """Series for training and for validation, which share no label."""
    if len(series) > 2:
        held = int(torch.randint(len(series), (), generator=random))
        return series[:held] + series[held + 1 :], [series[held]]
    late = [_validation_rows(one, random) for one in series]
    training = [_without_labels(one, rows) for one, rows in zip(series, late, strict=True)]
    return training, [_without_labels(one, ~rows) for one, rows in zip(series, late, strict=True)]


def _validation_rows(series: Series, random: torch.Generator) -> Tensor:
    """The last quarter of the labelled runs. Of one run: its last quarter, or any if it has no order."""
    runs = series.runs[series.classes != NO_LABEL].unique()
    if len(runs) > 1:
        return series.runs >= runs[-max(1, len(runs) // 4)]
    ranks = (
        torch.randperm(len(series), generator=random) if series.times is None else torch.arange(len(series))
    )
    return (ranks >= 0.75 * len(series)).to(series.runs.device)


def _without_labels(series: Series, rows: Tensor) -> Series:
    return replace(series, labels=series.classes.masked_fill(rows, NO_LABEL))


def _train(recipe: Recipe, best: Trained, progress: Progress) -> Trained:
    learner, description = recipe.learner, "Fitting the encoder"
    lowest, _ = recipe.validate()
    history = [{"iteration": 0, "training_loss": None, "validation_loss": lowest}]
    hopeful, strongest, state, saved = 0, 0.0, learner.state(), {}
    for iteration in range(1, recipe.iterations + 1):
        progress(description, iteration - 1, recipe.iterations)
        losses = [_descend(learner, loss, recipe.learning_rate) for loss in recipe.losses()]
        learner.follow(recipe.target_rate)
        loss, evidence = recipe.validate()
        if not math.isfinite(loss):
            logger.warning("Fitting diverged at iteration %d. %s", iteration, remedies.SMALLER_STEPS)
            break
        history.append(
            {"iteration": iteration, "training_loss": sum(losses) / len(losses), "validation_loss": loss}
        )
        if loss < lowest and evidence > strongest:
            hopeful, strongest = iteration, evidence
        if loss < lowest and evidence >= 1:
            saved = {name: tensor.clone() for name, tensor in state.items()}
            lowest, best = loss, Trained(learner.online, learner.target, [], iteration, best.notes)
        if iteration - max(hopeful, best.best_iteration) >= recipe.patience:
            break
    for name, tensor in saved.items():
        state[name].copy_(tensor)
    progress(description, recipe.iterations, recipe.iterations)
    logger.debug("Kept iteration %d of %d.", best.best_iteration, len(history) - 1)
    return replace(best, history=history)


def _descend(learner: Learner[Encoder], loss_of_step: Callable[[], Tensor], learning_rate: float) -> float:
    """Take one step. Where memory does not suffice, trade time for it and try once more."""
    while True:
        try:
            loss = loss_of_step()
            loss.backward()
        except torch.OutOfMemoryError:
            if learner.online.saves_memory:
                raise
            logger.warning("The GPU is short of memory: recomputing activations instead of keeping them.")
            learner.online.saves_memory = True
            learner.online.zero_grad()
        else:
            learner.step(learning_rate)
            return loss.item()

"""The pretraining loop: steps, validation, early stopping and checkpoints."""

import copy
import logging
import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ocl_cli.errors import DataError, OclError
from ocl_cli.method.devices import enough_memory
from ocl_cli.method.encoder.graphs import Replayer
from ocl_cli.method.encoder.training.learner import Learner
from ocl_cli.pretraining.checkpoint import Checkpoint, write_checkpoint
from ocl_cli.pretraining.generators.evidence import COLUMNS
from ocl_cli.pretraining.generators.views import Views
from ocl_cli.pretraining.objective import adaptation_loss, pretraining_loss
from ocl_cli.pretraining.plan import TRAINING, VALIDATION, Plan
from ocl_cli.pretraining.processes import Processes, stop_requests
from ocl_cli.progress import Progress

logger = logging.getLogger(__name__)

GRADIENT_LIMIT = 1.0
"""Except in the published schedule, longer gradients are cut to this length."""
STUDY_LIMIT = 0.1
"""The same for one study of the layers across runs, so that a few unstable ones do not decide."""


class InterruptionError(OclError):
    """A signal stopped training, after its state was saved."""

    exit_code = 143


class Pretraining:
    """One run. `best` is the target network at its lowest validation loss so far."""

    def __init__(self, plan: Plan, processes: Processes) -> None:
        self.plan, self.processes = plan, processes
        self.start = plan.start(processes.device)
        with enough_memory("loading the encoder"):
            self.learner, self.best = Learner(self.start), copy.deepcopy(self.start)
        self.iteration = 0
        self.history: list[dict[str, Any]] = []
        self._losses: list[float] = []
        self._views_at_once = plan.batch_size
        on_gpu = self.start.device.type == "cuda"
        self._bfloat16 = plan.data.mixed_precision and on_gpu and torch.cuda.is_bf16_supported(False)
        # The published encoder and the LSTM wait for the GPU, which a graph cannot.
        replayable = on_gpu and not plan.network.published and plan.network.variant != "lstm"
        self._replayer = Replayer(capacity=len(COLUMNS)) if replayable else None

    @property
    def best_row(self) -> dict[str, Any]:
        """The row of `history` with the lowest validation loss."""
        return min(self.history, key=lambda row: row["validation_loss"])

    @property
    def finished(self) -> bool:
        """Whether the iterations or the patience are used up."""
        stale = len(self.history) - 1 - self.history.index(self.best_row)
        return self.iteration >= self.plan.iterations or stale >= self.plan.patience

    def resume(self, checkpoint: Checkpoint) -> None:
        """Continue from where this checkpoint was written."""
        tensors = self._tensors()
        if "train" not in checkpoint.plan:  # It is from before the layers across runs had weights.
            tensors = {name: tensor for name, tensor in tensors.items() if ".adaptation." not in name}
        if _shapes(tensors) != _shapes(checkpoint.tensors):
            raise DataError(
                "The checkpoint holds a network of another shape than --init now does.\n"
                "Restore that folder, or pretrain into a new one."
            )
        for name, tensor in tensors.items():
            tensor.copy_(checkpoint.tensors[name])
        self.iteration, self.history = checkpoint.iteration, list(checkpoint.history)
        self._losses = list(checkpoint.unreported_losses)

    def run(self, path: Path, progress: Progress) -> None:
        """Train until finished, keeping a checkpoint at `path`."""
        with stop_requests() as stop, enough_memory("pretraining"):
            if not self.history:
                self._validate()
                self._save(path)
            while not self.finished:
                stopping = self._step(stop.is_set())
                due = self.iteration % self.plan.data.validation_interval == 0 or self.finished
                if due:
                    self._validate()
                if due or stopping:
                    self._save(path)
                progress("Pretraining", self.iteration, self.plan.iterations)
                if stopping:
                    raise InterruptionError(
                        f"Stopped after iteration {self.iteration}, which is saved in {path}.\n"
                        "Run the same command again to continue."
                    )

    def _step(self, stop_requested: bool) -> bool:
        """Take one step on all processes' mean gradient. Returns whether any of them was asked to stop."""
        index = self.iteration * self.processes.count + self.processes.rank
        device, parts = self.processes.device, []
        if self.plan.trains_on_views:
            parts.append(self.gradient(self.plan.batch(TRAINING, index, device)))
        if self.plan.trains_across_runs:
            study = self.plan.study(TRAINING, index, device)
            parts.append(
                self._flat(adaptation_loss(self.learner.online, self.learner.target, study, self.plan))
            )
            parts[-1][:-1] *= STUDY_LIMIT / parts[-1][:-1].norm().clamp_min(STUDY_LIMIT)
        flat = reduce(torch.add, parts)
        flat = self.processes.mean(torch.cat([flat, flat.new_full((1,), stop_requested)]))
        gradient, weights = flat[:-2], self.learner.weights
        loss, stopping, length = torch.cat([flat[-2:], gradient.norm()[None]]).tolist()
        self._check_finite(loss + length)
        if not self.plan.network.reads_voxels:
            gradient *= GRADIENT_LIMIT / max(length, GRADIENT_LIMIT)
        for weight, part in zip(weights, gradient.split([one.numel() for one in weights]), strict=True):
            weight.grad = part.view_as(weight)
        self.iteration += 1
        self.learner.step(self.plan.learning_rate(self.iteration))
        self.learner.follow(self.plan.target_rate)
        self._losses.append(loss)
        return stopping > 0

    def gradient(self, views: Views) -> Tensor:
        """The online network's gradient as one vector, followed by its loss."""

        def compute(*fields: Any) -> Tensor:
            online, target = self.learner.online, self.learner.target
            return self._flat(pretraining_loss(online, target, Views(*fields), self.plan, self._bfloat16))

        return self._in_pieces(
            lambda piece: compute(*piece) if self._replayer is None else self._replayer(compute, *piece),
            views,
        )

    def _flat(self, loss: Tensor) -> Tensor:
        gradients = torch.autograd.grad(loss, self.learner.weights, materialize_grads=True)
        return torch.cat([*(gradient.flatten() for gradient in gradients), loss.detach()[None]])

    def _in_pieces(self, mean_of: Callable[[Views], Tensor], views: Views) -> Tensor:
        """A mean over the batch, taken in as many pieces as memory demands."""
        count = len(views.values)
        while True:
            size = self._views_at_once
            pieces = [views.take(slice(start, start + size)) for start in range(0, count, size)]
            try:
                return reduce(torch.add, (mean_of(piece) * (len(piece.values) / count) for piece in pieces))
            except torch.OutOfMemoryError:
                if not self._use_less_memory():
                    raise

    def _use_less_memory(self) -> bool:
        """Halve the pieces, and when they are as small as can be, recompute activations."""
        self._replayer = None
        # Anchored views are each other's positives.
        unit = 1 if self.plan.network.published else self.plan.data.views
        if self._views_at_once > unit:
            self._views_at_once = unit * math.ceil(self._views_at_once / unit / 2)
        elif not self.learner.online.saves_memory:
            self.learner.online.saves_memory = True
        else:
            return False
        logger.warning("The GPU is short of memory: taking %d views at a time.", self._views_at_once)
        return True

    @torch.no_grad()
    def _validate(self) -> None:
        """Score the target, in single precision, on the fixed validation batches."""
        target, processes, batches = self.learner.target, self.processes, self.plan.data.validation_batches
        loss_of = partial(pretraining_loss, target, target, plan=self.plan, bfloat16=False)
        total = torch.zeros((), device=target.device)
        for index in range(processes.rank, batches, processes.count):
            if self.plan.trains_on_views:
                total += self._in_pieces(loss_of, self.plan.batch(VALIDATION, index, processes.device))
            if self.plan.trains_across_runs:
                total += adaptation_loss(
                    target, target, self.plan.study(VALIDATION, index, processes.device), self.plan
                )
        loss = float(processes.mean(total)) * processes.count / batches
        self._check_finite(loss)
        training = sum(self._losses) / len(self._losses) if self._losses else None
        self.history.append({"iteration": self.iteration, "training_loss": training, "validation_loss": loss})
        self._losses = []
        logger.info("Iteration %d: validation loss %.4f.", self.iteration, loss)
        if self.best_row is self.history[-1]:
            self.best.load_state_dict(target.state_dict())

    def _check_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise DataError(
                f"Pretraining diverged at iteration {self.iteration + 1}.\n"
                "Start afresh with --overwrite and a lower --learning-rate."
            )

    def _save(self, path: Path) -> None:
        if self.processes.rank == 0:
            state = Checkpoint(
                self.plan.to_dict(), self.iteration, self.history, self._losses, self._tensors()
            )
            write_checkpoint(path, state)
        # Nobody leaves before the file is whole: torchrun would kill the writer.
        self.processes.wait()

    def _tensors(self) -> dict[str, Tensor]:
        return self.learner.state() | {
            f"best.{name}": weight for name, weight in self.best.state_dict().items()
        }


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}

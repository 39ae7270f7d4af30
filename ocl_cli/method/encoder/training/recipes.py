"""What one iteration of fitting does, and how it is judged, under each preset."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from ocl_cli.method.encoder.base import Encoder
from ocl_cli.method.encoder.series import NO_LABEL, Series
from ocl_cli.method.encoder.training.learner import Learner
from ocl_cli.method.encoder.training.loss import (
    CONTRAST_WEIGHT,
    Embedded,
    contrastive_loss,
    join,
    naming_loss,
)
from ocl_cli.settings.network import NetworkSettings

logger = logging.getLogger(__name__)

POSITION_WARNING = (
    "The training participants share an order of conditions, and the published method encodes "
    "absolute positions, so row numbers alone can give the labels away. Compare with the noise control of "
    "`ocl evaluate`."
)


class Recipe(ABC):
    """The steps and the validation of one fit."""

    iterations: int
    patience: int
    learning_rate: float
    target_rate: float

    def __init__(
        self,
        learner: Learner[Encoder],
        training: list[Series],
        validation: list[Series],
        settings: NetworkSettings,
        random: torch.Generator,
    ) -> None:
        self.learner, self.training, self.validation = learner, training, validation
        self.settings, self.random = settings, random
        self.prepare()

    @staticmethod
    def notes(encoder: Encoder, series: list[Series]) -> tuple[str, ...]:
        """Warnings for whoever reads the results."""
        return ()

    @staticmethod
    def is_wanted(series: list[Series], settings: NetworkSettings) -> bool:
        """Whether to train at all."""
        return settings.iterations != 0

    @abstractmethod
    def prepare(self) -> None:
        """Resolve the settings that were left open."""

    @abstractmethod
    def losses(self) -> Iterator[Callable[[], Tensor]]:
        """For each step of one iteration, a function that computes its loss."""

    @abstractmethod
    def validate(self) -> tuple[float, float]:
        """The validation loss, and the evidence of a gain over the start: above 0 some, from 1 enough."""


class PaperRecipe(Recipe):
    """As published: one step for each participant, on all of their rows in shuffled order.

    Rolled positions keep neighbours together, so there each step starts at another row instead. Volumes of
    one event are then no pair, or the network would learn their positions and nothing of their class.
    """

    def prepare(self) -> None:
        aligned = self.learner.online.architecture.aligned
        self.iterations = self.settings.iterations or (30 if aligned else 1000)
        self.patience = self.settings.patience or (5 if aligned else 20)
        self.learning_rate = self.settings.learning_rate or 1e-3
        self.target_rate = self.settings.chosen("target_rate") or 1 / self.iterations
        self.validation = [self._shuffled(series) for series in self.validation]

    def losses(self) -> Iterator[Callable[[], Tensor]]:
        for series in self.training:
            yield partial(self._loss, self._shuffled(series))

    @torch.no_grad()
    def validate(self) -> tuple[float, float]:
        return float(torch.stack([self._loss(series) for series in self.validation]).mean()), 1.0

    def _loss(self, series: Series) -> Tensor:
        online, events = self.learner.online, series.events
        if online.reads_stored_order or events is None:
            return contrastive_loss(_embedded(online, series), self.settings)
        events = events[series.classes != NO_LABEL].to(online.device)
        return contrastive_loss(_embedded(online, series), self.settings, events=events)

    def _shuffled(self, series: Series) -> Series:
        order = torch.randperm(len(series), generator=self.random)
        return (
            series[order] if self.learner.online.reads_stored_order else replace(series, seed=int(order[0]))
        )

    @staticmethod
    def notes(encoder: Encoder, series: list[Series]) -> tuple[str, ...]:
        has_positions = encoder.reads_stored_order and encoder.architecture.variant != "no-positions"
        if not has_positions or not share_an_order(series):
            return ()
        logger.warning(POSITION_WARNING)
        return (POSITION_WARNING,)


class AnchoredRecipe(Recipe):
    """Steps on excerpts of a few participants, so that the work is bounded however large the study is.

    Column c must hold the evidence for label c. The loss can fall merely because clusters tighten, so a gain
    counts only when more validation rows also peak in their own class's column, beyond sampling error.
    """

    PARTICIPANTS = 6
    EXCERPT_ROWS = 512
    VALIDATION_ROWS = 1536
    REFERENCE_ROWS = 96
    """Of each excerpt, for the target network. They are further positives and negatives for the others."""
    CONTRASTED_ROWS = 256

    @staticmethod
    def is_wanted(series: list[Series], settings: NetworkSettings) -> bool:
        """Only volumes are pooled in time."""
        return settings.iterations != 0 and series[0].times is not None

    def prepare(self) -> None:
        pretrained, columns = self.learner.online.pretrained, self.training[0].values.shape[1]
        # The last column is as a rule rest, and telling rest better is no gain in decoding.
        self.class_count = columns - 1 if columns > 2 else columns
        self.iterations = self.settings.iterations or (8 if pretrained else 16)
        self.patience = self.settings.patience or (2 if pretrained else 4)
        self.learning_rate = self.settings.learning_rate or (5e-4 if pretrained else 3e-3)
        # Volumes gain from almost any pooling over time, so an encoder that does none yet has less to prove.
        self.errors_needed = 2 if pretrained else 1
        self.target_rate = self.settings.target_rate or 0.5
        self.validation = [self._excerpt(series, self.VALIDATION_ROWS) for series in self.validation]
        self.probes = self._excerpts(1)
        self.right_at_start: Tensor | None = None

    def losses(self) -> Iterator[Callable[[], Tensor]]:
        excerpts = self._excerpts(self.PARTICIPANTS)
        references = self._references(excerpts)
        for index, excerpt in enumerate(excerpts):
            yield partial(self._loss, excerpt, self._sample(references[:index] + references[index + 1 :]))

    @torch.no_grad()
    def validate(self) -> tuple[float, float]:
        others = self._sample(self._references(self.probes))
        held = [_embedded(self.learner.target, series) for series in self.validation]
        loss = torch.stack([self._objective(one, others) for one in held]).mean()
        vectors, labels = join(held)
        right = (vectors[:, : self.class_count].argmax(1) == labels).float()
        if self.right_at_start is None:
            self.right_at_start = right
        return float(loss), _gain_in_errors(right - self.right_at_start, labels) / self.errors_needed

    def _loss(self, series: Series, others: Embedded | None) -> Tensor:
        return self._objective(_embedded(self.learner.online, series), others)

    def _objective(self, own: Embedded, others: Embedded | None) -> Tensor:
        naming = naming_loss(own.vectors[None], own.classes[None], own.classes.new_tensor([self.class_count]))
        return naming + CONTRAST_WEIGHT * contrastive_loss(self._thinned(own), self.settings, others)

    @torch.no_grad()
    def _references(self, excerpts: list[Series]) -> list[Embedded]:
        """The target network's embeddings of the middle of each excerpt."""
        target, rows = self.learner.target, self.REFERENCE_ROWS
        middles = [one[max(len(one) - rows, 0) // 2 :][:rows].to(target.device) for one in excerpts]
        pairs = zip(target.each(middles), (one.classes for one in middles), strict=True)
        return [Embedded(own[classes != NO_LABEL], classes[classes != NO_LABEL]) for own, classes in pairs]

    def _excerpts(self, count: int) -> list[Series]:
        chosen = torch.randperm(len(self.training), generator=self.random)[:count].tolist()
        return [self._excerpt(self.training[index], self.EXCERPT_ROWS) for index in chosen]

    def _excerpt(self, series: Series, rows: int) -> Series:
        """Consecutive volumes around a labelled one."""
        if len(series) <= rows:
            return series
        labelled = (series.classes != NO_LABEL).nonzero().flatten().tolist() or [0]
        middle = labelled[int(torch.randint(len(labelled), (), generator=self.random))]
        start = min(max(middle - rows // 2, 0), len(series) - rows)
        return series[start : start + rows]

    def _sample(self, parts: list[Embedded]) -> Embedded | None:
        return self._thinned(join(parts)) if parts else None

    def _thinned(self, rows: Embedded) -> Embedded:
        """An even selection, as unit vectors. The contrastive loss's cost grows with the square."""
        stride = max(1, math.ceil(len(rows.classes) / self.CONTRASTED_ROWS))
        return Embedded(rows.vectors[::stride], rows.classes[::stride]).unit()


def share_an_order(series: list[Series]) -> bool:
    """Whether participants have the same label in the same row clearly more often than by chance."""
    agreeing = expected = compared = 0.0
    for first, second in pairwise(one.classes for one in series):
        length = min(len(first), len(second))
        both = (first[:length] != NO_LABEL) & (second[:length] != NO_LABEL)
        ours, theirs = first[:length][both], second[:length][both]
        if len(ours):
            agreeing += float((ours == theirs).sum())
            expected += float(theirs.bincount(minlength=int(ours.max()) + 1)[ours].sum()) / len(ours)
            compared += len(ours)
    return agreeing - expected > max(0.1 * (compared - expected), 3 * math.sqrt(expected * 0.5))


def _embedded(encoder: Encoder, series: Series) -> Embedded:
    """The embeddings of the labelled rows. The others have served as context."""
    series = series.to(encoder.device)
    labelled = series.classes != NO_LABEL
    return Embedded(encoder(series[None])[0][labelled], series.classes[labelled])


def _gain_in_errors(changes: Tensor, classes: Tensor) -> float:
    """The sum of `changes` in standard errors. Consecutive rows of one class count as one observation."""
    episodes = classes.unique_consecutive(return_inverse=True)[1]
    totals = torch.zeros_like(changes).index_add(0, episodes, changes)
    return float(totals.sum() / (totals.square().sum() + 1).sqrt())

"""Decoders turn embeddings into classes and probabilities."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from scipy.special import softmax

from ocl_cli.method.context import Setup
from ocl_cli.method.numerics.svm import Classifier, fit_classifier, fit_on_evidence
from ocl_cli.method.numerics.weighting import fit_weights
from ocl_cli.method.storage.records import NOT_STORED
from ocl_cli.participant import Array


@dataclass(frozen=True)
class Decoder:
    """The published decoder: a nu-SVM on the whole embedding, whose votes are the class scores."""

    classifier: Classifier | None = None
    """None without classes, or if the embeddings collapsed."""
    sharpness: float = 0.0
    """The inverse temperature that turns class scores into probabilities."""
    training_set: tuple[Array, Array] | None = field(default=None, metadata=NOT_STORED, repr=False)
    """The SVM's rows and class numbers, while the decoder is fresh."""

    @classmethod
    def fit(cls, target: Array, online: Callable[[], Array], classes: Array, setup: Setup) -> Self:
        """Fit on the two networks' embeddings (N, d) of rows with these class numbers (N,)."""
        rows = target if setup.settings.chosen("svm_on") == "target" else online()
        return cls(training_set=(rows, classes)).refit(setup)._calibrated(target, classes, setup)

    def refit(self, setup: Setup) -> Self:
        """With an SVM for other settings."""
        assert self.training_set is not None, "A stored model has no training rows."
        return replace(self, classifier=fit_classifier(*self.training_set, setup.settings, setup.constants))

    def features(self, embedding: Array, setup: Setup) -> Array:
        """What the SVM reads: the encoder's columns, without the components that passed it by."""
        return embedding[:, : self.classifier.support_vectors.shape[1]] if self.classifier else embedding

    def class_scores(self, embedding: Array, setup: Setup) -> Array:
        """(T, k) proportional to log-probabilities."""
        if self.classifier is None:
            return np.zeros((len(embedding), len(setup.states.classes)))
        return self.classifier.scores(self.features(embedding, setup))

    def predict(self, embedding: Array, setup: Setup) -> Array:
        """(T,) the SVM's class numbers."""
        return self.class_scores(embedding, setup).argmax(1)

    def probabilities(self, embedding: Array, setup: Setup, gain: float = 1.0) -> Array:
        """(T, k) the chances of each class, were the classes rightly named."""
        return softmax(gain * self.sharpness * self.class_scores(embedding, setup), axis=1)

    def _calibrated(self, embedding: Array, classes: Array, setup: Setup) -> Self:
        scores = torch.as_tensor(self.class_scores(embedding, setup))
        sharpness = fit_weights([scores], torch.as_tensor(classes), setup.constants.weight_prior)[0]
        return replace(self, sharpness=sharpness)


@dataclass(frozen=True)
class EvidenceDecoder(Decoder):
    """For embeddings whose first columns are class scores: a nu-SVM on their softened probabilities."""

    @classmethod
    def fit(cls, target: Array, online: Callable[[], Array], classes: Array, setup: Setup) -> Self:
        decoder = cls()._calibrated(target, classes, setup)
        return replace(decoder, training_set=(decoder.features(target, setup), classes)).refit(setup)

    def refit(self, setup: Setup) -> Self:
        assert self.training_set is not None, "A stored model has no training rows."
        return replace(self, classifier=fit_on_evidence(*self.training_set, setup.settings, setup.constants))

    def features(self, embedding: Array, setup: Setup) -> Array:
        sharpness = max(self.sharpness, setup.constants.least_sharpness) / setup.constants.softening
        return softmax(sharpness * self.class_scores(embedding, setup), axis=1)

    def predict(self, embedding: Array, setup: Setup) -> Array:
        """Far from its support vectors an SVM's votes are arbitrary, so it only settles near ties."""
        if self.classifier is None:
            return super().predict(embedding, setup)
        chances = self.probabilities(embedding, setup)
        contends = chances >= setup.constants.contender_share * chances.max(1, keepdims=True)
        if (tied := contends.sum(1) > 1).any():
            votes = self.classifier.scores(self.features(embedding[tied], setup))
            chances[tied] = np.where(contends[tied], votes, -np.inf)
        return chances.argmax(1)

    def class_scores(self, embedding: Array, setup: Setup) -> Array:
        return embedding[:, : len(setup.states.classes)].astype(float)


def peaking_at(probabilities: Array, predicted: Array) -> Array:
    """Mix probabilities (T, k) with just enough of the `predicted` (T,) class to make it the likeliest.

    Near a boundary, the SVM and the class scores can disagree.
    """
    chosen = np.eye(probabilities.shape[1])[predicted]
    gap = ((probabilities - 2 * chosen).max(1) - (probabilities * chosen).sum(1))[:, None]
    share = np.where(gap > -1e-12, 1.01 * gap.clip(0) / (1 + gap.clip(0)) + 2e-9 / len(chosen.T), 0)
    return (1 - share) * probabilities + share * chosen

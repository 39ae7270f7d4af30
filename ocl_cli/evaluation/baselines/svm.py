"""The baselines that pool the training participants' samples in one linear SVM."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ocl_cli.evaluation.baselines import features
from ocl_cli.evaluation.baselines.proportions import (
    balanced_logits,
    labelled_rows,
    numbered,
    open_rows,
    state_shares,
    unit_spread,
)
from ocl_cli.evaluation.baselines.solvers import Svm, design_of, is_wide, votes
from ocl_cli.evaluation.methods import NUS, Answer, Changes, Method
from ocl_cli.method.voxels import columns_of
from ocl_cli.participant import BACKGROUND, Array, Labelled, Labels, Participant, is_class


class _TrainingSet:
    """Samples (N, d) with their labels and design, and the SVMs that have been fitted to them."""

    def __init__(self, samples: Array, labels: Labels, design: Array | None = None) -> None:
        self.samples, self.labels = samples, labels
        self.design = design_of(samples) if design is None else design
        self.states, self._numbers = numbered(labels)
        self._svms: dict[float, Svm] = {}

    def with_samples(self, samples: Array, labels: Labels) -> "_TrainingSet":
        """The set with a few more."""
        joined, design = np.vstack([self.samples, samples]), None
        if is_wide(*joined.shape):
            border = samples @ joined.T
            design = np.block([[self.design, border[:, : len(self.labels)].T], [border]])
        return _TrainingSet(joined, np.r_[self.labels, labels], design)

    def margins(self, samples: Array, nus: Sequence[float]) -> Iterator[Array]:
        """`Svm.margins` of new samples under each nu."""
        design = samples @ self.samples.T if is_wide(*self.samples.shape) else samples
        for nu in nus:
            if nu not in self._svms:
                self._svms[nu] = Svm(self.design, samples.shape[1], self._numbers, nu)
            yield self._svms[nu].margins(design)


class PooledSvm(Method):
    """A linear map for each participant, then one SVM. Calibration samples join its training set."""

    studies = (*Method.studies, "films")
    classifier_grid = NUS

    @abstractmethod
    def embed(self, participant: Participant, known: Labels | None = None) -> Array:
        """(T, d) the participant's samples in the shared space."""

    def answer(self, participant: Participant, known: Labels | None = None) -> Answer:
        return self.answer_each(participant, known, [{}])[0]

    def answer_each(
        self, participant: Participant, known: Labels | None, classifiers: Sequence[Changes]
    ) -> list[Answer]:
        taught, embedding = self._training_set, self.embed(participant, known).astype(np.float32, copy=False)
        if known is not None:
            own = Labelled(participant, known).has_class
            taught = taught.with_samples(embedding[own], known[own])
        nus = [changes.get("nu", self.settings.nu) for changes in classifiers]
        unknown, uneven = open_rows(participant, known), self._lacks_classes(participant, known)
        # In cross-decoding, labelled samples may set the offsets, but not if classes are missing from them.
        is_skewed = uneven and labelled_rows(participant, known)[unknown].all()
        each = taught.margins(embedding, nus)
        if is_skewed:
            return [Answer.best_of(votes(margins), taught.states) for margins in each]
        return [self._classify(margins, taught.states, unknown, uneven) for margins in each]

    def _lacks_classes(self, participant: Participant, known: Labels | None) -> bool:
        """Whether the participant's map rests on only some of the classes."""
        return False

    def _classify(self, margins: Array, states: Array, unknown: Array, uneven: bool) -> Answer:
        """Under the proportions prior, a state's score is the sum of its soft votes against the others."""
        if self.expects_proportions(self.settings):
            # The spread is that of the pairs, so the diagonal's zeros are discounted.
            scores = np.tanh(unit_spread(margins, unknown) * (1 - 1 / len(states)) ** 0.5).sum(axis=2)
            shares = np.array([self._shares.get(state, 1e-6) for state in states])
            answer = Answer.best_of(balanced_logits(unit_spread(scores, unknown), unknown, shares), states)
        else:
            answer = Answer.best_of(scores := votes(margins), states)
        if not uneven:
            return answer
        # The labelled classes' scores spread most, so even in noise they would rank apart from the others.
        standard = (scores - scores[unknown].mean(axis=0)) / (scores[unknown].std(axis=0) + 1e-6)
        return answer._replace(scores=standard[:, is_class(states)])

    def _kept_gram(self, rows: Sequence[Array]) -> Array | None:
        """The Gram matrix of these rows of each training participant, if other folds can share in it."""
        return None

    def _on_fold_voxels(self, participant: Participant, values: Array) -> Array:
        """The columns of the voxels that ocl uses too. In native space, all of them."""
        if self._voxels is None or participant.space != self.training[0].participant.space:
            return values
        return features.on_voxels(participant, values, self._voxels)

    def _on_own_voxels(self, participant: Participant, values: Array) -> Array:
        """The reverse, with zeros for the voxels that the fold does not use."""
        if self._voxels is None or participant.space != self.training[0].participant.space:
            return values
        columns, places = columns_of(participant, self._voxels)
        own = np.zeros((len(values), len(participant.voxels)), values.dtype)
        own[:, columns] = values[:, places]
        return own

    @cached_property
    def _voxels(self) -> Array | None:
        return features.fold_voxels(self.training, self.settings.keep_voxels)

    @cached_property
    def _shares(self) -> dict[str, float]:
        return dict(zip(*state_shares(self.training), strict=True))

    @cached_property
    def _training_set(self) -> _TrainingSet:
        """The prior needs the background too, but no more of it than of a class."""
        generator, samples, labels, chosen = np.random.default_rng(self.settings.random_seed), [], [], []
        for one in self.training:
            embedding = self.embed(one.participant, one.labels if self.calibrated else None)
            rows = np.flatnonzero(one.has_class)
            if self.expects_proportions(self.settings) and len(rows):
                rest = np.flatnonzero((one.labels == BACKGROUND) & one.participant.usable)
                rows = np.r_[rows, generator.permutation(rest)[: len(rows) // len(set(one.labels[rows]))]]
            most = min(features.MOST_SAMPLES, features.MOST_VALUES // embedding.shape[1])
            rows = np.sort(generator.permutation(rows)[: max(most // len(self.training), 1)])
            samples.append(embedding if len(rows) == len(embedding) else embedding[rows])
            labels.append(one.labels[rows])
            chosen.append(rows)
        pooled = np.vstack(samples, dtype=np.float32)
        gram = self._kept_gram(chosen) if is_wide(*pooled.shape) else None
        return _TrainingSet(pooled, np.concatenate(labels), gram)

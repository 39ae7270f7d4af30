"""Baselines that train on other participants: plain voxels, the shared response model and Procrustes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
from sklearn.svm import NuSVC

from ocl_cli.errors import DataError
from ocl_cli.evaluation.baselines import templates
from ocl_cli.evaluation.baselines.svm import MOST_SAMPLES, fit_svm, responses
from ocl_cli.method.preprocessing.voxels import columns_of, common_space, common_voxels, rank_voxels
from ocl_cli.participant import UNKNOWN, Array, Labelled, Labels, Participant
from ocl_cli.settings.evaluation import TrialSettings

_MOST_VALUES = 2**28  # In the SVM's training set: 1 GB.


class AcrossParticipants(ABC):
    """A linear map for each participant, then one SVM. Calibration samples join its training set."""

    def __init__(self, training: Sequence[Labelled], settings: TrialSettings, calibrated: bool) -> None:
        self.training, self.settings, self.calibrated = training, settings, calibrated
        self.space = common_space([person.participant for person in training])
        self._svms: dict[float, NuSVC] = {}

    @abstractmethod
    def embed(self, participant: Participant, known: Labels | None) -> Array:
        """(T, d) the participant's samples in the shared space."""

    def predict(self, participant: Participant, known: Labels | None, nus: Sequence[float]) -> Array:
        """(len(nus), T) class names."""
        features, labels = self._examples
        embedding = self.embed(participant, known)
        products = embedding @ features.T
        if known is None:
            self._svms |= {nu: fit_svm(self._gram, labels, nu) for nu in nus if nu not in self._svms}
            return np.array([self._svms[nu].predict(products) for nu in nus])
        own = Labelled(participant, known).has_class
        products = np.hstack([products, embedding @ embedding[own].T])
        gram = np.vstack([np.hstack([self._gram, products[own, : len(labels)].T]), products[own]])
        return np.array([fit_svm(gram, np.r_[labels, known[own]], nu).predict(products) for nu in nus])

    def _on_common_voxels(self, participant: Participant, values: Array) -> Array:
        """The columns of the voxels that ocl uses too, zero where missing. In native space, all of them."""
        if self.space is None or participant.space != self.space:
            return values
        columns, places = columns_of(participant, self._voxels)
        placed = np.zeros((len(values), len(self._voxels)), np.float32)
        placed[:, places] = values[:, columns]
        return placed

    @cached_property
    def _voxels(self) -> Array:
        if self.settings.keep_voxels:
            return rank_voxels(self.training)[: self.settings.keep_voxels]
        return common_voxels([person.participant for person in self.training])

    @cached_property
    def _examples(self) -> tuple[Array, Array]:
        generator = np.random.default_rng(self.settings.random_seed)
        features, labels = [], []
        for person in self.training:
            embedding = self.embed(person.participant, person.labels if self.calibrated else None)
            most = min(MOST_SAMPLES, _MOST_VALUES // embedding.shape[1]) // len(self.training)
            rows = np.sort(generator.permutation(np.flatnonzero(person.has_class))[: max(most, 1)])
            features.append(embedding[rows])
            labels.append(person.labels[rows])
        return np.vstack(features), np.concatenate(labels)

    @cached_property
    def _gram(self) -> Array:
        features, _ = self._examples
        return (features @ features.T).astype(np.float64)


class Voxels(AcrossParticipants):
    """No alignment: voxels are paired by place or, in native space, as they are stored."""

    def embed(self, participant: Participant, known: Labels | None) -> Array:
        fewest = min(len(person.participant.voxels) for person in self.training)
        width = fewest if self.space is None else len(self._voxels)
        values = self._on_common_voxels(participant, responses(participant))[:, :width]
        return np.pad(values, ((0, 0), (0, width - values.shape[1])))


class TemplateAlignment(AcrossParticipants):
    """Fits each map on rows that correspond: the shared stimulus, and with calibration the class means.

    A held-out participant's class means come from `known` alone, so never from a scored sample.
    """

    @abstractmethod
    def fit_template(self, matrices: list[Array]) -> Array:
        """(S, d) from the training participants' rows."""

    @abstractmethod
    def fit_map(self, rows: Array, template: Array) -> Array:
        """(V, d) for one participant."""

    def embed(self, participant: Participant, known: Labels | None) -> Array:
        present, rows = self._rows(participant, known)
        if len(rows) < 2:
            raise DataError(
                f"sub-{participant.name} shares no stimulus or calibration class with the others."
            )
        mapping = self.fit_map(rows, self._template[present])
        embedding = self._on_common_voxels(participant, responses(participant)) @ mapping
        # A map from one calibration run is noisier than one from all runs, and shrinks the other samples.
        fresh = participant.usable.copy()
        if known is not None and np.any(fresh & (known == UNKNOWN)):
            fresh &= known == UNKNOWN
        return embedding / (np.sqrt(np.mean(embedding[fresh] ** 2)) + 1e-12)

    @cached_property
    def _template(self) -> Array:
        return self.fit_template(
            [self._rows(person.participant, person.labels)[1] for person in self.training]
        )

    @cached_property
    def _moments(self) -> Array:
        """The moments of the stimulus that every training participant has."""
        films = [person.participant.shared for person in self.training]
        return reduce(np.intersect1d, [np.array([], int) if film is None else film.moments for film in films])

    @cached_property
    def _classes(self) -> Array:
        """The classes that every training participant has, if class means are to be used."""
        shown = [person.labels[person.has_class & self.calibrated] for person in self.training]
        return reduce(np.intersect1d, [np.unique(labels) for labels in shown])

    def _rows(self, participant: Participant, labels: Labels | None) -> tuple[Array, Array]:
        """Which of the template's rows the participant has, and those rows."""
        has_moment, has_class = np.zeros(len(self._moments), bool), np.zeros(len(self._classes), bool)
        parts = [np.empty((0, len(participant.voxels)), np.float32)]
        if participant.shared is not None and len(self._moments):
            has_moment = np.isin(self._moments, participant.shared.moments)
            volumes = np.asarray(participant.shared.samples)
            parts.append((volumes - volumes.mean(axis=0))[np.isin(participant.shared.moments, self._moments)])
        if labels is not None and len(self._classes):
            members = (labels == self._classes[:, None]) & participant.usable
            has_class = members.any(axis=1)
            weights = members[has_class] / members[has_class].sum(axis=1, keepdims=True)
            parts.append(weights.astype(np.float32) @ responses(participant))
        return np.r_[has_moment, has_class], self._on_common_voxels(participant, np.vstack(parts))


class SharedResponse(TemplateAlignment):
    """The shared response model."""

    @property
    def features(self) -> int:
        """Without a stimulus, as many as centred class means span."""
        return self.settings.srm_features if len(self._moments) else max(len(self._classes) - 1, 1)

    def fit_template(self, matrices: list[Array]) -> Array:
        return templates.srm_template(matrices, self.features)

    def fit_map(self, rows: Array, template: Array) -> Array:
        return templates.orthogonal_map(rows, template)


class Procrustes(TemplateAlignment):
    """Hyperalignment: a scaled rotation of each participant onto the group's mean."""

    def fit_template(self, matrices: list[Array]) -> Array:
        return templates.procrustes_template(matrices, common_space=self.space is not None)

    def fit_map(self, rows: Array, template: Array) -> Array:
        return templates.scaled_map(rows, template)

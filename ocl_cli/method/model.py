"""A fitted model, and what it makes of a participant."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ocl_cli.errors import DataError
from ocl_cli.method import encoder as network
from ocl_cli.method.alignment.anchor.brain import Brain
from ocl_cli.method.alignment.anchor.cues import SHARED_STIMULUS
from ocl_cli.method.alignment.anchor.group import Anchor
from ocl_cli.method.alignment.anchor.placing import Placing
from ocl_cli.method.decoding.confidence import Doubt, assess, assess_published
from ocl_cli.method.decoding.svm import Classifier
from ocl_cli.method.devices import as_floats, enough_memory
from ocl_cli.method.encoder.storage import digest
from ocl_cli.method.preprocessing.voxels import columns_of
from ocl_cli.method.recognition import Fingerprint, guard_decoding
from ocl_cli.method.records import NOT_STORED, flatten
from ocl_cli.method.sequences import series_of, voxel_values
from ocl_cli.method.sketch import Sketch
from ocl_cli.method.states import States
from ocl_cli.participant import Array, Labelled, Labels, Participant, classes_beyond, unknown_labels
from ocl_cli.settings.method import MethodSettings

LEAST_COVERAGE = 0.5
"""The share of the model's voxels that a participant in its space must have."""
LEAST_SHARPNESS = 0.1
KINDS = {"volumes": "BOLD volumes", "events": "one sample per event", "estimates": "response estimates"}


@dataclass(frozen=True)
class Decoding:
    """One participant's T samples in the shared frame, and their classes."""

    embedding: Array
    """(T, d)"""
    anchor: Array
    """The embedding before the encoder; for the published method, the standardised voxels."""
    predicted: Labels
    confidence: Array
    """(T,) the chance that `predicted` is right."""
    probabilities: Array
    """(T, k) over the model's classes."""
    naming: Array
    """(k, k) the chance that what is called class a in this participant is really class b."""
    evidence: tuple[str, ...]
    """What aligned the participant: labels, geometry, common space, shared stimulus."""
    notes: tuple[str, ...]
    ambiguous: bool
    """Whether whole classes may well carry each other's names."""


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that decoding a new participant takes. It holds no training sample."""

    settings: MethodSettings
    states: States
    kind: str
    """The `Participant.kind` that it was trained on."""
    space: str | None
    voxels: Array | None
    """The grid indices that it uses in `space`."""
    seen: tuple[str, ...]
    """The participants whose labels it saw."""
    sites: tuple[str, ...]
    anchor: Anchor | None
    """None for the published method."""
    encoder: network.Encoder = field(metadata=NOT_STORED)
    """The target network. It is stored in files of its own."""
    classifier: Classifier | None = None
    """None without classes, or if the embeddings collapsed."""
    sharpness: float = 0.0
    """Turns class scores into log-probabilities."""
    sketch: Sketch | None = None
    history: list[dict[str, float | None]] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    fingerprints: list[Fingerprint] = field(default_factory=list)
    """By which the training participants are known again."""
    provenance: dict[str, Any] = field(default_factory=dict, metadata=NOT_STORED)
    """Whatever was saved along with the model."""
    training_set: tuple[Array, Array] | None = field(default=None, metadata=NOT_STORED, repr=False)
    """The classifier's rows and class numbers, while the model is fresh."""

    @property
    def classes(self) -> tuple[str, ...]:
        """Sorted. Empty if the model was fitted on a shared stimulus alone."""
        return self.states.classes

    @property
    def uses_calibration(self) -> bool:
        """Whether a new participant's labels shape their embedding. The published method ignores them."""
        return self.anchor is not None and bool(self.classes)

    @property
    def has_class_columns(self) -> bool:
        """Whether the embedding's first columns are the classes' log-odds."""
        return self.anchor is not None

    @property
    def device(self) -> str:
        """Where it computes."""
        return self.encoder.device.type

    @property
    def geometry(self) -> Array | None:
        """(k, k) the training participants' mean similarity between classes, if it could be measured."""
        if self.anchor is None or not self.anchor.naming_geometry.measured:
            return None
        return self.anchor.naming_geometry.mean[: len(self.classes), : len(self.classes)].cpu().numpy()

    @property
    def dimensions(self) -> tuple[str, ...]:
        """The names of the embedding's columns."""
        if self.anchor is None:
            return tuple(
                f"dimension_{index + 1:02d}" for index in range(self.encoder.architecture.dimensions)
            )
        components = 0 if self.anchor.components is None else self.anchor.components.shape[1]
        return (
            *(f"class_{name}" for name in self.classes),
            *["background"] * self.states.background,
            *(f"component_{index + 1:02d}" for index in range(components)),
        )

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of everything that shapes its results."""
        tensors = {f"encoder.{name}": weight for name, weight in self.encoder.state_dict().items()}
        description = flatten(self, tensors)
        # A setting that a later release adds must not change the digest of a stored model.
        del description["settings"], description["fingerprints"]
        return hashlib.sha256(
            (json.dumps(description, sort_keys=True) + digest(tensors)).encode()
        ).hexdigest()

    def check(self, participant: Participant) -> None:
        """Refuse a participant whom the model does not fit."""
        name = f"sub-{participant.name}"
        if participant.kind != self.kind:
            raise DataError(
                f"The model was trained on {KINDS[self.kind]}, but {name} has {KINDS[participant.kind]}.\n"
                "Give the --input and --samples that the model was trained with, or fit a new model."
            )
        new_site = participant.site is not None and participant.site not in self.sites
        if self.space is not None and participant.space not in (None, self.space) and not new_site:
            raise DataError(
                f"The model was trained in the space {self.space}, but {name} is in {participant.space}.\n"
                "Select the model's --space, or align without anatomy with --common-space no."
            )
        if (voxels := self._voxels(participant)) is not None:
            covered = len(columns_of(participant, voxels)[0])
            if covered < LEAST_COVERAGE * len(voxels):
                raise DataError(
                    f"{name} has only {covered:,} of the model's {len(voxels):,} voxels.\n"
                    "Give the --mask that the model was trained with, or fit a new model."
                )
        if self.anchor is not None and self.anchor.template is not None:
            self.anchor.template.check(participant)

    def decode(self, participant: Participant, known: Labels | None = None) -> Decoding:
        """Embed and classify. `known` holds the calibration labels, and `UNKNOWN` for all other samples."""
        participant = guard_decoding(participant, known, self.fingerprints)
        with enough_memory(f"decoding sub-{participant.name}"):
            values, components, doubt = self._encoder_input(participant, known)
            encoded = (
                network.encode(self.encoder, series_of(participant, values)) if values.numel() else values
            )
        embedding, before = (torch.cat([part, components], 1).cpu().numpy() for part in (encoded, values))
        predicted, probabilities = unknown_labels(len(participant)), np.zeros((len(participant), 0))
        if self.classes:
            predicted = self.classify(embedding)
            probabilities = softmax(self.sharpness * self.class_scores(embedding), axis=1) @ doubt.naming
        confidence = (probabilities * (predicted[:, None] == np.array(self.classes, dtype=object))).sum(1)
        notes = (*self.notes, *doubt.notes)
        return Decoding(
            embedding,
            before,
            predicted,
            confidence,
            probabilities,
            doubt.naming,
            doubt.evidence,
            notes,
            doubt.ambiguous,
        )

    def classify(self, embedding: Array) -> Labels:
        """The SVM's class for each row of an embedding."""
        if self.classifier is None:
            scores = self.class_scores(embedding)
        else:
            scores = self.classifier.scores(self.features(embedding))
        return np.array(self.classes, dtype=object)[scores.argmax(1)]

    def features(self, embedding: Array) -> Array:
        """What the SVM sees: softened class probabilities, or for the published method the whole embedding.

        On the log-odds themselves, a class's many far rivals pull its boundary with the near ones.
        """
        if self.anchor is None:
            return embedding
        return softmax(max(self.sharpness, LEAST_SHARPNESS) * self.class_scores(embedding) / 2, axis=1)

    def class_scores(self, embedding: Array) -> Array:
        """(T, k) proportional to log-probabilities."""
        if self.anchor is not None:
            return embedding[:, : len(self.classes)].astype(float)
        if self.classifier is None:
            return np.zeros((len(embedding), len(self.classes)))
        return self.classifier.scores(embedding)

    def voxel_map(self, participant: Participant, known: Labels | None = None) -> tuple[Array, Array]:
        """Grid indices (V,), and the matrix (V, d) that takes cleaned, run-centred samples to the anchor."""
        if self.anchor is None:
            raise DataError("--preset paper has no linear map from voxels. Use --preset anchored.")
        placing = self._placing(participant, known)
        filters = [placing.voxel_map(self._infer(placing)[0])] if self.classes else []
        if (view := self._component_view(placing)) is not None:
            filters.append(view.voxel_map(self.anchor.components))
        scale = placing.brain.whitened.factor.data.voxel_scale
        matrix, used = (torch.cat(filters, 1) * scale[:, None]).cpu().numpy(), scale.cpu().numpy() > 0
        return participant.voxels[used], np.pad(
            matrix, [(0, 0), (0, len(self.dimensions) - matrix.shape[1])]
        )[used]

    def attention_by_lag(self, participant: Participant, decoding: Decoding) -> tuple[Any, Any] | None:
        """Lags in seconds and the encoder's mean attention to each; None where it attends to no time."""
        values = decoding.anchor if self.anchor is None else decoding.anchor[:, : len(self.states)]
        if not values.size:
            return None
        return network.attention_by_lag(self.encoder, series_of(participant, as_floats(values, self.device)))

    def _encoder_input(self, participant: Participant, known: Labels | None) -> tuple[Tensor, Tensor, Doubt]:
        """The values to encode, the components that pass the encoder by, and the verdict on the naming."""
        nothing, identity = torch.zeros(len(participant), 0, device=self.device), np.eye(len(self.classes))
        if self.anchor is None:
            self.check(participant)
            doubt = assess_published(
                len(self.classes), self._voxels(participant) is not None, known is not None
            )
            return voxel_values(participant, self._voxels(participant), self.device), nothing, doubt

        placing, components = self._placing(participant, known), nothing
        if self.anchor.components is not None:
            view, count = self._component_view(placing), self.anchor.components.shape[1]
            components = (
                nothing.new_zeros(len(participant), count)
                if view is None
                else view.times(self.anchor.components)
            )
        if not self.classes:
            return nothing, components, Doubt(identity, (SHARED_STIMULUS,), (), ambiguous=False)
        labels, posterior = self._infer(placing)
        own_logits = None if labels is None else placing.own_logits(labels)
        return placing.coordinates(own_logits), components, assess(placing, posterior)

    def _placing(self, participant: Participant, known: Labels | None) -> Placing:
        assert self.anchor is not None
        self.check(participant)
        known = unknown_labels(len(participant)) if known is None else known
        if strangers := classes_beyond(known, self.classes):
            raise DataError(
                f"The calibration labels of sub-{participant.name} include {', '.join(strangers)}, which the "
                f"model does not know: its classes are {', '.join(self.classes)}.\n"
                "Select those with --conditions."
            )
        anchor = self.anchor
        brain = Brain.of(
            participant, self._voxels(participant), anchor.template, self.settings.alpha, self.device
        )
        logits = {
            name: cue.patterns.logits(brain.views[name])
            for name, cue in anchor.cues.items()
            if name in brain.views
        }
        labels = self.states.one_hot(Labelled(participant, known), self.device)
        return Placing(anchor, brain, self.settings, logits, labels, anchor.geometry, anchor.naming_geometry)

    def _infer(self, placing: Placing) -> tuple[Tensor | None, Array | None]:
        if placing.search is None:
            return None, None
        labels, posterior = placing.infer(self.settings.restarts)
        return placing.search.refine(labels), posterior.double().cpu().numpy()

    def _component_view(self, placing: Placing) -> Any:
        return placing.brain.views.get(placing.anchor.component_view or "")

    def _voxels(self, participant: Participant) -> Array | None:
        return self.voxels if participant.space == self.space else None

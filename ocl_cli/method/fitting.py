"""Fitting a model: the anchor, then the encoder, then the classifier."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ocl_cli.errors import DataError
from ocl_cli.limits import check_classes
from ocl_cli.method import encoder as network
from ocl_cli.method.alignment.anchor.fitting import block_seconds, fit_anchor
from ocl_cli.method.alignment.anchor.kernel import repetition_time
from ocl_cli.method.decoding.svm import fit_classifier
from ocl_cli.method.devices import enough_memory
from ocl_cli.method.model import KINDS, Model
from ocl_cli.method.preprocessing.voxels import check_selectable, common_space, common_voxels, rank_voxels
from ocl_cli.method.recognition import fingerprints_of, guard_training
from ocl_cli.method.sequences import series_of, voxel_values
from ocl_cli.method.sketch import Sketch
from ocl_cli.method.states import States
from ocl_cli.method.weighting import fit_weights
from ocl_cli.participant import Array, Labelled
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.method import MethodSettings

MOST_REHEARSED = 12
"""Everybody shapes the anchor; at most so many also train encoder and classifier, which bounds their cost."""
COLLAPSE = "The training embeddings collapsed: nothing in them tells the classes apart, so no SVM was fitted."
ALONE = "The model was trained on one participant, so it could not test itself and its confidence is a guess."


def check_training(training: Sequence[Labelled], settings: MethodSettings) -> None:
    """Refuse what cannot be fitted, before any work is done."""
    participants = [one.participant for one in training]
    if not participants:
        raise DataError("There is no participant to train on. Give at least two who have labels.")
    if len(kinds := sorted({KINDS[participant.kind] for participant in participants})) > 1:
        raise DataError(f"The participants mix {' and '.join(kinds)}. Select one kind with --input.")
    without = [f"sub-{participant.name}" for participant in participants if participant.shared is None]
    if 0 < len(without) < len(participants):
        raise DataError(
            f"The shared task is missing for {', '.join(without)}.\nLeave them out, or drop --shared-task."
        )
    classes = States.of(training).classes
    check_classes(len(classes))
    if len(classes) == 1:
        raise DataError(
            f"The training participants show a single class, {classes[0]!r}, and decoding needs two.\n"
            "Check --label-column and --conditions."
        )
    if not classes and (without or settings.preset == "paper" or not settings.components):
        raise DataError(
            "No training participant has labels, so there is nothing to align them by.\n"
            "Add events, or name a stimulus that everybody had with --shared-task (with --preset anchored)."
        )
    if settings.keep_voxels is not None:
        check_selectable(participants)
    if common_space(participants) is not None:
        common_voxels(participants)


def fit(
    training: Sequence[Labelled], settings: MethodSettings, device: str = "cpu", progress: Progress = silent
) -> Model:
    """Fit one model on all these participants."""
    with enough_memory("fitting the model"):
        return _fit(training, settings, device, progress, by_site=False)


def fit_by_site(
    training: Sequence[Labelled], settings: MethodSettings, device: str = "cpu", progress: Progress = silent
) -> Model:
    """As `fit`, but each site trains its own encoder from one start, and the targets are averaged.

    With one site, or none, it is `fit`.
    """
    with enough_memory("fitting the model"):
        return _fit(training, settings, device, progress, by_site=True)


def refit_classifier(model: Model, settings: MethodSettings) -> Model:
    """A freshly fitted model with another nu or kernel."""
    assert model.training_set is not None, "A stored model has no training rows."
    classifier = fit_classifier(*model.training_set, settings)
    notes = tuple(note for note in model.notes if note != COLLAPSE) + (COLLAPSE,) * (classifier is None)
    return replace(model, settings=settings, classifier=classifier, notes=notes)


def with_classifier(model: Model, series: Sequence[network.Series], online: network.Encoder) -> Model:
    """Fit the SVM and the confidence on these series. The published method fits the SVM on `online`."""
    embedding, classes = _embed(model.encoder, series, len(model.classes))
    if model.anchor is None:
        # The published embedding has no class columns: its class scores are the SVM's own.
        model = replace(model, training_set=_embed(online, series, len(model.classes)))
        return _with_sharpness(refit_classifier(model, model.settings), embedding, classes)
    model = _with_sharpness(model, embedding, classes)
    return refit_classifier(replace(model, training_set=(model.features(embedding), classes)), model.settings)


def _with_sharpness(model: Model, embedding: Array, classes: Array) -> Model:
    scores = torch.as_tensor(model.class_scores(embedding))
    return replace(model, sharpness=fit_weights([scores], torch.as_tensor(classes))[0])


def _fit(
    training: Sequence[Labelled], settings: MethodSettings, device: str, progress: Progress, by_site: bool
) -> Model:
    check_training(training, settings)
    training = guard_training(training, settings.init)
    states = States.of(training)
    if states.classes:
        training = [one for one in training if one.has_class.any()]
    participants = [one.participant for one in training]
    space = common_space(participants)
    voxels = None if space is None else common_voxels(participants)
    if settings.keep_voxels is not None and states.classes:
        voxels = np.sort(rank_voxels(training)[: settings.keep_voxels])

    anchor, teachers = None, training
    if settings.preset == "paper":
        width = (
            min(len(participant.voxels) for participant in participants) if voxels is None else len(voxels)
        )
        start = network.build_encoder(settings, width, device)
        values = [voxel_values(participant, voxels, device) for participant in participants]
    else:
        start, teachers = network.build_encoder(settings, len(states), device), _rehearsed(training)
        anchor, values = fit_anchor(training, teachers, states, voxels, settings, device, progress)
    seen = tuple(participant.name for participant in participants if states.classes)
    sites = tuple(sorted({participant.site for participant in participants if participant.site is not None}))
    model = Model(settings, states, participants[0].kind, space, voxels, seen, sites, anchor, start)
    model = replace(model, fingerprints=fingerprints_of(training))
    if not states.classes:
        return model

    series = [
        series_of(one.participant, own, states.indices(one.labels))
        for one, own in zip(teachers, values, strict=True)
    ]
    groups = [one.participant.site if by_site else None for one in teachers]
    trained = _train(start, series, groups, settings, progress)
    model = replace(
        model,
        encoder=trained.target,
        history=trained.history,
        notes=trained.notes + (ALONE,) * (len(training) == 1),
        sketch=_sketch(teachers, series, states),
    )
    return with_classifier(model, series, trained.online)


def _rehearsed(training: Sequence[Labelled]) -> list[Labelled]:
    """An even selection, in which every site and every class appears."""
    chosen = set(np.linspace(0, len(training) - 1, min(len(training), MOST_REHEARSED)).round().astype(int))
    traits = [{("site", one.participant.site), *set(one.labels[one.has_class])} for one in training]
    covered = set().union(*(traits[index] for index in chosen))
    for index, own in enumerate(traits):
        if not own <= covered:
            chosen.add(index)
            covered |= own
    return [training[index] for index in sorted(chosen)]


def _train(
    start: network.Encoder,
    series: Sequence[network.Series],
    groups: Sequence[str | None],
    settings: MethodSettings,
    progress: Progress,
) -> network.Trained:
    """Train once for each group, and average the target networks by the groups' sizes."""
    members: dict[str | None, list[network.Series]] = {}
    for one, group in zip(series, groups, strict=True):
        members.setdefault(group, []).append(one)
    results = [network.train_encoder(start, own, settings, progress) for own in members.values()]
    if len(results) == 1:
        return results[0]
    average = network.average_encoders(
        [one.target for one in results], [len(own) for own in members.values()]
    )
    return replace(results[0], online=average, target=average)


def _sketch(training: Sequence[Labelled], series: Sequence[network.Series], states: States) -> Sketch | None:
    if len({one.values.shape[1] for one in series}) > 1:
        return None
    first = training[0].participant
    step = 0.0 if first.times is None else repetition_time(first)
    return Sketch.of(series, len(states), step, block_seconds(training))


def _embed(encoder: network.Encoder, series: Sequence[network.Series], classes: int) -> tuple[Array, Array]:
    """The embeddings and class numbers of the samples that show a class, whatever their stored order."""
    if not encoder.reads_stored_order:
        series = [one[one.canonical_order()] for one in series]
    embedding = torch.cat([network.encode(encoder, one) for one in series]).cpu().numpy()
    labels = torch.cat([one.classes for one in series]).cpu().numpy()
    shown = (labels >= 0) & (labels < classes)
    return embedding[shown], labels[shown]

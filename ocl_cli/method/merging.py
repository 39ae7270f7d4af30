"""One model from several sites' models, without their data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import torch
from torch import Tensor

from ocl_cli.errors import DataError
from ocl_cli.method import encoder as network
from ocl_cli.method.alignment.anchor.cues import COMMON_SPACE, SHARED_STIMULUS, Cue, Patterns
from ocl_cli.method.alignment.anchor.geometry import Geometry
from ocl_cli.method.alignment.anchor.group import Anchor
from ocl_cli.method.alignment.anchor.views import Template, with_fixed_signs
from ocl_cli.method.fitting import with_classifier
from ocl_cli.method.model import KINDS, Model
from ocl_cli.method.preprocessing.pca import principal
from ocl_cli.method.recognition import guard_merging
from ocl_cli.method.sketch import Sketch
from ocl_cli.method.states import States
from ocl_cli.participant import Array
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.base import flag

MUST_AGREE = ("preset", "alpha", "proportions")


def merge(models: Sequence[Model], progress: Progress = silent) -> Model:
    """Average the encoders, add up the anchors' statistics, and refit the classifier on made-up runs."""
    _check(models)
    sizes = np.array([len(model.seen) for model in models])
    shares = sizes / sizes.sum()
    states = States(
        tuple(sorted({name for model in models for name in model.classes})),
        any(model.states.background for model in models),
    )
    space, voxels = models[0].space, None
    if space is not None and all(model.space == space for model in models):
        voxels = reduce(np.intersect1d, [model.voxels for model in models if model.voxels is not None])
    if voxels is None or not len(voxels):
        space = voxels = None
    encoder = network.average_encoders([model.encoder for model in models], list(shares))
    merged = Model(
        settings=models[0].settings,
        states=states,
        kind=models[0].kind,
        space=space,
        voxels=voxels,
        seen=tuple(name for model in models for name in model.seen),
        sites=tuple(sorted({site for model in models for site in model.sites})),
        anchor=None if models[0].anchor is None else _merge_anchors(models, shares, states, voxels),
        encoder=encoder,
        fingerprints=guard_merging([model.fingerprints for model in models]),
    )
    random, series = torch.Generator().manual_seed(merged.settings.random_seed), []
    for done, model in enumerate(models, 1):
        series.append(_made_up_run(model, merged, random))
        progress("Refitting the classifier", done, len(models))
    merged = with_classifier(merged, series, encoder)
    return replace(merged, sketch=_merged_sketch(models, series, states))


def _check(models: Sequence[Model]) -> None:
    if len(models) < 2:
        raise DataError("Merging takes at least two models.")
    if len({model.digest for model in models}) < len(models):
        raise DataError(
            "The same model was given twice, so its participants would count twice. Give it once."
        )
    if len(kinds := sorted({KINDS[model.kind] for model in models})) > 1:
        raise DataError(
            f"The models were trained on {' and on '.join(kinds)}. Fit them with the same --samples."
        )
    for name in MUST_AGREE:
        if len(values := sorted({str(getattr(model.settings, name)) for model in models})) > 1:
            raise DataError(
                f"The models differ in {flag(name)} ({', '.join(values)}). Fit every site with the same."
            )
    if any(not model.classes for model in models):
        raise DataError(
            "A model without classes cannot be merged. Align the sites' films in one run instead."
        )
    if any(model.sketch is None for model in models):
        raise DataError(
            "With --preset paper, only models whose participants have equally many voxels can be merged.\n"
            "Use a common space, or --preset anchored."
        )
    if len({model.anchor is not None and model.anchor.template is not None for model in models}) > 1:
        raise DataError("Only some of the models align by a shared stimulus. Give all or none --shared-task.")


def _placement(model: Model, states: States) -> Tensor:
    """(all states, the model's states) one where both are the same state."""
    same = np.array(states.names, dtype=object)[:, None] == np.array(model.states.names, dtype=object)
    return torch.as_tensor(same, dtype=torch.float32, device=model.device)


def _kept(values: Tensor, own: Array, common: Array) -> Tensor:
    """The columns of a site's own voxels that all sites have."""
    return values[:, torch.as_tensor(np.isin(own, common))]


def _merge_anchors(models: Sequence[Model], shares: Array, states: States, voxels: Array | None) -> Anchor:
    anchors = [model.anchor for model in models if model.anchor is not None]
    places = [_placement(model, states) for model in models]
    templates = [anchor.template for anchor in anchors if anchor.template is not None]
    template = None
    if templates:
        parts = zip(templates, shares, strict=True)
        template = Template.spanning([(one.moments, one.ranked * share**0.5) for one, share in parts])

    def translated(anchor: Anchor, view: str, features: Tensor) -> Tensor:
        """Features (m, D) of one site's view in the merged view."""
        if view == COMMON_SPACE and voxels is not None and anchor.voxels is not None:
            return _kept(features, anchor.voxels, voxels)
        if view == SHARED_STIMULUS and template is not None and anchor.template is not None:
            places = np.searchsorted(template.moments, anchor.template.moments)
            return features @ anchor.template.courses.T @ template.courses[places]
        return features

    def mean(values: Sequence[float]) -> float:
        return float(shares @ np.array(values))

    cues = {}
    for view in anchors[0].cues:
        if view == COMMON_SPACE and voxels is None:
            continue
        patterns = []
        for anchor, place in zip(anchors, places, strict=True):
            own = anchor.cues[view].patterns
            sums = translated(anchor, view, own.sums)
            kept = sums.square().sum() / own.sums.square().sum().clamp_min(1e-12)
            products, counts = (place @ table @ place.T for table in (own.products * kept, own.counts))
            patterns.append(Patterns(place @ sums, products, counts))
        names = ("trust", "naming_weight", "prior_weight", "weight")
        weights = {name: mean([getattr(anchor.cues[view], name) for anchor in anchors]) for name in names}
        cues[view] = Cue(reduce(add, patterns), **weights)

    source, components = anchors[0].component_view, None
    if source is not None and source in cues and all(anchor.components is not None for anchor in anchors):
        stacked = [translated(one, source, one.components.T) for one in anchors if one.components is not None]
        components = _merged_components(source, stacked)
    calibrated = all(anchor.calibrated_own_weight for anchor in anchors)
    # The sites' records do not hold where they were earned with a common space that is now lost.
    record = voxels is not None or not any(COMMON_SPACE in anchor.decisive_cues for anchor in anchors)
    return Anchor(
        classes=len(states.classes),
        proportions=reduce(
            add, [float(w) * p @ one.proportions for w, p, one in zip(shares, places, anchors, strict=True)]
        ),
        geometry=_pooled([anchor.geometry for anchor in anchors], places),
        naming_geometry=_pooled([anchor.naming_geometry for anchor in anchors], places),
        cues=cues,
        voxels=voxels,
        template=template,
        component_view=None if components is None else source,
        components=components,
        bin_seconds=mean([anchor.bin_seconds for anchor in anchors]),
        persistence=mean([anchor.persistence for anchor in anchors]),
        nuisance=min(anchor.nuisance for anchor in anchors),
        own_weight=mean([anchor.own_weight for anchor in anchors]),
        calibrated_own_weight=mean([anchor.calibrated_own_weight for anchor in anchors]) * calibrated,
        calibration_weight=mean([anchor.calibration_weight for anchor in anchors]) * calibrated,
        exchanged=sum(anchor.exchanged for anchor in anchors) * record,
        tried=sum(anchor.tried for anchor in anchors) * record,
    )


def _pooled(geometries: Sequence[Geometry], places: Sequence[Tensor]) -> Geometry:
    placed = [
        Geometry(*(place @ table @ place.T for table in (one.sums, one.squares, one.counts)))
        for one, place in zip(geometries, places, strict=True)
    ]
    return reduce(add, placed)


def _merged_components(view: str, stacked: Sequence[Tensor]) -> Tensor:
    width, count = stacked[0].shape[1], min(len(part) for part in stacked)
    if view == SHARED_STIMULUS:
        return torch.eye(width, min(width, count), device=stacked[0].device)
    return with_fixed_signs(principal(torch.cat(list(stacked)).T)[0][:, :count]) * width**0.5


def _made_up_run(model: Model, merged: Model, random: torch.Generator) -> network.Series:
    """A run drawn from a site's sketch, in the merged model's columns and states."""
    assert model.sketch is not None
    run, place = model.sketch.draw(random).to(model.device), _placement(model, merged.states)
    values = run.values
    if model.anchor is not None:
        # A state that the site lacks gets the log-odds of a wrong one.
        own = torch.nn.functional.one_hot(run.classes, values.shape[1])
        wrong = (values * (1 - own)).sum(1, keepdim=True) / (values.shape[1] - 1)
        values = values @ place.T + wrong * (1 - place.sum(1))
    elif merged.voxels is not None and model.voxels is not None:
        values = _kept(values, model.voxels, merged.voxels)
    return replace(run, values=values, labels=place.argmax(0)[run.classes])


def _merged_sketch(
    models: Sequence[Model], series: Sequence[network.Series], states: States
) -> Sketch | None:
    """A sketch of all sites, so that the merged model can be merged again."""
    first = models[0].sketch
    if first is None or len({one.values.shape[1] for one in series}) > 1:
        return None
    return Sketch.of(series, len(states), first.step, first.block)

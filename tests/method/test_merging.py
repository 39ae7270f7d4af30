from dataclasses import replace

import numpy as np
import pytest
import torch

from ocl_cli.errors import DataError
from ocl_cli.method import fit, fit_by_site, load_model, merge, save_model
from ocl_cli.settings.method import MethodSettings

QUICK = MethodSettings(iterations=2, restarts=30)


def accuracy(model, people):
    return np.mean(
        [(model.decode(one.participant).predicted == one.labels)[one.has_class].mean() for one in people]
    )


@pytest.mark.parametrize("design", [{}, {"anatomy": "common", "data": "bold", "film": 60, "runs": 2}])
def test_a_merged_model_is_as_good_as_a_pooled_one(labelled, design, tmp_path):
    people = labelled(participants=9, classes=4, signal=1.5, **design)
    pooled = fit(people[:6], QUICK)
    save_model(merge([fit(people[:3], QUICK), fit(people[3:6], QUICK)]), tmp_path)
    merged = load_model(tmp_path)
    assert merged.seen == pooled.seen and merged.dimensions == pooled.dimensions
    torch.testing.assert_close(merged.aligner.geometry.counts, pooled.aligner.geometry.counts)
    assert accuracy(merged, people[6:]) > max(accuracy(pooled, people[6:]) - 0.03, 0.8)


def test_sites_may_differ_in_classes_and_a_merged_model_merges_again(labelled):
    people = labelled(participants=9, classes=4, anatomy="common", shared_anatomy=0.7, signal=2)
    names = sorted(set(people[0].labels))
    models = [
        fit([one.take(one.labels != names[site]) for one in people[2 * site : 2 * site + 2]], QUICK)
        for site in range(3)
    ]
    merged = merge([merge(models[:2]), models[2]])
    assert merged.classes == tuple(names) and accuracy(merged, people[6:]) > 0.8


@pytest.mark.parametrize("preset", ["anchored", "paper"])
def test_sites_train_apart_and_merge_in_both_presets(labelled, preset):
    people = labelled(participants=5, anatomy="common")
    people = [
        replace(one, participant=replace(one.participant, site="ab"[index % 2]))
        for index, one in enumerate(people)
    ]
    settings = replace(QUICK, preset=preset, dimensions=4 if preset == "paper" else None)
    for model in (
        fit_by_site(people[:4], settings),
        merge([fit(people[site:4:2], settings) for site in (0, 1)]),
    ):
        decoding = model.decode(people[4].participant)
        assert model.sites == ("a", "b") and set(decoding.predicted) <= set(model.classes)
        assert decoding.embedding.shape[1] == len(model.dimensions)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"alpha": 0.5}, "--alpha"),
        ({"init": "random"}, "different starts"),
        ({"init": "random", "layers": 1}, "shapes"),
    ],
)
def test_models_that_differ_are_refused_with_the_reason(labelled, change, reason):
    people = labelled()
    first = fit(people[:2], QUICK)
    with pytest.raises(DataError, match=reason):
        merge([first, fit(people[2:], replace(QUICK, **change))])
    with pytest.raises(DataError, match="twice"):
        merge([first, first])

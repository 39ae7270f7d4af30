"""The published network with its repairs."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from ocl_cli.errors import DataError, UsageError
from ocl_cli.method import fit, fit_by_site, load_model, merge, save_model
from ocl_cli.method.encoder import Series, Smallest, build_encoder
from ocl_cli.method.encoder.architecture import WIDTHS
from ocl_cli.method.encoder.building import ZERO_FOLDER
from ocl_cli.settings.method import MethodSettings

REPAIRED = MethodSettings(preset="repaired", iterations=3, restarts=30)


def accuracy(model, people):
    return np.mean(
        [(model.decode(one.participant).predicted == one.labels)[one.has_class].mean() for one in people]
    )


@pytest.mark.parametrize("design", [{"voxels": 150, "runs": 4}, {"anatomy": "common", "data": "bold"}])
def test_it_decodes_and_keeps_its_answers_when_stored(labelled, design, tmp_path):
    people = labelled(participants=8, classes=4, signal=1.5, **design)
    model = fit(people[:6], REPAIRED)
    save_model(model, tmp_path)
    assert model.encoder.pretrained and accuracy(load_model(tmp_path), people[6:]) > 0.7
    assert accuracy(load_model(tmp_path), people[6:]) == accuracy(model, people[6:])


def test_the_repairs_are_all_that_separates_it_from_the_paper(labelled):
    people = labelled(anatomy="common")
    repairs = {"aligner": "anchor", "positions": "rolled", "svm_on": "target", "target_rate": 1}
    embeddings = [
        fit(people[:3], settings).decode(people[3].participant).embedding
        for settings in (REPAIRED, replace(REPAIRED, preset="paper", **repairs))
    ]
    np.testing.assert_array_equal(*embeddings)


def test_the_repairs_are_refused_with_the_default_preset():
    with pytest.raises(UsageError, match="--preset repaired"):
        MethodSettings(positions="rolled")


@pytest.mark.parametrize("data", ["bold", "betaseries"])
def test_noise_in_a_shared_order_scores_chance(labelled, data):
    people = labelled(participants=20, classes=4, signal=0, order="shared", anatomy="common", data=data)
    assert accuracy(fit(people[:4], replace(REPAIRED, iterations=10)), people[4:]) < 0.29


def test_the_lstm_cannot_read_a_shared_order_from_equal_rows():
    rows = torch.zeros(40, 3), torch.zeros(40).long(), None, torch.ones(40).bool()
    first, second = (Series(*rows, seed=seed).canonical_order() for seed in (1, 2))
    assert (first == second).float().mean() < 0.2


def test_estimates_sorted_by_class_gain_nothing_from_their_order(labelled):
    people = labelled(anatomy="common", signal=0.5)
    model, order = fit(people[:3], REPAIRED), np.argsort(people[3].labels, kind="stable")
    stored, by_class = (model.decode(one.participant) for one in (people[3], people[3].take(order)))
    np.testing.assert_allclose(by_class.embedding, stored.embedding[order], atol=1e-2)


def test_training_lowers_the_loss_and_raises_the_score(labelled):
    people = labelled(participants=10, classes=6, anatomy="common", data="bold", signal=0.7)
    untrained, trained = (fit(people[:5], replace(REPAIRED, init="random", iterations=n)) for n in (0, 20))
    losses = [step["validation_loss"] for step in trained.history]
    assert min(losses) < losses[0] and accuracy(trained, people[5:]) > accuracy(untrained, people[5:])


def test_sites_train_apart_and_merge(labelled):
    people = [
        replace(one, participant=replace(one.participant, site="ab"[index % 2]))
        for index, one in enumerate(labelled(participants=8, anatomy="common", signal=1.5))
    ]
    merged = merge([fit(people[site:6:2], REPAIRED) for site in (0, 1)])
    assert min(accuracy(model, people[6:]) for model in (merged, fit_by_site(people[:6], REPAIRED))) > 0.8


@pytest.mark.parametrize(("states", "width"), [(2, 8), (9, 16), (32, 32), (33, 64), (129, 132)])
def test_a_shipped_start_holds_any_number_of_classes(states, width):
    encoder = build_encoder(REPAIRED, "cpu", Smallest(100, 100, states))
    assert encoder.pretrained and encoder.architecture.dimensions == width


def test_the_shipped_starts_stay_within_five_megabytes():
    files = list((ZERO_FOLDER / "repaired").glob("*/*"))
    assert len(files) == 2 * len(WIDTHS) and sum(file.stat().st_size for file in files) < 5e6


def test_too_few_dimensions_for_the_classes_are_refused(labelled):
    with pytest.raises(DataError, match="--dimensions to at least 6"):
        fit(labelled(classes=6), replace(REPAIRED, dimensions=4))


@pytest.mark.parametrize("preset", ["paper", "repaired"])
def test_the_published_size_is_lowered_to_the_samples(labelled, preset, caplog):
    people = labelled()
    with caplog.at_level(logging.WARNING):
        model = fit(people[:3], replace(REPAIRED, preset=preset, size="paper", layers=2, iterations=1))
    assert model.encoder.architecture.dimensions == 16 and "lowered from 256 to 16" in caplog.text


def test_validation_chooses_the_start_and_sites_that_chose_differently_merge(labelled, monkeypatch):
    settings = MethodSettings(preset="repaired", iterations=0, restarts=8)
    volumes = labelled(data="bold", anatomy="common", shared_anatomy=0.8, signal=0.5, participants=8)
    pooling = fit(volumes[:4], settings)
    many = labelled(
        anatomy="common", shared_anatomy=0.8, classes=28, trials=1, runs=2, voxels=400, participants=6
    )
    assert pooling.encoder.pretrained and not fit(many, settings).encoder.pretrained
    monkeypatch.setattr("ocl_cli.method.fitting.better_start", lambda starts, *_: starts[1])
    assert merge([fit(volumes[4:7], settings), pooling]).encoder.pretrained

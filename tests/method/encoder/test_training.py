import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from ocl_cli.errors import OclError
from ocl_cli.method.encoder import build_encoder, encode, train_encoder
from ocl_cli.method.encoder.training import recipes
from ocl_cli.method.encoder.training.learner import Learner
from ocl_cli.method.encoder.training.loop import hold_out
from ocl_cli.settings.network import NetworkSettings
from tests.method.encoder.helpers import VARIANTS, accuracy, blocks, same_weights, stirred


def fit(series, **changes):
    settings = NetworkSettings(**{"init": "random", "layers": 1} | changes)
    start = build_encoder(settings, "cpu")
    return start, train_encoder(start, series, settings)


def test_the_target_carries_what_was_learned():
    start, trained = fit([blocks(seed, rows=192) for seed in range(3)], iterations=6)
    new = blocks(7, rows=400)
    assert trained.best_iteration > 0
    assert accuracy(encode(trained.target, new), new) > accuracy(new.values, new) + 0.1
    assert torch.equal(encode(start, new), new.values)


@pytest.mark.parametrize("timed", [True, False])
def test_noise_in_a_shared_order_keeps_the_start(timed):
    noise = [replace(blocks(seed, noise=1e3, timed=timed), labels=blocks().labels) for seed in range(4)]
    start, trained = fit(noise, init="zero", layers=None)
    assert same_weights(trained.target, start)
    assert 1 < len(trained.history) < 9 if timed else not trained.history


@pytest.mark.parametrize("preset", ["anchored", "paper"])
def test_one_seed_gives_one_result(preset):
    series, results = [blocks(seed, columns=16) for seed in range(3)], []
    for outside, seed in enumerate((0, 0, 1)):
        torch.manual_seed(outside)
        results.append(fit(series, preset=preset, iterations=2, random_seed=seed)[1])
    assert results[0].history == results[1].history != results[2].history
    assert same_weights(results[0].target, results[1].target)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("preset", ["anchored", "paper"])
def test_every_variant_learns(preset, variant):
    series = [blocks(seed, rows=64 + 8 * seed, columns=16 + seed * (preset == "paper")) for seed in range(3)]
    history = fit(series, preset=preset, variant=variant, iterations=3)[1].history
    assert history[-1]["validation_loss"] < history[0]["validation_loss"]


def test_the_published_target_follows_at_one_over_psi():
    series = [blocks(seed, columns=16) for seed in range(3)]
    start, once = fit(series, preset="paper", iterations=1)
    twice = fit(series, preset="paper", iterations=2)[1]
    networks = (start, once.online, twice.online, twice.target)
    for zero, first, second, target in zip(*(one.parameters() for one in networks), strict=True):
        assert_close(target, second / 2 + (first / 2 + zero / 2) / 2)


def test_steps_are_adams():
    series, reference = blocks(columns=16)[None], stirred(preset="paper")
    learner, adam = Learner(reference), torch.optim.Adam(reference.parameters(), 0.01, foreach=True)
    for _ in range(3):
        for network in (learner.online, reference):
            network.zero_grad()
            network(series).square().mean().backward()
        learner.step(0.01)
        adam.step()
    assert same_weights(learner.online, reference)


@pytest.mark.parametrize(("count", "run_rows"), [(1, 96), (2, 24), (2, 96), (5, 24)])
def test_training_and_validation_share_no_label(count, run_rows):
    series = [blocks(seed, run_rows=run_rows) for seed in range(count)]
    parts = hold_out(series, torch.Generator())
    training, validation = (
        {float(x) for one in part for x in one.values[one.classes >= 0, 0]} for part in parts
    )
    assert not training & validation
    assert len(training) + len(validation) == 96 * count
    assert len(training) > len(validation) > 0


def test_nothing_to_learn_from_keeps_the_start():
    for series, changes in [(replace(blocks(), labels=None), {}), (blocks(), {"iterations": 0})]:
        start, trained = fit([series] * 3, **changes)
        assert same_weights(trained.target, start)


def test_fitting_notes_how_long_labels_last():
    series = replace(blocks(), labels=torch.tensor([0] * 4 + [1] * 4 + [2] * 16).repeat(4))
    start, trained = fit([series] * 3, iterations=0)
    seconds = (8 * 8 * 32) ** (1 / 3)
    assert_close(trained.target.timing, torch.tensor([1, math.log(seconds / 8), 2 / 3]))
    assert not start.timing.any()


def test_scarce_labels_do_not_break_fitting():
    labels = torch.full((1500,), -1).index_fill(0, torch.tensor([3]), 1)
    history = fit([replace(blocks(rows=1500, run_rows=1500), labels=labels)] * 2, iterations=1)[1].history
    assert history[-1]["validation_loss"] == 0


def test_the_paper_preset_warns_of_a_shared_order(caplog):
    own_orders = [blocks(seed, rows=400, columns=16) for seed in range(4)]
    assert not fit(own_orders, preset="paper", iterations=0)[1].notes
    shared = [replace(one, labels=own_orders[0].labels) for one in own_orders]
    assert not fit(shared, preset="paper", iterations=0, variant="no-positions")[1].notes
    assert not caplog.records
    assert "absolute positions" in fit(shared, preset="paper", iterations=0)[1].notes[0]
    assert "absolute positions" in caplog.text


def test_a_full_gpu_gives_recomputation_and_then_a_clear_error(monkeypatch):
    series, embedded = [blocks(seed, columns=16) for seed in range(3)], recipes._embedded
    roomy = fit(series, preset="paper", iterations=2)[1]

    def cramped(encoder, one):
        if torch.is_grad_enabled() and not (encoder.saves_memory and recomputing_fits):
            raise torch.OutOfMemoryError
        return embedded(encoder, one)

    monkeypatch.setattr(recipes, "_embedded", cramped)
    recomputing_fits = True
    assert same_weights(fit(series, preset="paper", iterations=2)[1].target, roomy.target)
    recomputing_fits = False
    with pytest.raises(OclError, match="--device cpu"):
        fit(series, preset="paper")

"""The group's discriminant, its adaptation in the encoder, and the choice between that and the search."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ocl_cli.method import fit, load_model, merge
from ocl_cli.method.alignment.evidence.discriminant import discriminant
from ocl_cli.method.alignment.evidence.templates import ClassTemplates, Scatter
from ocl_cli.method.constants import Constants
from ocl_cli.method.encoder import Adaptation, OwnSamples, Series, Steps
from ocl_cli.participant import Labelled, Participant
from ocl_cli.settings.method import MethodSettings
from ocl_cli.warnings import LeakageWarning

QUICK = MethodSettings(iterations=0, restarts=30)
SEEDS = st.integers(0, 2**16)


def accuracy(model, people):
    return np.mean([(model.decode(one.participant).predicted == one.labels).mean() for one in people])


@given(SEEDS, st.integers(2, 5), st.integers(3, 12))
def test_sums_over_participants_give_the_discriminant_of_the_pooled_rows(seed, classes, features):
    torch.manual_seed(seed)
    labels, constants = torch.eye(classes).repeat(4, 1), Constants()
    people = [torch.randn(len(labels), features) / features**0.5 for _ in range(3)]
    parts = [ClassTemplates.of(labels.T @ rows / 4, labels, Scatter.of(rows, labels)) for rows in people]
    weights, _ = discriminant(parts[0].plus(parts[1]).plus(parts[2]), torch.eye(features), constants)
    rows, pooled = torch.cat(people), labels.repeat(3, 1)
    means = pooled.T @ rows / 12
    residuals = rows - pooled @ means
    penalty = constants.feature_penalty / features + constants.row_penalty / len(rows)
    expected = torch.linalg.solve(
        residuals.T @ residuals / len(rows) + penalty * torch.eye(features), means.T
    )
    torch.testing.assert_close(weights / weights.norm(), expected / expected.norm(), atol=1e-4, rtol=1e-3)


def layers(seed, runs, classes=3, room=None):
    torch.manual_seed(seed)
    rows = 6 * runs
    basis, evidence = torch.linalg.qr(torch.randn(rows, 5))[0], torch.randn(rows, classes)
    nothing = torch.zeros(classes), torch.zeros(rows, classes)
    own = OwnSamples(basis, torch.rand(5) + 0.1, evidence, *nothing, room, 0, Steps(0.5, 1, 1), Constants())
    return Adaptation(Series(evidence, torch.arange(rows) % runs, None, torch.ones(rows).bool(), own=own))


@given(SEEDS, st.integers(1, 4))
def test_attention_is_the_whitened_kernel_without_pairs_from_one_run(seed, runs):
    adaptation, values = layers(seed, runs), torch.rand(6 * runs, 3)
    own, same = adaptation.own, adaptation.series.runs == adaptation.series.runs[:, None]
    kernel = own.basis * (own.eigenvalues / (own.eigenvalues + 0.5)) @ own.basis.T
    expected = (kernel * ~same) @ (values - same.float() @ values / 6)
    torch.testing.assert_close(adaptation.attend(values[None], torch.tensor([0.5]))[0], expected)


@given(SEEDS, st.floats(2, 12))
def test_the_prior_holds_a_crowded_class_back_and_fills_none_up(seed, room):
    adaptation = layers(seed, 2, room=torch.tensor([room, 12, 12]))
    chances, offsets = adaptation.balance(adaptation.evidence + torch.tensor([2, 0, -20]), 100)
    assert offsets.max() <= 0 and chances[0, :, 0].sum() < room + 0.05 and chances[0, :, 2].sum() < 0.01


def test_adaptation_beats_the_evidence_where_patterns_are_partly_personal(labelled):
    people = labelled(participants=12, classes=8, trials=1, runs=6, anatomy="common", shared_anatomy=0.3)
    model = fit(people[:6], QUICK, constants=Constants(search_margin=1))
    route = model.aligner.route
    unadapted = replace(model.aligner, route=replace(route, steps=replace(route.steps, strength=0)))
    assert accuracy(model, people[6:]) > accuracy(replace(model, aligner=unadapted), people[6:]) + 0.03


def test_the_search_stays_where_the_common_space_carries_nothing(labelled):
    people = labelled(participants=9, classes=4, runs=4, voxels=150, anatomy="common", shared_anatomy=0)
    model = fit(people[:6], QUICK)
    assert model.aligner.route is None and accuracy(model, people[6:]) > 0.85


def test_a_hundred_classes_in_two_runs_are_decoded(labelled):
    design = {"classes": 100, "runs": 2, "trials": 1, "voxels": 2000, "shared_anatomy": 0.8, "signal": 3}
    people = labelled(participants=5, anatomy="common", **design)
    assert accuracy(fit(people[:4], QUICK), people[4:]) > 0.8


@pytest.mark.parametrize("runs", [1, 2, 6])
def test_many_classes_of_noise_in_a_shared_order_score_chance(labelled, runs):
    design = {"classes": 12, "runs": runs, "trials": 2, "signal": 0, "order": "shared"}
    people = labelled(participants=24, anatomy="common", **design)
    assert accuracy(fit(people[:6], QUICK), people[6:]) < 1 / 12 + 0.04


def test_a_format_1_model_merges_with_a_new_one():
    folder = Path(__file__).parent / "format_1" / "common_space"
    old, data = load_model(folder), np.load(folder / "participant.npz")
    fields = [data[name] for name in ("samples", "runs", "usable", "voxels")]
    new = Labelled(Participant("new", *fields, old.kind, space=old.space), data["labels"].astype(object))
    site = replace(fit([new], old.settings), encoder=old.encoder)
    with pytest.warns(LeakageWarning):
        assert accuracy(merge([old, site]), [new]) >= accuracy(old, [new]) - 0.05

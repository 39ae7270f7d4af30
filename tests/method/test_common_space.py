"""The group's discriminant, and the choice between the encoder's adaptation and the search."""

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


def test_the_search_stays_where_the_common_space_carries_nothing(labelled):
    people = labelled(participants=9, classes=4, runs=4, voxels=150, anatomy="common", shared_anatomy=0)
    model = fit(people[:6], QUICK)
    assert model.aligner.weights is None and accuracy(model, people[6:]) > 0.85


def test_a_hundred_classes_in_two_runs_are_decoded(labelled):
    design = {"classes": 100, "runs": 2, "trials": 1, "voxels": 2000, "shared_anatomy": 0.8, "signal": 3}
    people = labelled(participants=5, anatomy="common", **design)
    assert accuracy(fit(people[:4], QUICK), people[4:]) > 0.8


@pytest.mark.parametrize("runs", [1, 2, 6])
def test_many_classes_of_noise_in_a_shared_order_score_chance(labelled, runs):
    design = {"classes": 12, "runs": runs, "trials": 2, "signal": 0, "order": "shared"}
    people = labelled(participants=24, anatomy="common", **design)
    assert accuracy(fit(people[:6], MethodSettings(restarts=30)), people[6:]) < 1 / 12 + 0.04


def test_a_format_1_model_merges_with_a_new_one():
    folder = Path(__file__).parent / "format_1" / "common_space"
    old, data = load_model(folder), np.load(folder / "participant.npz")
    fields = [data[name] for name in ("samples", "runs", "usable", "voxels")]
    new = Labelled(Participant("new", *fields, old.kind, space=old.space), data["labels"].astype(object))
    site = replace(fit([new], old.settings), encoder=old.encoder)
    with pytest.warns(LeakageWarning):
        assert accuracy(merge([old, site]), [new]) >= accuracy(old, [new]) - 0.05

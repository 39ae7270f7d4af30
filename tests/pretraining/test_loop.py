import pytest
import torch
from torch.testing import assert_close

from ocl_cli.errors import DataError, OclError
from ocl_cli.method.encoder.training.loss import Embedded
from ocl_cli.pretraining import loop
from ocl_cli.pretraining.plan import Plan
from ocl_cli.pretraining.processes import Processes
from ocl_cli.pretraining.separation import correlations, gaussian_information
from ocl_cli.progress import silent
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.pretraining import PretrainingSettings

DATA = PretrainingSettings(
    batch_size=6, time_points=48, base_voxels=30, groups=(4,), validation_interval=1, validation_batches=1
)


def run(folder, **network):
    plan = Plan(NetworkSettings(**{"layers": 1, "iterations": 2} | network), DATA)
    training = loop.Pretraining(plan, Processes("cpu"))
    training.run(folder / "checkpoint", silent)
    return training


@pytest.mark.parametrize("preset", ["anchored", "paper"])
def test_a_full_gpu_gives_smaller_pieces_and_the_same_losses(tmp_path, monkeypatch, preset):
    whole, real = run(tmp_path, preset=preset), loop.pretraining_loss

    def cramped(online, target, views, *rest, **named):
        if len(views.values) > room:
            raise torch.OutOfMemoryError
        return real(online, target, views, *rest, **named)

    monkeypatch.setattr(loop, "pretraining_loss", cramped)
    room = 2
    assert run(tmp_path, preset=preset).history[-1] == pytest.approx(whole.history[-1], rel=1e-4)
    room = 0
    with pytest.raises(OclError, match="ran out of memory"):
        run(tmp_path, preset=preset)


def test_it_stops_early_and_keeps_the_best_target(tmp_path):
    training = run(tmp_path, preset="paper", iterations=50, patience=2, learning_rate=5.0, target_rate=1.0)
    assert training.iteration == training.best_row["iteration"] + 2 < 50
    assert not all(map(torch.equal, training.best.parameters(), training.learner.target.parameters()))


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(DataError, match="diverged"):
        run(tmp_path, preset="paper", temperature=1e-45)


def test_correlations_are_means_over_pairs():
    vectors = torch.randn(5, 7, generator=torch.Generator().manual_seed(0))
    r = torch.corrcoef(vectors)
    expected = torch.stack([(r[0, 1] + r[2, 3]) / 2, r[:2, 2:4].mean()])
    assert_close(correlations(Embedded(vectors, torch.tensor([0, 0, 1, 1, -1]))), expected)


def test_the_information_measure_reproduces_the_supplements():
    for correlation, information in ((0.763, 0.444), (0.915, 0.900), (0.204, 0.022), (-0.075, 0.003)):
        assert gaussian_information(correlation) == pytest.approx(information, rel=0.06)

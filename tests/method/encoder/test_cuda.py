"""The GPU's own paths, against the CPU's."""

import pytest
import torch
from torch.testing import assert_close

from ocl_cli.method.encoder import attention_by_lag, encode, train_encoder
from ocl_cli.pretraining.loop import Pretraining
from ocl_cli.pretraining.plan import TRAINING, Plan
from ocl_cli.pretraining.processes import Processes
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.pretraining import PretrainingSettings
from tests.method.encoder.helpers import VARIANTS, blocks, stirred

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


def distance(first, second):
    return float((first - second).norm() / second.norm())


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("preset", ["anchored", "paper"])
def test_embeddings_and_losses_equal_the_cpus(preset, variant, timed):
    settings = NetworkSettings(preset=preset, variant=variant, iterations=1)
    series, results = [blocks(seed, columns=21, timed=timed) for seed in range(3)], []
    for device in ("cpu", "cuda"):
        encoder = stirred(preset=preset, variant=variant).to(device)
        results.append((encode(encoder, series[0]), train_encoder(encoder, series, settings).history[1]))
    assert_close(results[1][0], results[0][0], atol=2e-3, rtol=0)
    assert results[1][1] == pytest.approx(results[0][1], rel=0.01)


def test_a_replayed_graph_reads_new_input():
    encoder = stirred(preset="paper", dimensions=128, layers=3)
    series = [blocks(seed, rows=400 + seed, columns=200) for seed in range(3)]
    expected = [encode(encoder, one) for one in series]
    encoder.to("cuda")
    for one, embedding in zip(series, expected, strict=True):
        assert distance(encode(encoder, one), embedding) < 0.01


def test_replayed_and_split_gradients_equal_plain_ones():
    plan = Plan(NetworkSettings(layers=2), PretrainingSettings(batch_size=64, mixed_precision=False))
    training, views = Pretraining(plan, Processes("cuda")), plan.batch(TRAINING, 0, "cuda")
    torch.cuda.reset_peak_memory_stats()
    plain = training.gradient(views)
    needed = torch.cuda.max_memory_allocated()
    training.gradient(views._replace(values=views.values.flip(1)))
    assert distance(training.gradient(views), plain) < 1e-3

    training = Pretraining(plan, Processes("cuda"))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(needed / 2 / torch.cuda.mem_get_info()[1])
    try:
        assert distance(training.gradient(views), plain) < 1e-3
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_attention_by_lag_is_the_cpus_also_once_a_graph_is_recorded():
    encoder, series = stirred(preset="paper", dimensions=128, layers=3), blocks(0, rows=400, columns=200)
    expected = attention_by_lag(encoder, series)[1]
    encoder.to("cuda")
    for _ in range(3):
        encode(encoder, series)
    assert attention_by_lag(encoder, series)[1] == pytest.approx(expected, abs=1e-4)

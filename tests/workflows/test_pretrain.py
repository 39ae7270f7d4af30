import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from ocl_cli.errors import DataError, InputOutputError, OutputError, UsageError
from ocl_cli.method.encoder import build_encoder
from ocl_cli.pretraining.checkpoint import read_checkpoint
from ocl_cli.pretraining.loop import InterruptionError, Pretraining
from ocl_cli.pretraining.plan import TRAINING, Plan
from ocl_cli.pretraining.processes import Processes
from ocl_cli.progress import silent
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.pretraining import PretrainingSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.workflows.pretrain import CHECKPOINT_FILE, pretrain

SMALL = {
    "layers": 1,
    "iterations": 6,
    "batch_size": 4,
    "time_points": 48,
    "base_voxels": 30,
    "groups": 4,
    "validation_interval": 2,
    "validation_batches": 2,
    "device": "cpu",
}


def run(folder, progress=silent, **changes):
    groups = (NetworkSettings, PretrainingSettings, RunSettings)
    return pretrain(folder, *(group.from_dict(SMALL | changes) for group in groups), progress)


def at_iteration(iteration, action):
    return lambda _, done, total: action() if done == iteration else None


def contents(folder):
    names = ("encoder.safetensors", "encoder.json", "loss.tsv", "separation.tsv")
    return [(folder / name).read_bytes() for name in names]


@pytest.fixture(scope="module", params=["anchored", "paper"])
def finished(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    run(folder, preset=request.param)
    return request.param, folder


def test_it_learns_and_writes_a_start(finished):
    preset, folder = finished
    assert (folder / "loss.png").read_bytes().startswith(b"\x89PNG")
    losses = pd.read_table(folder / "loss.tsv")
    assert losses["iteration"].tolist() == [0, 2, 4, 6]
    assert losses["validation_loss"].iloc[-1] < losses["validation_loss"].iloc[0]
    assert pd.read_table(folder / "separation.tsv").dropna()["stage"].tolist() == ["input", "before", "after"]
    assert "--random-seed 0" in json.loads((folder / "encoder.json").read_text())["provenance"]["command"]
    assert build_encoder(NetworkSettings(preset=preset, init=str(folder)), "cpu").pretrained


def test_resuming_after_sigterm_is_exact(finished, tmp_path):
    preset, folder = finished
    with pytest.raises(InterruptionError, match="iteration 3"):
        run(tmp_path, at_iteration(2, lambda: signal.raise_signal(signal.SIGTERM)), preset=preset)
    assert run(tmp_path, preset=preset, dry_run=True)["iterations_done"] == 3
    run(tmp_path, preset=preset)
    assert contents(tmp_path) == contents(folder)


def test_dying_inside_a_write_loses_no_checkpoint(finished, tmp_path, monkeypatch):
    preset, folder = finished

    def half_written(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(InputOutputError):
        run(
            tmp_path,
            at_iteration(3, lambda: monkeypatch.setattr(Path, "write_bytes", half_written)),
            preset=preset,
        )
    monkeypatch.undo()
    assert read_checkpoint(tmp_path / CHECKPOINT_FILE).iteration == 2
    run(tmp_path, preset=preset)
    assert contents(tmp_path) == contents(folder)


def test_other_settings_need_overwrite(tmp_path):
    run(tmp_path, iterations=0)
    before = contents(tmp_path)
    with pytest.raises(OutputError, match="iterations was 0"):
        run(tmp_path, iterations=1)
    assert contents(tmp_path) == before
    assert run(tmp_path, iterations=1, overwrite=True)["iterations"] == 1
    (tmp_path / CHECKPOINT_FILE).unlink()
    with pytest.raises(OutputError, match="already holds"):
        run(tmp_path)


def test_a_damaged_or_foreign_checkpoint_is_named(finished, tmp_path):
    path, good = tmp_path / CHECKPOINT_FILE, (finished[1] / CHECKPOINT_FILE).read_bytes()
    for content in (
        b"",
        good[:-100],
        good[:-4] + b"ruin",
        good.replace(b'iteration\\": 6', b'iteration\\": 5'),
    ):
        path.write_bytes(content)
        with pytest.raises(DataError, match=f"{CHECKPOINT_FILE}: it is damaged"):
            run(tmp_path)
    save_file({"weight": torch.ones(2)}, path)
    with pytest.raises(OutputError, match=f"In the way.*{CHECKPOINT_FILE}"):
        run(tmp_path, overwrite=True)


def test_only_the_results_that_it_wrote_are_replaced(tmp_path):
    (tmp_path / "loss.png").write_text("mine")
    with pytest.raises(OutputError, match=r"In the way.*loss\.png"):
        run(tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["loss.png"]
    (tmp_path / "loss.png").rename(tmp_path / "mine.png")
    run(tmp_path, iterations=0)
    (tmp_path / "logs/checksums/pretrain.sha256").unlink()  # Releases up to 0.2.1 wrote none.
    run(tmp_path, iterations=0)
    assert (tmp_path / "mine.png").read_text() == "mine"
    (tmp_path / "loss.tsv").write_text("edited")
    with pytest.raises(OutputError, match=r"In the way.*loss\.tsv"):
        run(tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"encoder": "none"},
        {"batch_size": 3},
        {"preset": "paper", "base_voxels": 8},
        {"preset": "paper", "groups": 40},
    ],
)
def test_impossible_plans_write_nothing(tmp_path, changes):
    with pytest.raises(UsageError):
        run(tmp_path / "out", **changes)
    assert not (tmp_path / "out").exists()


def test_two_processes_train_on_the_mean_of_their_gradients(tmp_path):
    values = SMALL | {"iterations": 1, "preset": "paper"}
    flags = [word for name, value in values.items() for word in (f"--{name}", str(value))]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    command = [*launcher, *loopback, "-m", "ocl_cli", "pretrain", str(tmp_path), *flags]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr

    plan = Plan(NetworkSettings.from_dict(values), PretrainingSettings.from_dict(values))
    alone = Pretraining(plan, Processes("cpu"))
    gradient = sum(alone.gradient(plan.batch(TRAINING, rank, "cpu"))[:-1] for rank in range(2)) / 2
    stored = read_checkpoint(tmp_path / CHECKPOINT_FILE).tensors
    means = torch.cat([stored[f"mean.{name}"].flatten() for name, _ in alone.start.named_parameters()])
    # After one step, Adam's running mean is a tenth of the gradient.
    torch.testing.assert_close(10 * means, gradient, atol=1e-5, rtol=1e-3)
    assert (tmp_path / "encoder.safetensors").exists()

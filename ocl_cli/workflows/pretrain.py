"""`ocl pretrain`: train an encoder on synthetic views, and write a folder for `--init`."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

from ocl_cli import __version__
from ocl_cli.atomic import atomic_path, write_text
from ocl_cli.errors import DataError, OutputError
from ocl_cli.locks import locked
from ocl_cli.method import resolve_device
from ocl_cli.method.devices import enough_memory
from ocl_cli.method.encoder.storage import DESCRIPTION_FILE, save_encoder
from ocl_cli.pretraining.checkpoint import Checkpoint, read_checkpoint
from ocl_cli.pretraining.loop import Pretraining
from ocl_cli.pretraining.plan import Plan
from ocl_cli.pretraining.processes import joined, process_count
from ocl_cli.pretraining.separation import separation
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.base import flag
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.pretraining import PretrainingSettings
from ocl_cli.settings.running import RunSettings

logger = logging.getLogger(__name__)

CHECKPOINT_FILE = "checkpoint.safetensors"


def pretrain(
    out_dir: Path,
    network: NetworkSettings,
    pretraining: PretrainingSettings,
    running: RunSettings,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Train, or continue the run whose checkpoint lies in `out_dir`."""
    plan, device = Plan(network, pretraining, process_count()), resolve_device(running.device)
    if running.dry_run:
        return _preview(plan, _resumable(out_dir, plan, running.overwrite), device)
    with joined(device) as processes:
        run, path = Pretraining(plan, processes), out_dir / CHECKPOINT_FILE
        with locked(path) if processes.rank == 0 else nullcontext():
            processes.wait()
            checkpoint = _resumable(out_dir, plan, running.overwrite)
            progress("Pretraining", 0, plan.iterations)
            if checkpoint is not None:
                logger.info("Resuming after iteration %d.", checkpoint.iteration)
                run.resume(checkpoint)
            run.run(path, progress)
            return _write_results(run, out_dir) if processes.rank == 0 else {}


def _resumable(out_dir: Path, plan: Plan, overwrite: bool) -> Checkpoint | None:
    """The checkpoint of this very plan. Anything else in its place is an error, unless it may be replaced."""
    path = out_dir / CHECKPOINT_FILE
    if not path.exists():
        if (out_dir / DESCRIPTION_FILE).exists() and not overwrite:
            raise OutputError(
                f"{out_dir} already holds an encoder.\nChoose another folder, or give --overwrite."
            )
        return None
    try:
        checkpoint = read_checkpoint(path)
    except DataError:
        if overwrite:
            return None
        raise
    wanted = plan.to_dict()
    changes = [f"{name} was {was}" for name, was in checkpoint.plan.items() if wanted.get(name) != was]
    if changes and not overwrite:
        raise OutputError(
            f"{path} was made with other settings: {'; '.join(changes)}.\n"
            "Repeat them to resume, choose another folder, or start afresh with --overwrite."
        )
    return None if changes else checkpoint


def _preview(plan: Plan, checkpoint: Checkpoint | None, device: str) -> dict[str, Any]:
    return {
        "generator": "published" if plan.network.reads_voxels else "realistic",
        "device": device,
        "iterations": plan.iterations,
        "iterations_done": 0 if checkpoint is None else checkpoint.iteration,
        "views_per_iteration": plan.batch_size * plan.processes,
        "time_points": plan.rows,
    }


def _write_results(run: Pretraining, out_dir: Path) -> dict[str, Any]:
    with enough_memory("measuring the result"):
        stages = {"input": None, "before": run.start, "after": run.best}
        rows = [
            {"stage": name} | separation(one, run.plan, run.processes.device) for name, one in stages.items()
        ]
    history = pd.DataFrame(run.history)
    for name, table in (("loss.tsv", history), ("separation.tsv", pd.DataFrame(rows))):
        write_text(out_dir / name, table.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.5f"))
    with atomic_path(out_dir / "loss.png") as temporary:
        _loss_curve(history).savefig(temporary)
    outcome = {
        "iterations": run.iteration,
        "best_iteration": run.best_row["iteration"],
        "validation_loss": run.best_row["validation_loss"],
    }
    save_encoder(run.best, out_dir, _provenance(run) | outcome)
    return {"encoder": str(out_dir), "loss_curve": str(out_dir / "loss.png"), **outcome, "separation": rows}


def _provenance(run: Pretraining) -> dict[str, Any]:
    device = run.best.device
    return {
        "command": _command(run.plan),
        "settings": run.plan.to_dict(),
        "ocl": __version__,
        "torch": str(torch.__version__),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
    }


def _command(plan: Plan) -> str:
    """The command that repeats this plan: its seed, and each setting that is not at its default."""
    words = ["ocl pretrain OUT_DIR"]
    defaults = NetworkSettings().to_dict() | PretrainingSettings().to_dict() | {"random_seed": None}
    for name, value in (plan.network.to_dict() | plan.data.to_dict()).items():
        if value == defaults[name]:
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), *map(str, value if isinstance(value, list) else [value])]
    return " ".join(words)


def _loss_curve(history: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6, 3.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.plot(
        history["iteration"], history["training_loss"].astype(float), ".-", label="training (online network)"
    )
    axes.plot(history["iteration"], history["validation_loss"], ".-", label="validation (target network)")
    axes.set(xlabel="iteration", ylabel="loss")
    axes.legend()
    return figure

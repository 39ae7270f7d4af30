"""`ocl pretrain`: train an encoder on synthetic views, and write a folder for `--init`."""

import logging
import os
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

from ocl_cli import __version__
from ocl_cli.atomic import scratch_folder, write_text, writing
from ocl_cli.bids.derivatives import read_entry
from ocl_cli.bids.derivatives.ownership import Ledger, refuse
from ocl_cli.errors import DataError, OclError, OutputError
from ocl_cli.locks import locked
from ocl_cli.method import resolve_device
from ocl_cli.method.devices import enough_memory
from ocl_cli.method.storage.encoders import DESCRIPTION_FILE, WEIGHTS_FILE, save_encoder
from ocl_cli.pretraining.checkpoint import Checkpoint, read_checkpoint
from ocl_cli.pretraining.loop import Pretraining
from ocl_cli.pretraining.plan import Plan
from ocl_cli.pretraining.processes import joined, process_count
from ocl_cli.pretraining.separation import separation
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.base import flag
from ocl_cli.settings.idle import Idle, idle_pretraining
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.pretraining import PretrainingSettings
from ocl_cli.settings.running import RunSettings

logger = logging.getLogger(__name__)

CHECKPOINT_FILE = "checkpoint.safetensors"
_RESULTS = (DESCRIPTION_FILE, WEIGHTS_FILE, "loss.tsv", "separation.tsv", "loss.png")
_LONGEST_HEADER = 2**24


def pretrain(
    out_dir: Path,
    network: NetworkSettings,
    pretraining: PretrainingSettings,
    running: RunSettings,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Train, or continue the run whose checkpoint lies in `out_dir`."""
    plan, device = Plan(network, pretraining, process_count()), resolve_device(running.device)
    _check_folder(out_dir)
    if "train" not in pretraining.given() and _predates_adaptation(out_dir / CHECKPOINT_FILE):
        plan = replace(plan, data=replace(pretraining, train="over-time"))
    idle = idle_pretraining(network, pretraining, device)
    warned = {"warnings": idle.warn(network.given() | pretraining.given())}
    if running.dry_run:
        return _preview(plan, _resumable(out_dir, plan, idle, running.overwrite), device) | warned
    with joined(device) as processes:
        run, path = Pretraining(plan, processes), out_dir / CHECKPOINT_FILE
        with locked(path) if processes.rank == 0 else nullcontext():
            processes.wait()
            checkpoint = _resumable(out_dir, plan, idle, running.overwrite)
            progress("Pretraining", 0, plan.iterations)
            if checkpoint is not None:
                logger.info("Resuming after iteration %d.", checkpoint.iteration)
                run.resume(checkpoint)
            run.run(path, progress)
            return _write_results(run, idle, out_dir) | warned if processes.rank == 0 else {}


def _predates_adaptation(path: Path) -> bool:
    """Whether a checkpoint is from a release that pretrained only the layers over time."""
    with suppress(OclError):
        return path.is_file() and "train" not in read_checkpoint(path).plan
    return False


def _ledger(out_dir: Path) -> Ledger:
    """Without one, the results are known by the description of the encoder among them."""
    is_pretrained = "ocl" in read_entry(out_dir / DESCRIPTION_FILE, "provenance")
    known = [out_dir / name for name in _RESULTS if is_pretrained]
    return Ledger(out_dir, out_dir / "logs" / "checksums" / "pretrain.sha256", known)


def _check_folder(out_dir: Path) -> None:
    """Refuse to go on if a file is in the way. A checkpoint names its origin in its header."""
    foreign, path = _ledger(out_dir).foreign(out_dir / name for name in _RESULTS), out_dir / CHECKPOINT_FILE
    if path.is_file():
        with writing(path), path.open("rb") as stream:
            header = stream.read(_LONGEST_HEADER)
        foreign += [path] * bool(header and b'"ocl_checkpoint"' not in header)
    elif os.path.lexists(path):
        foreign.append(path)
    refuse(foreign)


def _resumable(out_dir: Path, plan: Plan, idle: Idle, overwrite: bool) -> Checkpoint | None:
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
    changes = [
        f"{name} was {was}" for name, was in idle.drop(checkpoint.plan).items() if wanted.get(name) != was
    ]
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


def _write_results(run: Pretraining, idle: Idle, out_dir: Path) -> dict[str, Any]:
    with enough_memory("measuring the result"):
        stages = {"input": None, "before": run.start, "after": run.best}
        rows = [
            {"stage": name} | separation(one, run.plan, run.processes.device) for name, one in stages.items()
        ]
    history = pd.DataFrame(run.history)
    outcome = {
        "iterations": run.iteration,
        "best_iteration": run.best_row["iteration"],
        "validation_loss": run.best_row["validation_loss"],
    }
    with locked(out_dir / "results"), scratch_folder(out_dir / "results") as staged, writing(out_dir):
        for name, table in (("loss.tsv", history), ("separation.tsv", pd.DataFrame(rows))):
            write_text(staged / name, table.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.5f"))
        _loss_curve(history).savefig(staged / "loss.png")
        save_encoder(run.best, staged, _provenance(run, idle) | outcome)
        _ledger(out_dir).move_in(staged)
    return {"encoder": str(out_dir), "loss_curve": str(out_dir / "loss.png"), **outcome, "separation": rows}


def _provenance(run: Pretraining, idle: Idle) -> dict[str, Any]:
    device = run.best.device
    return {
        "command": _command(run.plan, idle),
        "settings": idle.drop(run.plan.to_dict()),
        "ocl": __version__,
        "torch": str(torch.__version__),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
    }


def _command(plan: Plan, idle: Idle) -> str:
    """The command that repeats this plan: its seed, and each setting that is not at its default."""
    words = ["ocl pretrain OUT_DIR"]
    defaults = NetworkSettings().to_dict() | PretrainingSettings().to_dict() | {"random_seed": None}
    for name, value in idle.drop(plan.network.to_dict() | plan.data.to_dict()).items():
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

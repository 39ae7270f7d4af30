"""The experiments of the paper's supplement, at a small size.

    python -m benchmarks.supplement --preset paper --jobs 12
    python -m benchmarks.supplement --preset anchored --studies fingers haxby

Prints class separation before and after pretraining, the seven ablation variants, and accuracy under added
noise. Each accuracy is followed, in brackets, by that of the same fit on pure noise with the same labels.
"""

import argparse
import logging
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.parallel import Parallel, delayed

from ocl_cli.method import fit
from ocl_cli.method.encoder import build_encoder
from ocl_cli.participant import Labelled
from ocl_cli.pretraining.plan import Plan
from ocl_cli.pretraining.separation import separation
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.pretraining import PretrainingSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.workflows.pretrain import pretrain

VARIANTS = ("no-qr", "no-hash", "no-positions", "lstm")
DECIBELS = (10, 5, 0)
FOLDS = 3
PAPER_PRETRAINING = {"preset": "paper", "iterations": 1500, "learning_rate": 3e-3}
PAPER_ITERATIONS = 100

Studies = dict[tuple[str, bool], list[Labelled]]
"""By name, and by whether the volumes were replaced by noise."""


def load_studies(data: Path, scratch: Path) -> Studies:
    """Two simulated block studies in a common space, and fingers and haxby where `data` holds them."""
    from ocl_cli.bids import open_study
    from ocl_cli.settings.inputs import InputSettings
    from ocl_cli.settings.simulation import SimulationSettings
    from ocl_cli.synthetic.study import simulate_study

    opened = {}
    for order in ("own", "shared"):
        simulation = SimulationSettings(anatomy="common", shared_anatomy=0.8, order=order)
        simulate_study(scratch / order, simulation)
        opened[f"simulated, {order} order"] = open_study(scratch / order, InputSettings())
    if data.is_dir():
        opened["fingers"] = open_study(data / "fingers", InputSettings())
        opened["haxby"] = open_study(data / "haxby", InputSettings(onset_shift=-5, confounds=("none",)))
    return {
        (name, noise): [study.load(one, noise_seed=0 if noise else None).labelled for one in study.names]
        for name, study in opened.items()
        for noise in (False, True)
    }


def pretrain_published(scratch: Path, jobs: int) -> pd.DataFrame:
    """Pretrain each variant into a folder of its name, and return what the full one's runs measured."""
    runs: dict[str, dict[str, Any]] = {variant: {"variant": variant} for variant in ("full", *VARIANTS)}
    runs |= {"target-rate 0.02": {"target_rate": 0.02}, "q-gain 1": {"target_rate": 0.02, "q_gain": 1}}
    running = RunSettings(device="cpu")
    summaries = Parallel(jobs)(
        delayed(pretrain)(
            scratch / name, NetworkSettings(**PAPER_PRETRAINING, **more), PretrainingSettings(), running
        )
        for name, more in runs.items()
    )
    tables = {name: pd.DataFrame(one["separation"]) for name, one in zip(runs, summaries, strict=True)}
    return pd.concat(
        {name: table.set_index("stage") for name, table in tables.items() if name not in VARIANTS}
    )


def shipped_separation() -> pd.DataFrame:
    """The realistic generator's rows, before and after OCL_zero."""
    plan = Plan(NetworkSettings(), PretrainingSettings(validation_batches=24))
    encoders = {"input": None, "after": build_encoder(plan.network, "cpu")}
    return pd.DataFrame({name: separation(one, plan, "cpu") for name, one in encoders.items()}).T


def ablations(preset: Any, scratch: Path) -> dict[str, MethodSettings]:
    """The seven variants. Without pretrained weights of their own, the last four start at random."""
    if preset == "paper":
        full = MethodSettings(preset=preset, init=str(scratch / "full"), iterations=PAPER_ITERATIONS)
        starts = {variant: str(scratch / variant) for variant in VARIANTS}
    else:
        full, starts = MethodSettings(), dict.fromkeys(VARIANTS, "random")
    named = {"OCL_zero": replace(full, iterations=0), "OCL": full, "OCL_pure": replace(full, init="random")}
    return named | {variant: replace(full, variant=variant, init=starts[variant]) for variant in VARIANTS}


def accuracy(study: list[Labelled], settings: MethodSettings, decibels: float | None, fold: int) -> float:
    """The share of one held-out participant's labelled samples that are classified rightly."""
    logging.disable(logging.WARNING)
    if decibels is not None:
        study = [with_noise(one, decibels, seed) for seed, one in enumerate(study)]
    held = study[fold]
    predicted = fit(study[:fold] + study[fold + 1 :], settings).decode(held.participant).predicted
    return float((predicted == held.labels)[held.has_class].mean())


def with_noise(one: Labelled, decibels: float, seed: int) -> Labelled:
    """White noise, this far below each voxel's own variance."""
    samples = np.asarray(one.participant.samples)
    noise = np.random.default_rng(seed).standard_normal(samples.shape, dtype=np.float32)
    noisy = samples + noise * samples.std(0) * 10 ** (-decibels / 20)
    return replace(one, participant=replace(one.participant, samples=noisy))


def accuracies(studies: Studies, variants: dict[str, MethodSettings], jobs: int) -> pd.DataFrame:
    """One row for each variant and noise level, one column for each study."""
    rows: dict[str, tuple[MethodSettings, float | None]] = {
        name: (one, None) for name, one in variants.items()
    }
    rows |= {f"OCL, {level} dB": (variants["OCL"], level) for level in DECIBELS}
    cases = [(row, *study, fold) for row in rows for study in studies for fold in range(FOLDS)]
    table = pd.DataFrame(cases, columns=["row", "study", "noise", "fold"])
    table["accuracy"] = Parallel(jobs)(
        delayed(accuracy)(studies[name, noise], *rows[row], fold) for row, name, noise, fold in cases
    )
    means = table.pivot_table("accuracy", "row", ["noise", "study"], sort=False).map("{:.2f}".format)
    return means[False] + " (" + means[True] + ")"


def report(studies: Studies, preset: str, scratch: Path, jobs: int) -> None:
    """Run everything for one preset, and print its two tables."""
    separated = pretrain_published(scratch, jobs) if preset == "paper" else shipped_separation()
    print(separated.round(3).to_string(), end="\n\n", flush=True)
    print(accuracies(studies, ablations(preset, scratch), jobs).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=["anchored", "paper"], default="paper")
    parser.add_argument("--data", type=Path, default=os.environ.get("OCL_TEST_DATA", "../shared/data"))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--studies", nargs="+", help="Only the studies of these names.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        loaded = load_studies(arguments.data, Path(folder))
        chosen = {
            key: one for key, one in loaded.items() if not arguments.studies or key[0] in arguments.studies
        }
        report(chosen, arguments.preset, Path(folder), arguments.jobs)

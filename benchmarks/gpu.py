"""CUDA against the CPU: first whether they agree, then how fast the GPU is. It needs only simulated data.

    python -m benchmarks.gpu [--skip-paper]

It exits with 1 if a result differs by more than the limits below.
"""

import argparse
import logging
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks import published_size
from benchmarks.reference import reference_study
from ocl_cli.errors import OclError
from ocl_cli.method import Decoding, fit, load_model, merge, resolve_device, save_model
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.simulation import SimulationSettings
from ocl_cli.synthetic.study import simulate_participants
from ocl_cli.warnings import LeakageWarning

LEAST_AGREEMENT = 0.98
MOST_DIFFERENCE = 0.02
MOST_LOSS = 0.05
"""Of accuracy, by fitting on the GPU. The published method is exempt: here it is at chance anywhere."""
PUBLISHED = "published method"
STUDIES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "estimates, native": ({"data": "betaseries"}, {}),
    "volumes, native": ({"signal": 1.5}, {}),
    "volumes, common space and film": ({"anatomy": "common", "film": 200}, {}),
    PUBLISHED: ({"data": "betaseries", "anatomy": "common"}, {"preset": "paper", "iterations": 3}),
}
TIMED = ((10, 760, 0), (10, 760, None), (3, 7600, 0))
"""Participants, volumes, and iterations of fine-tuning."""


def difference(first: Decoding, second: Decoding) -> float:
    """The distance between two embeddings, relative to the length of the second."""
    return float(np.linalg.norm(first.embedding - second.embedding) / np.linalg.norm(second.embedding))


def agreement(folder: Path) -> Iterator[dict[str, Any]]:
    """A model fitted on the GPU, beside itself loaded on the CPU, and beside one fitted on the CPU."""
    for name, (design, changes) in STUDIES.items():
        *training, new = simulate_participants(SimulationSettings(**design))
        settings = MethodSettings(**changes)
        model = fit(training, settings, "cuda")
        save_model(model, folder)
        on_gpu = model.decode(new.participant)
        loaded = load_model(folder, "cpu").decode(new.participant)
        refitted = fit(training, settings, "cpu").decode(new.participant)
        merged = merge([fit(part, settings, "cuda") for part in (training[:2], training[2:])])
        decodings = {"GPU": on_gpu, "CPU": refitted, "merged, GPU": merged.decode(new.participant)}
        yield {
            "study": name,
            "same predictions": (on_gpu.predicted == loaded.predicted).mean(),
            "difference": difference(on_gpu, loaded),
            **{
                f"accuracy, {key}": (own.predicted == new.labels)[new.has_class].mean()
                for key, own in decodings.items()
            },
        }


def disagreeing(table: pd.DataFrame) -> list[str]:
    """The studies in the table of `agreement` that lie beyond a limit."""
    decodes = (table["same predictions"] >= LEAST_AGREEMENT) & (table["difference"] <= MOST_DIFFERENCE)
    fits = (table["accuracy, GPU"] >= table["accuracy, CPU"] - MOST_LOSS) | (table["study"] == PUBLISHED)
    return list(table["study"][~(decodes & fits)])


def timing(folder: Path) -> Iterator[dict[str, Any]]:
    """Fit and embed, with the matrices read from disk."""
    for participants, volumes, iterations in TIMED:
        row: dict[str, Any] = {
            "participants": participants,
            "volumes": volumes,
            "fine-tuned": iterations is None,
        }
        torch.cuda.reset_peak_memory_stats()
        for device in ("cpu", "cuda"):
            seconds = []
            for _ in range(2):
                study, start = reference_study(folder, participants, volumes), time.perf_counter()
                model = fit(study, MethodSettings(iterations=iterations), device)
                with warnings.catch_warnings(action="ignore", category=LeakageWarning):  # Nothing is scored.
                    for one in study:
                        model.decode(one.participant)
                seconds.append(time.perf_counter() - start)
            row[f"{device} seconds"] = min(seconds)
        yield row | {"GPU GB": torch.cuda.max_memory_allocated() / 1e9}


def show(rows: Any) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, na_rep="", float_format="{:.3g}".format), end="\n\n", flush=True)
    return table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--skip-paper", action="store_true", help="leave out the published size")
    arguments = parser.parse_args()
    try:
        resolve_device("cuda")
    except OclError as error:
        parser.error(str(error))
    logging.disable(logging.WARNING)
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {torch.get_num_threads()} CPU threads\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        failed = disagreeing(show(agreement(Path(folder))))
        show(timing(Path(folder)))
    if not arguments.skip_paper:
        differences = show(published_size.measure("cuda"))["difference"]
        if not differences.max() <= MOST_DIFFERENCE:
            failed.append("published size")
    print(f"CUDA and the CPU DISAGREE: {'; '.join(failed)}." if failed else "CUDA and the CPU agree.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

"""The memory that `--dry-run` foretells, beside the peak that the command then reaches. Needs Linux.

    python -m benchmarks.memory [--only NAME ...]

It exits 1 if an estimate is more than 30% off. The formula is in `ocl_cli/planning/memory.py`.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np

CLASSES, RUNS, BLOCK_VOLUMES = 4, 4, 5
TOLERANCE = 0.3
_EVALUATE = "evaluate group --controls noise"


@dataclass(frozen=True)
class Case:
    """A command, and the shape of the study that it runs on."""

    command: str
    participants: int
    samples: int
    voxels: int
    common_space: bool = False
    bold: bool = False
    film: int = 0


CASES = {
    "small": Case("align participant", 6, 80, 500),
    "wide": Case("align group", 40, 32, 200_000, common_space=True),
    "wide-native": Case("align group", 40, 32, 200_000),
    "published": Case("align participant", 10, 760, 20_000, common_space=True, bold=True),
    "long": Case("classify participant --participant-label 01", 5, 2400, 1500, bold=True),
    "large": Case("classify participant --participant-label 01", 3, 800, 150_000, bold=True),
    "film": Case("align group --shared-task film", 8, 160, 60_000, bold=True, film=300),
    "evaluate": Case(f"{_EVALUATE} --nprocs 1", 4, 160, 80_000, common_space=True),
    "workers": Case(f"{_EVALUATE} --nprocs 2 --no-onset-check", 4, 240, 5000, bold=True),
}


def write_study(folder: Path, case: Case) -> None:
    """Class patterns in white noise, uncompressed, which is far quicker to write than `ocl simulate`."""
    rng, rows = np.random.default_rng(0), case.samples // RUNS
    patterns = 0.2 * rng.standard_normal((case.voxels, CLASSES), np.float32)
    space = "_space-MNI152NLin6Asym" * case.common_space
    folder.mkdir(parents=True)
    (folder / "dataset_description.json").write_text('{"Name": "Memory", "DatasetType": "derivative"}')
    (folder / "bold.json").write_text('{"RepetitionTime": 2}')
    for number, run in np.ndindex(case.participants, RUNS):
        stem = folder / f"sub-{number + 1:02d}" / "func" / f"sub-{number + 1:02d}_task-x_run-{run + 1}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        length = BLOCK_VOLUMES if case.bold else 1
        classes = rng.permutation(np.arange(rows // length) % CLASSES)
        values = patterns[:, classes.repeat(length)] + rng.standard_normal((case.voxels, rows), np.float32)
        events = [f"{2 * length * at}\t{2 * length}\tclass{label}\n" for at, label in enumerate(classes)]
        table = f"{stem}_events.tsv" if case.bold else f"{stem}{space}_betaseries.tsv"
        Path(table).write_text("".join(["onset\tduration\ttrial_type\n", *events]))
        _write_image(values, f"{stem}{space}_{'desc-preproc_bold' if case.bold else 'betaseries'}.nii")
        if case.film and not run:
            film = rng.standard_normal((case.voxels, case.film), np.float32)
            _write_image(film, f"{stem}{space}_desc-preproc_bold.nii".replace("_task-x_", "_task-film_"))


def _write_image(values: np.ndarray, path: str) -> None:
    image = nib.Nifti1Image(100 + values.reshape(10, 50, -1, values.shape[1]), np.diag([2.0, 2, 2, 1]))
    image.header.set_zooms((2, 2, 2, 2))
    image.to_filename(path)


def peak_bytes(command: list[str]) -> int:
    """The greatest resident memory of a command and its workers together, looked at 20 times a second."""
    process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(OSError, IndexError):  # A process has just ended.
            children = Path(f"/proc/{process.pid}/task").glob("*/children")
            family = [process.pid, *(pid for path in children for pid in path.read_text().split())]
            together = sum(_status_bytes(pid, "VmRSS") for pid in family)
            peak = max(peak, together, _status_bytes(process.pid, "VmHWM"))
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


def _status_bytes(pid: int | str, field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def measure(case: Case) -> tuple[float, float]:
    """The estimate and the peak, in GB."""
    with tempfile.TemporaryDirectory() as temporary:
        study, (name, *rest) = Path(temporary, "study"), case.command.split()
        write_study(study, case)
        command = [sys.executable, "-m", "ocl_cli", name, str(study), f"{temporary}/out", *rest]
        command += ["--device", "cpu", "--iterations", "1", "--quiet"]
        dry_run = json.loads(subprocess.check_output([*command, "--dry-run", "--json"]))
        return dry_run["memory_gb"], peak_bytes(command) / 1e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    errors = []
    for name in parser.parse_args().only:
        estimate, peak = measure(CASES[name])
        errors.append(estimate / peak - 1)
        print(f"{name:<12} estimate {estimate:4.1f} GB  peak {peak:5.2f} GB  {errors[-1]:+4.0%}", flush=True)
    return int(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())

"""The time of `ocl evaluate`, beside a scikit-learn loop and beside the release 0.2.1.

    python -m benchmarks.evaluation [--only PART ...] [--release DIR] [--device cuda]

Times are CPU seconds of the whole command on one thread or, with a GPU, its wall time. `--release` is a
checkout of commit 59376ab. It needs Linux, takes about two hours, and exits with 1 if a figure
misses its aim.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn import datasets
from scipy.spatial import KDTree
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from ocl_cli.bids import open_study
from ocl_cli.evaluation.baselines.features import on_voxels
from ocl_cli.evaluation.cross_validation.folds import outer_folds
from ocl_cli.imaging.grids import VolumeGrid
from ocl_cli.method.numerics.standardise import standardised
from ocl_cli.method.voxels import common_voxels
from ocl_cli.settings.evaluation import EvaluationSettings
from ocl_cli.settings.inputs import InputSettings

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("OCL_TEST_DATA", ROOT.parent / "shared/data"))
FLAGS = {
    "pain": ("--confounds", "none"),
    "matching": ("--calibration-run", 1),
    "haxby": ("--onset-shift", -5),
    "cerebellum": (),
    "episodes": (),
    "fingers": (),
    "hands": (),
    "memory": ("--task", "one", "--calibration-run", 1, 2),
}
ALONE = ("--baselines", "none", "--controls", "none")
Part = Callable[[Path], tuple[dict, bool]]
"""From a folder for outputs to its figures, and whether they meet their aim."""


class Evaluated(NamedTuple):
    summary: dict
    seconds: float
    peak_gb: float

    @property
    def score(self) -> float:
        """ocl's balanced accuracy on the real data."""
        return round(self.summary["scores"][0]["balanced_accuracy"], 3)


def evaluate(study: Path, out: Path, *words: object, tree: Path = ROOT, device: str = "cpu") -> Evaluated:
    """Run the command of the checkout `tree`."""
    command = [sys.executable, "-m", "ocl_cli", "evaluate", study, out, "group", *words, "--device", device]
    command += ["--overwrite", "--json", "--quiet", *["--nprocs", 1] * (device == "cpu")]
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(tree)}
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, cwd=tree, env=environment) as process:
        printed, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    seconds = usage.ru_utime + usage.ru_stime if device == "cpu" else time.perf_counter() - start
    return Evaluated(json.loads(printed), round(seconds, 1), round(usage.ru_maxrss / 1e6, 2))


def estimated(study: Path, out: Path, *words: object) -> int:
    """The seconds that a dry run expects."""
    return round(60 * evaluate(study, out, *words, "--dry-run").summary["minutes"])


def regions(folder: Path, options: argparse.Namespace) -> tuple[dict, bool]:
    """The 32 regions of cerebellum in four folds. The peer's time leaves out reading the data."""
    study, atlas = DATA / "cerebellum", DATA / "cerebellum/atlas_dseg.nii.gz"
    opened = open_study(study, InputSettings(regions=atlas))
    people = [opened.load(name) for name in opened.names]
    owners = np.concatenate([[one.participant.name] * len(one.labels) for one in people])
    labels = np.concatenate([one.labels for one in people]).astype(str)
    folds = outer_folds(dict.fromkeys(opened.names), EvaluationSettings(folds=4), 0)
    splits = [[np.flatnonzero(np.isin(owners, side)) for side in (one.training, one.test)] for one in folds]
    peer, theirs = 0.0, []
    for name in people[0].regions:
        inside = [one.in_region(name).participant for one in people]
        voxels = common_voxels(inside)
        samples = np.vstack([on_voxels(one, standardised(one), voxels) for one in inside])
        start = time.process_time()
        theirs.append(cross_val_score(SVC(kernel="linear"), samples, labels, cv=splits).mean())
        peer += time.process_time() - start
    words = study, folder / "regions", "--regions", atlas, "--folds", 4
    default, alone = (evaluate(*words, *flags, device=options.device) for flags in ((), ALONE))
    ours = [row["balanced_accuracy"] for row in default.summary["regions"] if row["region"] != "all"]
    return {
        "SVC loop, seconds": round(peer, 1),
        "default: seconds, times the loop": (default.seconds, round(default.seconds / peer, 1)),
        "no baselines and controls: the same": (alone.seconds, round(alone.seconds / peer, 1)),
        "dry run's estimates": (estimated(*words), estimated(*words, *ALONE)),
        "mean accuracy over regions: ocl, SVC": (f"{np.mean(ours):.3f}", f"{np.mean(theirs):.3f}"),
        "all regions combined, the best region": (default.score, round(max(ours), 3)),
    }, default.seconds <= 7 * peer and alone.seconds <= 1.5 * peer


def release(folder: Path, options: argparse.Namespace) -> tuple[dict, bool]:
    """The default evaluation of some real sets."""
    if not options.release:
        return {"not run": "give --release"}, False
    words = {name: (DATA / name, folder / name, *FLAGS[name]) for name in options.sets}
    before = {
        name: evaluate(*own, tree=options.release, device=options.device) for name, own in words.items()
    }
    now = {name: evaluate(*own, device=options.device) for name, own in words.items()}
    ratios = {name: round(now[name].seconds / before[name].seconds, 3) for name in words}
    return {
        name: f"{now[name].seconds} s against {before[name].seconds} s ({ratios[name]} x); the dry run "
        f"expects {estimated(*own)} s; accuracy {now[name].score} against {before[name].score}"
        for name, own in words.items()
    }, max(ratios.values()) <= 0.2


def search(folder: Path, options: argparse.Namespace) -> tuple[dict, bool]:
    """Balanced accuracy without and with the quick search, in three or four folds."""
    scores = {}
    for name, flags in FLAGS.items():
        words = (
            DATA / name,
            folder / name,
            *flags,
            *ALONE,
            "--folds",
            3 if name == "haxby" else 4,
            "--no-maps",
        )
        scores[name] = [
            evaluate(*words, "--search", one, device=options.device).score for one in ("off", "quick")
        ]
    gain = float(np.mean([quick - off for off, quick in scores.values()]))
    return scores | {"mean gain": round(gain, 4)}, gain < 0.005


def whole_brain(folder: Path) -> tuple[Path, VolumeGrid, np.ndarray, np.ndarray]:
    """20 people with 8 classes in 240 trials, on the MNI brain mask at 3 mm, with patterns in one ball.

    Returns the mask's file in `folder`, its grid and voxels, and their distances from the ball's centre.
    """
    mask, generator = datasets.load_mni152_brain_mask(3), np.random.default_rng(0)
    grid, voxels = VolumeGrid(mask.shape, mask.affine), np.flatnonzero(mask.get_fdata().ravel(order="F"))
    points = nib.affines.apply_affine(grid.affine, grid.indices(voxels))
    distances = np.linalg.norm(points - (40, -60, -10), axis=1)
    patterns = 0.15 * generator.standard_normal((len(voxels), 8)) * (distances < 10)[:, None]
    order = np.arange(240) % 8
    for person in range(1, 21):
        (func := folder / f"sub-{person:02}/func").mkdir(parents=True)
        stem = func / f"sub-{person:02}_task-x_space-MNI152NLin2009aSym_betaseries"
        values = generator.standard_normal((len(voxels), len(order)), np.float32) + patterns[:, order]
        image = grid.image(np.rint(20 * values), voxels)
        nib.Nifti1Image(np.asarray(image.dataobj).astype(np.int8), grid.affine).to_filename(f"{stem}.nii")
        table = pd.DataFrame({"trial_type": order, "run": 1 + np.arange(len(order)) // 40})
        table.to_csv(f"{stem}.tsv", sep="\t", index=False)
    (folder / "dataset_description.json").write_text('{"Name": "Brain", "DatasetType": "derivative"}')
    mask.to_filename(folder / "brain.nii.gz")
    return folder / "brain.nii.gz", grid, voxels, distances


def atlas(folder: Path, options: argparse.Namespace) -> tuple[dict, bool]:
    """ocl alone on 50 and on all 400 parcels of a simulated whole brain, in four folds."""
    _, grid, voxels, _ = whole_brain(study := folder / "brain")
    places = grid.indices(voxels)
    centres = places[np.random.default_rng(0).choice(len(places), 400, replace=False)]
    grid.image(1 + KDTree(centres).query(places)[1], voxels).to_filename(path := study / "atlas_dseg.nii.gz")
    words = study, folder / "parcels", "--regions", path, "--folds", 4, *ALONE
    runs = {n: evaluate(*words, "--mask-label", *range(1, n + 1), device=options.device) for n in (50, 400)}
    figures = {f"{n} parcels: seconds, peak GB": (one.seconds, one.peak_gb) for n, one in runs.items()}
    figures["dry run's estimate for 400"] = estimated(*words)
    return figures, runs[400].seconds <= 1.1 * 8 * runs[50].seconds and runs[400].peak_gb < 4


PARTS = {part.__name__: part for part in (regions, release, search, atlas)}


def run_parts(parts: Mapping[str, Part]) -> int:
    """Print each part's figures, and return the exit code."""
    missed = False
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for name, part in parts.items():
            figures, is_met = part(Path(folder))
            missed |= not is_met
            print(f"{name}: {'met' if is_met else 'MISSED'}")
            print(*(f"  {key}: {value}" for key, value in figures.items()), sep="\n", flush=True)
    return int(missed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--release", type=lambda text: Path(text).resolve(), help="a checkout of 0.2.1")
    parser.add_argument("--sets", nargs="+", choices=FLAGS, default=list(FLAGS)[:4], help="for that part")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    return run_parts({name: partial(PARTS[name], options=options) for name in options.only})


if __name__ == "__main__":
    sys.exit(main())

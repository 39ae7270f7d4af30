"""Regions and searchlights: accuracy and speed on real data, false positives, and a whole brain's memory.

    python -m benchmarks.where [--only PART ...] [--keep DIR]

Times are CPU seconds on one thread. It needs Linux, takes about half an hour, and exits with 1 if a figure
misses its aim.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.decoding import SearchLight
from scipy import ndimage, stats
from sklearn.linear_model import RidgeClassifier

from benchmarks.evaluation import DATA, Part, evaluate, run_parts, whole_brain
from benchmarks.verdict import evaluated
from ocl_cli.bids import open_study
from ocl_cli.evaluation.cohort import Scorable
from ocl_cli.evaluation.cross_validation.folds import outer_folds
from ocl_cli.evaluation.cross_validation.tasks import FoldTask
from ocl_cli.evaluation.places import Places
from ocl_cli.evaluation.reading import read_cohort
from ocl_cli.evaluation.searchlight.sweep import sweep
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.imaging.grids import VolumeGrid
from ocl_cli.method.numerics.standardise import standardised
from ocl_cli.method.voxels import columns_of
from ocl_cli.participant import Participant
from ocl_cli.progress import silent
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings
from ocl_cli.settings.inputs import InputSettings

RADIUS, NULL_STUDIES = 6, 100
CUBE = VolumeGrid((6, 6, 6), np.diag([3.0, 3, 3, 1]))


def ours(out: Path, name: str) -> pd.DataFrame:
    """ocl's rows of one of an evaluation's tables, on the real data."""
    table = pd.read_csv(out / f"group/{name}.tsv", sep="\t", dtype={"region": str}).query("method == 'ocl'")
    return table.query("control == 'none'") if "control" in table else table


def searchlight(folder: Path) -> tuple[dict, bool]:
    """One pass over cerebellum beside nilearn's, on the same standardised samples, spheres and folds."""
    study = open_study(DATA / "cerebellum", InputSettings())
    recordings, cohort = read_cohort(study, study.names, silent)
    folds = outer_folds(dict.fromkeys(cohort), EvaluationSettings(folds=4), 0)
    grid, start = recordings[study.names[0]].grid, time.process_time()
    spheres = Places("spheres", radius=RADIUS, grid=grid).among(list(recordings.values())).spheres
    batches = [spheres.members[first : first + 1024] for first in range(0, len(spheres), 1024)]
    tasks, voxels = [FoldTask("ocl", fold, TrialSettings()) for fold in folds], np.sort(spheres.centres)
    scores = [sweep(cohort, one, tasks, "cpu")["balanced"] for one in batches]
    seconds, accuracy = time.process_time() - start, np.hstack(scores).mean(axis=0)

    samples = []
    for one in cohort.values():
        samples.append(np.zeros((len(one.labels), len(voxels)), np.float32))
        columns, places = columns_of(one.participant, voxels)
        samples[-1][:, places] = standardised(one.participant)[:, columns]
    owners = np.concatenate([[name] * len(one.labels) for name, one in cohort.items()])
    splits = [[np.flatnonzero(np.isin(owners, side)) for side in (f.training, f.test)] for f in folds]
    mask, image = grid.image(np.ones(len(voxels)), voxels), grid.image(np.vstack(samples).T, voxels)
    peer = SearchLight(mask, radius=RADIUS + 1e-3, estimator=RidgeClassifier(), cv=splits, scoring="accuracy")
    labels = np.unique(np.concatenate([one.labels for one in cohort.values()]), return_inverse=True)[1]
    start = time.process_time()
    theirs = peer.fit(image, labels).scores_.ravel(order="F")[voxels]
    peer_seconds = time.process_time() - start
    summary, whole, _ = evaluate(
        DATA / "cerebellum", folder / "spheres", "--searchlight", RADIUS, "--folds", 4
    )
    return {
        "spheres": len(voxels),
        "one pass, seconds: ocl, nilearn": (round(seconds, 1), round(peer_seconds, 1)),
        "mean accuracy: ocl, nilearn": (f"{accuracy.mean():.3f}", f"{theirs.mean():.3f}"),
        "best sphere: ocl, nilearn": (f"{accuracy.max():.3f}", f"{theirs.max():.3f}"),
        "whole command, seconds": whole,
        "verdict": summary["verdict"][0],
    }, 10 * seconds <= peer_seconds and whole < peer_seconds and accuracy.mean() >= theirs.mean()


def regions(folder: Path) -> tuple[dict, bool]:
    """The 32 regions of cerebellum beside its whole mask and one region alone."""
    study, atlas = DATA / "cerebellum", DATA / "cerebellum/atlas_dseg.nii.gz"
    words = ("--folds", 4, "--baselines", "none", "--controls", "none")
    summary = evaluate(study, folder / "regions", *words, "--regions", atlas)[0]
    evaluate(study, folder / "whole", *words, "--mask", atlas, "--mask-label", *range(1, 33))
    evaluate(study, folder / "one", *words, "--mask", atlas, "--mask-label", 10)
    each = ours(folder / "regions", "regions").set_index("region").balanced_accuracy
    whole, alone = (ours(folder / name, "summary").balanced_accuracy.item() for name in ("whole", "one"))
    return {
        "accuracy: all, whole mask": (f"{each['all']:.3f}", f"{whole:.3f}"),
        "region 10: among the regions, alone": (f"{each['10']:.6f}", f"{alone:.6f}"),
        "verdict": summary["verdict"][:2],
    }, each["all"] >= whole and each["10"] == alone


def memory(folder: Path) -> tuple[dict, bool]:
    """Two regions in native space, with an atlas for each participant."""
    words = ("--task", "one", "--calibration-run", 1, 2, "--baselines", "linear")
    atlas = DATA / "memory/masks/sub-{subject}_dseg.nii.gz"
    summary = evaluate(DATA / "memory", folder / "memory", *words, "--controls", "none", "--regions", atlas)[
        0
    ]
    scores = {row["region"]: round(row["balanced_accuracy"], 3) for row in summary["regions"]}
    return scores | {"verdict": summary["verdict"]}, scores["V3AB"] > scores["sPCS"]


def small_study(seed: int, planted: float = 0.0) -> dict[str, Scorable]:
    """Eight people with smooth noise and one order of classes. In two of three studies they also have strong
    patterns of their own, which carry to nobody. Shared patterns are `planted` in the first 54 voxels."""
    generator, classes = np.random.default_rng(seed), 2 + seed % 2 * 2
    order, cohort = np.tile(np.arange(classes), 24 // classes), {}

    def smooth(count: int) -> np.ndarray:
        fields = ndimage.gaussian_filter(generator.standard_normal((count, *CUBE.shape)), (0, 0.6, 0.6, 0.6))
        return fields.reshape(count, -1) / fields.std()

    shared = planted * smooth(classes) * (np.arange(CUBE.size) < 54)
    for name in "12345678":
        samples = smooth(len(order)) + (seed % 3 / 2 * smooth(classes) + shared)[order]
        everything, rows = np.ones(len(order), bool), np.arange(len(order))
        person = Participant(
            name, samples.astype("f4"), rows // 8, everything, np.arange(CUBE.size), space="cube"
        )
        cohort[name] = Scorable(person, order.astype(str).astype(object), None, everything, rows)
    return cohort


def passing(cohort: dict[str, Scorable]) -> tuple[list[str], np.ndarray]:
    """The regions, of four, and the centres of the spheres whose corrected p is under the level."""
    atlas = {str(i): part for i, part in enumerate(np.split(np.arange(CUBE.size), 4))}
    regions = Places("regions", dict.fromkeys(cohort, atlas), sizes=dict.fromkeys(atlas, CUBE.size // 4))
    spheres = Places("spheres", radius=3, grid=CUBE).with_spheres([np.arange(CUBE.size)])
    found = [
        evaluated(cohort, one, folds=2, controls=("none",)).ours.query(f"p < {LEVEL}")
        for one in (regions, spheres)
    ]
    return list(found[0].region), found[1].voxel.to_numpy()


def null(folder: Path) -> tuple[dict, bool]:
    """How often anything passes where nothing carries between people, and whether planted patterns do."""
    nothing = [passing(small_study(seed)) for seed in range(NULL_STUDIES)]
    planted = [passing(small_study(1000 + seed, planted=1.0)) for seed in range(10)]
    false = [sum(len(found[kind]) > 0 for found in nothing) for kind in (0, 1)]
    true = [sum("0" in one for one, _ in planted), sum(bool((one < 54).any()) for _, one in planted)]
    allowed = int(stats.binom.ppf(0.95, NULL_STUDIES, LEVEL))
    return {
        f"of {NULL_STUDIES} null studies: regions, spheres, allowed": (*false, allowed),
        "of 10 with planted patterns: regions, spheres": true,
    }, max(false) <= allowed and min(true) >= 8


def brain(folder: Path) -> tuple[dict, bool]:
    """A searchlight of a simulated whole brain."""
    with tempfile.TemporaryDirectory() as name:
        path, _, voxels, distances = whole_brain(Path(name))
        _, seconds, peak = evaluate(Path(name), folder / "brain", "--searchlight", RADIUS, "--mask", path)
    passes = (
        nib.load(folder / "brain/group/stat-p_statmap.nii.gz").get_fdata().ravel(order="F")[voxels] < LEVEL
    )
    return {
        "spheres": len(voxels),
        "seconds": seconds,
        "peak GB": peak,
        "share of the ball found": f"{passes[distances < 10].mean():.2f}",
        "passing spheres that miss the ball": int(passes[distances > 10 + RADIUS].sum()),
    }, peak < 4


PARTS = {part.__name__: part for part in (searchlight, regions, memory, null, brain)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--keep", type=Path, help="a folder for the commands' outputs")
    options = parser.parse_args()
    return run_parts({name: partial(_kept_in, PARTS[name], options.keep) for name in options.only})


def _kept_in(part: Part, keep: Path | None, folder: Path) -> tuple[dict, bool]:
    return part(keep or folder)


if __name__ == "__main__":
    sys.exit(main())

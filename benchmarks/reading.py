"""Reading beside nilearn's NiftiMasker, a long 2 mm run, one participant among many, and a fast design.

    python -m benchmarks.reading [--repeats 3] [--skip-long]

Each measurement runs in a process of its own. Time and memory exclude the imports.
"""

import argparse
import gzip
import json
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.neighbors import NearestCentroid

from ocl_cli.bids import open_study
from ocl_cli.imaging.images import open_series
from ocl_cli.imaging.masks import read_mask
from ocl_cli.imaging.sampling import Sampler
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.simulation import SimulationSettings
from ocl_cli.synthetic.study import simulate_study

IMAGE = "sub-01/func/sub-01_task-x_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz"
GRIDS = {2: (97, 115, 97), 3: (65, 77, 65)}
ROI_VOXELS = 19_742


def write_run(folder: Path, spacing: int, volumes: int) -> None:
    """A float32 run of noise in a brain-sized ellipsoid, and a ball in it as the region."""
    shape, affine = GRIDS[spacing], np.diag([spacing] * 3 + [1.0])
    radius = np.sqrt(
        sum((axis / size * 2 - 1) ** 2 for axis, size in zip(np.indices(shape), shape, strict=True))
    )
    brain = (radius < 0.8).ravel(order="F")
    (folder / IMAGE).parent.mkdir(parents=True)
    (folder / "task-x_bold.json").write_text(json.dumps({"RepetitionTime": 1.0}))
    (folder / "task-x_events.tsv").write_text("onset\tduration\ttrial_type\n10\t20\ta\n50\t20\tb\n")
    roi = radius < np.sort(radius.ravel())[ROI_VOXELS]
    nib.Nifti1Image(roi.astype(np.uint8), affine).to_filename(folder / "roi.nii.gz")
    header = nib.Nifti1Image(np.zeros((*shape, 1), np.float32), affine).header
    header.set_data_shape((*shape, volumes))
    header.set_zooms((spacing, spacing, spacing, 1.0))
    header.set_data_offset(352)
    rng, volume = np.random.default_rng(0), np.zeros(brain.size, np.float32)
    with gzip.open(folder / IMAGE, "wb", compresslevel=1) as stream:
        header.write_to(stream)
        for _ in range(volumes):
            volume[brain] = 1000 + 10 * rng.standard_normal(brain.sum(), np.float32)
            stream.write(volume.tobytes())


def mask_with_ocl(folder: Path) -> Callable[[], Any]:
    """Reading and masking alone, which is what NiftiMasker does here."""

    def work() -> Any:
        series = open_series(folder / IMAGE)
        voxels = np.flatnonzero(read_mask({None: folder / "roi.nii.gz"}).on(series.grid))
        return series.read(Sampler(series.grid, series.grid, voxels))

    return work


def load_with_ocl(folder: Path) -> Callable[[], Any]:
    """All that a command does: find, check, read, mask, clean and scale."""
    inputs = InputSettings(mask=folder / "roi.nii.gz")
    return lambda: open_study(folder, inputs).load("01").participant.samples


def mask_with_nilearn(folder: Path) -> Callable[[], Any]:
    """With no cleaning and no report."""
    from nilearn.maskers import NiftiMasker

    masker = NiftiMasker(mask_img=folder / "roi.nii.gz", standardize=None, reports=False)
    return lambda: masker.fit().transform(folder / IMAGE)


def megabytes(field: str) -> float:
    """A memory figure of this process, on Linux."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def measure(prepare: Callable[[], Callable[[], Any]]) -> tuple[float, float, float]:
    """Seconds, the memory that the work added at its peak, and the peak of the whole process."""
    work = prepare()
    before, start = megabytes("VmRSS"), time.perf_counter()
    work()
    return time.perf_counter() - start, megabytes("VmHWM") - before, megabytes("VmHWM")


def report(title: str, reader: Callable[[Path], Callable[[], Any]], folder: Path, repeats: int) -> np.ndarray:
    """Print and return the medians."""
    results = []
    for _ in range(repeats):
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(measure, partial(reader, folder)).result())
    seconds, added, peak = medians = np.median(results, axis=0)
    print(f"  {title:<28}{seconds:7.2f} s {added:8.0f} MB added {peak:8.0f} MB in all")
    return medians


def finding_seconds(folder: Path, participants: int) -> float:
    """The time to find and check one participant. The others have empty files of the same names."""
    simulate_study(folder, SimulationSettings(participants=1))
    names = [str(path.relative_to(folder)) for path in folder.rglob("sub-01_*")]
    for number in range(2, participants + 1):
        for name in [*names, "derivatives/preproc/sub-01.html"]:
            path = folder / name.replace("sub-01", f"sub-{number:02d}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    times = []
    for _ in range(21):
        start = time.perf_counter()
        open_study(folder, InputSettings(), ["01"]).check()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def fast_design_accuracy(folder: Path, estimates: str) -> float:
    """Each participant's own nearest-mean decoder, leaving out one run, on events 2 to 5 s apart."""
    study = open_study(folder, InputSettings(samples="events", event_estimates=estimates))
    scores = []
    for recording in map(study.load, study.names):
        participant, folds = recording.participant, LeaveOneGroupOut()
        samples, labels = np.asarray(participant.samples), recording.labels.astype(str)
        scores += list(cross_val_score(NearestCentroid(), samples, labels, groups=participant.runs, cv=folds))
    return float(np.mean(scores))


def report_fast_design(folder: Path) -> None:
    simulate_study(folder, SimulationSettings(design="fast", trials=8, signal=0.5))
    for estimates in ("least-squares", "mean"):
        accuracy = fast_design_accuracy(folder, estimates)
        print(f"Fast design, --event-estimates {estimates}: accuracy {accuracy:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--skip-long", action="store_true", help="leave out the 2 mm run (1.3 GB on disk)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "run"
        print(f"300 volumes at 3 mm, masked to about {ROI_VOXELS:,} voxels")
        write_run(folder, 3, 300)
        ours = report("ocl, masking", mask_with_ocl, folder, options.repeats)
        report("ocl, masking and cleaning", load_with_ocl, folder, options.repeats)
        theirs = report("NiftiMasker", mask_with_nilearn, folder, options.repeats)
        print(f"  {theirs[0] / ours[0]:.1f} x as fast, in {ours[1] / theirs[1]:.0%} of the added memory")
        if not options.skip_long:
            print("1,200 volumes at 2 mm")
            shutil.rmtree(folder)
            write_run(folder, 2, 1200)
            report("ocl, masking and cleaning", load_with_ocl, folder, 1)
        few, many = (finding_seconds(Path(name) / str(count), count) for count in (10, 1000))
        print(
            f"One participant of 10: {1000 * few:.1f} ms; of 1,000: {1000 * many:.1f} ms ({many / few:.2f} x)"
        )
        report_fast_design(Path(name) / "fast")


if __name__ == "__main__":
    main()

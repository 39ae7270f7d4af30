"""Time and peak memory on the CPU, beside BrainIAK's SRM in the same run.

    pip install brainiak mpich
    python -m benchmarks.speed [reference] [linear] [scaling] [commands]

Each measurement runs in a process of its own. Times include reading the matrices from disk and exclude the
imports; peak memory is the whole process's.
"""

import argparse
import importlib
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.reference import reference_study, smoothed
from ocl_cli.participant import Labelled
from ocl_cli.settings.method import MethodSettings
from ocl_cli.warnings import LeakageWarning

Work = Callable[[list[Labelled]], object]
SCALING_PARTICIPANTS = 3


def fit_and_embed(study: list[Labelled], iterations: int | None = None) -> None:
    from ocl_cli.method import fit

    model = fit(study, MethodSettings(iterations=iterations))
    for one in study:
        model.decode(one.participant)


def leave_one_out(study: list[Labelled]) -> None:
    from ocl_cli.method import fit

    for one in study:
        fit([other for other in study if other is not one], MethodSettings()).decode(one.participant)


def linear_leave_one_out(study: list[Labelled]) -> None:
    from ocl_cli.evaluation.baselines.linear import Linear
    from ocl_cli.settings.evaluation import TrialSettings

    for one in study:
        Linear([other for other in study if other is not one], TrialSettings()).predict(one.participant)


def srm_fit_and_embed(study: list[Labelled]) -> None:
    from brainiak.funcalign.srm import SRM

    matrices = [np.asarray(one.participant.samples).T for one in study]
    SRM(n_iter=10, features=50).fit(matrices).transform(matrices)


def srm_leave_one_out(study: list[Labelled]) -> None:
    from brainiak.funcalign.srm import SRM

    matrices = [np.asarray(one.participant.samples).T for one in study]
    for index, held_out in enumerate(matrices):
        SRM(n_iter=10, features=50).fit(matrices[:index] + matrices[index + 1 :]).transform_subject(held_out)


def _measure(module: str, work: Work, study: list[Labelled]) -> tuple[float, float]:
    importlib.import_module(module)
    warnings.simplefilter("ignore", LeakageWarning)  # The training participants are embedded on purpose.
    start = time.perf_counter()
    work(study)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def report(title: str, work: Work, study: list[Labelled], module: str = "ocl_cli.method") -> np.ndarray:
    """Print and return seconds and gigabytes."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("forkserver")) as pool:
        seconds, gigabytes = pool.submit(_measure, module, work, study).result()
    print(f"{title:<48}{seconds:7.1f} s{gigabytes:7.2f} GB", flush=True)
    return np.array([seconds, gigabytes])


def compare(ours: np.ndarray, base: np.ndarray, name: str) -> None:
    print("    {:.2f} x the time and {:.2f} x the memory of".format(*ours / base), name)


def reference(folder: Path) -> None:
    study, peer = reference_study(folder), "brainiak.funcalign.srm"
    srm = report("SRM, 50 features, 10 iterations: fit and embed", srm_fit_and_embed, study, peer)
    compare(report("ocl: fit and embed", fit_and_embed, study), srm, "SRM")
    compare(report("OCL_zero: fit and embed", partial(fit_and_embed, iterations=0), study), srm, "SRM")
    compare(report("ocl, smoothed: fit and embed", fit_and_embed, smoothed(study, folder)), srm, "SRM")
    srm = report("SRM: leave one out", srm_leave_one_out, study, peer)
    compare(report("ocl: leave one out", leave_one_out, study), srm, "SRM")


def linear(folder: Path) -> None:
    from benchmarks.studies import study

    people, peer = study("cerebellum"), "ocl_cli.evaluation.baselines.linear"
    base = report("linear: leave one out of cerebellum", linear_leave_one_out, people, peer)
    compare(report("ocl: leave one out of cerebellum", leave_one_out, people), base, "linear")


def scaling(folder: Path) -> None:
    few = report("10 participants", fit_and_embed, reference_study(folder))
    compare(report("100 participants", fit_and_embed, reference_study(folder, 100)), few, "10")
    short = report(
        "3 participants, 760 volumes", fit_and_embed, reference_study(folder, SCALING_PARTICIPANTS)
    )
    long = reference_study(folder, SCALING_PARTICIPANTS, 7600)
    compare(report("3 participants, 7,600 volumes", fit_and_embed, long), short, "760")


def commands(folder: Path) -> None:
    def seconds(title: str, *arguments: str, repeats: int = 5) -> None:
        times = []
        for repeat in range(repeats):
            command = [argument.replace("OUT", str(folder / f"{title}{repeat}")) for argument in arguments]
            start = time.perf_counter()
            code = subprocess.run([sys.executable, *command], capture_output=True, check=False).returncode
            times.append(time.perf_counter() - start)
            if code != (64 if title == "usage error" else 0):
                raise SystemExit(f"{title} exited with {code}")
        print(f"{title:<48}{np.median(times):7.2f} s", flush=True)

    data = Path(os.environ.get("OCL_TEST_DATA", "../shared/data"))
    fingers, cerebellum = str(data / "fingers"), str(data / "cerebellum")
    ocl = ("-m", "ocl_cli")
    seconds("ocl --help", *ocl, "--help")
    seconds("ocl --version", *ocl, "--version")
    seconds("usage error", *ocl, "classify", "--no-such-flag")
    seconds("import torch, sklearn, nibabel, bids", "-c", "import torch, sklearn, nibabel, bids")
    classify = (*ocl, "classify", fingers, "OUT", "participant")
    seconds("classify fingers, one participant", *classify, "--participant-label", "01", repeats=3)
    seconds("classify fingers", *classify, repeats=1)
    seconds("evaluate fingers", *ocl, "evaluate", fingers, "OUT", "group", repeats=1)
    seconds("evaluate cerebellum", *ocl, "evaluate", cerebellum, "OUT", "group", repeats=1)
    seconds("demo", *ocl, "demo", "OUT", repeats=1)


def main() -> None:
    sections = {section.__name__: section for section in (reference, linear, scaling, commands)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    chosen = parser.parse_args().sections or list(sections)
    if unknown := set(chosen) - set(sections):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(sections)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen:
            sections[name](Path(folder))


if __name__ == "__main__":
    main()

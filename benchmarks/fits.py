"""The CPU time and the tensor operations of one fit, beside those of another checkout in the same run.

    git worktree add ../ocl-0.2.1 59376ab
    python -m benchmarks.fits ../ocl-0.2.1

Times are on one thread, and the least of three rounds in which the checkouts take turns. A first fit also
factors the participants; a further one reuses that, as the folds of an evaluation do. The region's folds
are four fits, four more without fine-tuning on growing training sets, and the decoding of those held out.
"""

import inspect
import json
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from torch.utils._python_dispatch import TorchDispatchMode

from ocl_cli.bids import open_study
from ocl_cli.method import fit, fit_by_site
from ocl_cli.participant import Labelled
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.simulation import SimulationSettings
from ocl_cli.synthetic.study import simulate_participants

HERE = Path(__file__).resolve().parents[1]
CEREBELLUM = Path(os.environ.get("OCL_TEST_DATA", HERE.parent / "shared" / "data")).resolve() / "cerebellum"


class Counting(TorchDispatchMode):
    """Counts the operations that compute or copy. Views launch nothing on a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += not function.is_view
        return function(*args, **(kwargs or {}))


def measure() -> dict[str, float]:
    found = {}
    for data in ("betaseries", "bold"):
        for anatomy in ("common", "native"):
            people = simulate_participants(SimulationSettings(participants=8, data=data, anatomy=anatomy))
            with Counting() as counting:
                fit(people, MethodSettings())
            found[f"operations: eight people, {data}, {anatomy} space"] = counting.count
    region = InputSettings(mask=CEREBELLUM / "atlas_dseg.nii.gz", mask_label=("8",))
    for name, inputs in (("cerebellum", InputSettings()), ("its region 8", region)):
        study = open_study(CEREBELLUM, inputs)
        people = [study.load(one).labelled for one in study.names[1:]]
        for turn in ("first", "further"):
            start = time.process_time()
            fit(people, MethodSettings())
            found[f"seconds: {name}, {turn} fit"] = time.process_time() - start
    for name, change in (("", np.asarray), (", labels permuted", np.random.default_rng(0).permutation)):
        # New participants, so that nothing is factored yet.
        own = [Labelled(one.participant.take(slice(None)), change(one.labels)) for one in people]
        start = time.process_time()
        for fold in range(4):
            run_fold([one for one in own if one not in own[fold::4]], own[fold::4], MethodSettings())
        for count in (2, 4, 8, 18):
            run_fold(own[:count], own[18:], MethodSettings(iterations=0))
        found[f"seconds: its region 8, folds{name}"] = time.process_time() - start
    return found


def run_fold(training: list[Labelled], held_out: list[Labelled], settings: MethodSettings) -> None:
    people = [one.participant for one in held_out]
    if "calibrated" in inspect.signature(fit_by_site).parameters:
        fit_by_site(training, settings, calibrated=False).decode_all(people)
    else:  # The other checkout may be an earlier release.
        list(map(fit_by_site(training, settings).decode, people))


def measured_in(checkout: Path) -> pd.Series:
    variables = os.environ | {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-P", __file__, "-"], env=variables, capture_output=True, check=True
    )
    return pd.Series(json.loads(done.stdout))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    if sys.argv[1:] == ["-"]:
        print(json.dumps(measure()))
    else:
        checkouts = {"this": HERE} | ({"other": Path(sys.argv[1])} if sys.argv[1:] else {})
        rounds = [
            pd.DataFrame({name: measured_in(path) for name, path in checkouts.items()}) for _ in range(3)
        ]
        table = pd.concat(rounds).groupby(level=0, sort=False).min()
        print(table.assign(ratio=table["this"] / table.iloc[:, -1]).round(2).to_string())

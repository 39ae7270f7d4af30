"""Our `srm` and `procrustes` baselines beside BrainIAK's and fmralign's, leaving one participant out.

The peers get the same rows and the same SVM, so only the alignment differs. They are not dependencies:

    pip install brainiak mpich fmralign
    python -m benchmarks.peers

Exits with 1 if one of ours is more than two points from its peer.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
from brainiak.funcalign.srm import SRM
from fmralign import GroupAlignment
from fmralign.methods import Procrustes as ScaledProcrustes

from ocl_cli.bids import open_study
from ocl_cli.evaluation.baselines.procrustes import Procrustes
from ocl_cli.evaluation.baselines.srm import SharedResponse
from ocl_cli.evaluation.cohort import Scorable
from ocl_cli.evaluation.methods import Method
from ocl_cli.evaluation.reading import as_scorable
from ocl_cli.participant import Array
from ocl_cli.settings.evaluation import TrialSettings
from ocl_cli.settings.inputs import InputSettings

TOLERANCE = 0.02
SETS = {
    "sherlock": InputSettings(task=("part2",), shared_task="part1", samples="events", hrf="none"),
    "fingers": InputSettings(calibration_run=("1",)),
    "hands": InputSettings(calibration_run=("1",)),
}


class BrainiakSrm(SharedResponse):
    """BrainIAK's probabilistic SRM."""

    def fit_template(self, matrices: list[Array]) -> Array:
        self.peer = SRM(n_iter=10, features=self.features).fit([rows.T.astype(float) for rows in matrices])
        return self.peer.s_.T

    def fit_map(self, rows: Array, template: Array) -> Array:
        return self.peer.transform_subject(rows.T.astype(float))


class FmralignProcrustes(Procrustes):
    """fmralign's group template. It needs equal voxel counts, so narrower matrices are padded with zeros."""

    def fit_template(self, matrices: list[Array]) -> Array:
        width = max(rows.shape[1] for rows in matrices)
        padded = {index: _padded(rows, width) for index, rows in enumerate(matrices)}
        return GroupAlignment(method="procrustes").fit(padded, "template").template

    def fit_map(self, rows: Array, template: Array) -> Array:
        width = max(rows.shape[1], template.shape[1])
        peer = ScaledProcrustes().fit(_padded(rows, width), _padded(template, width))
        return peer.scale * peer.R[: rows.shape[1], : template.shape[1]]


def accuracy(baseline: type[Method], people: list[Scorable]) -> float:
    """The mean over held-out participants."""
    settings, scores = TrialSettings(proportions="free"), []
    for one in people:
        training = [other for other in people if other is not one]
        fitted = baseline(training, settings, calibrated=one.known is not None)
        predicted = fitted.predict(one.participant, one.known)
        scores.append(np.mean(predicted[one.scored] == one.truth))
    return float(np.mean(scores))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    data, largest = Path(os.environ.get("OCL_TEST_DATA", "../shared/data")), 0.0
    print("| set | srm | BrainIAK | procrustes | fmralign |\n|---|---|---|---|---|")
    for name in parser.parse_args().sets:
        study = open_study(data / name, SETS[name])
        people = [as_scorable(study.load(participant)) for participant in study.names]
        scores = [
            accuracy(one, people) for one in (SharedResponse, BrainiakSrm, Procrustes, FmralignProcrustes)
        ]
        largest = max(largest, abs(scores[0] - scores[1]), abs(scores[2] - scores[3]))
        print(f"| {name} | {' | '.join(f'{score:.3f}' for score in scores)} |", flush=True)
    print(f"\nThe largest gap to a peer is {largest:.3f}.")
    return int(largest > TOLERANCE)


def _padded(rows: Array, width: int) -> Array:
    return np.pad(rows.astype(float), ((0, 0), (0, width - rows.shape[1])))


if __name__ == "__main__":
    sys.exit(main())

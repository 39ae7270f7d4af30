"""Small studies whose classes differ by a confound, with or without class patterns on top."""

import json
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import signal, stats

from ocl_cli.bids.metadata.confounds import MOTION

TR, TICKS, RUNS = 2.0, 20, 4
"""The design is built on a clock of `TICKS` steps in each repetition time."""
GEOMETRY = np.array([[0, 0, 0], [1.0, 0, 0], [1.2, 1.5, 0], [-1.2, 0.8, 2.0]])
"""Four classes at six different distances, so that no exchange of names keeps them."""


@dataclass(frozen=True)
class Confounded:
    """`strength` scales the confound that `kind` names, and `patterns` the real class patterns."""

    kind: str
    strength: float
    patterns: float = 0.0
    participants: int = 8
    seed: int = 0

    def write(self, root: Path) -> Path:
        """Write the study as a derivatives folder."""
        root.mkdir(parents=True, exist_ok=True)
        about = {"Name": self.kind, "DatasetType": "derivative", "GeneratedBy": [{"Name": "benchmark"}]}
        (root / "dataset_description.json").write_text(json.dumps(about))
        generator = np.random.default_rng(self.seed)
        shared = generator.standard_normal((2, 100))
        for person in range(1, self.participants + 1):
            (folder := root / f"sub-{person:02}" / "func").mkdir(parents=True)
            stems = [f"{folder}/sub-{person:02}_task-x_run-{run + 1}" for run in range(RUNS)]
            if self.kind == "private-patterns":
                self._write_estimates(stems, shared, generator)
            else:
                self._write_bold(stems, generator)
        return root

    def _write_estimates(self, stems, shared, generator):
        """Two classes in a common space, with everybody's own patterns beside any shared ones."""
        means = self.strength * generator.standard_normal(shared.shape) + self.patterns * shared
        for stem in stems:
            samples = np.tile(means, (5, 1)) + generator.standard_normal((10, 100))
            _save(f"{stem}_space-MNI152NLin6Asym_betaseries.nii", samples)
            _table(f"{stem}_space-MNI152NLin6Asym_betaseries.tsv", {"trial_type": ["a", "b"] * 5})

    def _write_bold(self, stems, generator):
        """Four classes in native space, in autocorrelated noise."""
        drawn = generator.standard_normal((6, 200))
        common, by_position, by_step = 0.25 + np.abs(drawn[0]) / 2, drawn[1], drawn[2]
        patterns = self.patterns * (GEOMETRY - GEOMETRY.mean(axis=0)) @ drawn[3:]
        for stem in stems:
            classes, onsets, durations = self._schedule(generator)
            clock = np.arange(0, onsets[-1] + durations[-1] + 16, TR / TICKS)
            boxcars = ((clock[:, None] >= onsets) & (clock[:, None] < onsets + durations)) @ np.eye(4)[
                classes
            ]
            hrf = stats.gamma.pdf(clock[: 16 * TICKS], 6) - stats.gamma.pdf(clock[: 16 * TICKS], 16) / 6
            responses = signal.lfilter(hrf / hrf.sum(), 1, boxcars, axis=0)[::TICKS]
            head = generator.normal(0, 0.01, (len(responses), 6)).cumsum(axis=0)
            volumes = signal.lfilter([1], [1, -0.3], generator.standard_normal((len(responses), 200)), axis=0)
            if self.kind == "moving-head":
                head[:, 2] += generator.normal(0, 0.3 * self.strength, len(head)) * boxcars[::TICKS, 0]
                steps = np.abs(np.diff(head[:, 2], prepend=head[0, 2]))
                volumes += np.outer(3 * head[:, 2], by_position) + np.outer(1.5 * steps, by_step)
            elif self.kind == "always-first":
                volumes += np.outer(3 * self.strength * np.exp(-clock[::TICKS] / 15), common)
            else:
                volumes += np.outer(self.strength * responses.sum(axis=1), common)
            _save(f"{stem}_space-T1w_desc-preproc_bold.nii", 1000 + volumes + responses @ patterns)
            Path(f"{stem}_space-T1w_desc-preproc_bold.json").write_text(json.dumps({"RepetitionTime": TR}))
            names = np.array(list("abcd"))[classes]
            _table(f"{stem}_events.tsv", {"onset": onsets, "duration": durations, "trial_type": names})
            _table(f"{stem}_desc-confounds_timeseries.tsv", dict(zip(MOTION, head.T, strict=True)))

    def _schedule(self, generator):
        classes = {
            "back-to-back": np.arange(4),
            "always-first": np.r_[0, generator.permutation([1, 2, 3])],
        }.get(self.kind, generator.permutation(8) % 4)
        durations = 4.0 * (classes + 1) if self.kind == "unequal-durations" else np.full(len(classes), 16.0)
        spans = durations + (0 if self.kind == "back-to-back" else 8)
        return classes, 10 + spans.cumsum() - spans, durations


def _save(path, samples):
    image = nib.Nifti1Image(
        samples.T.reshape(-1, 5, 5, len(samples)).astype(np.float32), np.diag([3, 3, 3, 1.0])
    )
    image.header.set_zooms((3, 3, 3, TR))
    image.to_filename(path)


def _table(path, columns):
    pd.DataFrame(columns).to_csv(path, sep="\t", index=False)

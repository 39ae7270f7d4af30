"""Runners that note where each region's evidence is kept, and that combine it as the region `all`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.evaluation.cross_validation.outcomes import Outcome, Prediction
from ocl_cli.evaluation.cross_validation.runner import Runner, kept_outcome
from ocl_cli.evaluation.cross_validation.tasks import FoldTask
from ocl_cli.evaluation.statistics import ranks
from ocl_cli.method.alignment import piecewise
from ocl_cli.participant import Array

Key = tuple[str, str, int, bool]
"""Names a fit in all regions, whatever settings each one's search chose."""


def key_of(task: FoldTask) -> Key:
    """The fold, the data, and whether the score is the reported one."""
    return task.fold.name, task.control, task.draw, task.detailed


class RegionRunner(Runner):
    """Runs one region's tasks."""

    files: Mapping[Key, Path] = {}
    """The outcomes that hold evidence for `all`."""

    def run(self, tasks: Sequence[FoldTask], description: str) -> list[Outcome]:
        self.files = {**self.files, **{key_of(one): self.path(one) for one in tasks if one.combinable}}
        return super().run(tasks, description)


class CombiningRunner(Runner):
    """Runs tasks on all the regions' voxels at once, and adds the regions' evidence to that of ocl."""

    regions: Sequence[Mapping[Key, Path]] = ()
    """Each region's `RegionRunner.files`."""

    def run(self, tasks: Sequence[FoldTask], description: str) -> list[Outcome]:
        return [
            self._combined(task, whole) if task.combinable and not whole.failure else whole
            for task, whole in zip(tasks, super().run(tasks, description), strict=True)
        ]

    def _combined(self, task: FoldTask, whole: Outcome) -> Outcome:
        parts = [kept_outcome(files[key_of(task)]) for files in self.regions]
        parts = [part for part in parts if not part.failure] + [whole]
        return combined(parts, self.cohorts[task.control])


def combined(parts: Sequence[Outcome], cohort: Cohort) -> Outcome:
    """The last outcome, with the predictions of the weighted sum of all their evidence."""
    whole, weights, predictions = parts[-1], {}, {}
    classes = whole.arrays["classes"]
    for name, prediction in whole.predictions.items():
        mode = "plain" if cohort[name].known is None else "calibrated"
        if mode not in weights:
            weights[mode] = piecewise.weigh([_cross_fitted(part.arrays, mode) for part in parts])
        kept = [part.predictions[name].details for part in parts]
        joint = piecewise.combine(
            weights[mode], [piecewise.Part(*(one[key] for key in piecewise.Part._fields)) for one in kept]
        )
        details = {
            "confidence": joint.probabilities.max(axis=1),
            "ranks": ranks(prediction.truth, classes, joint.clusters),
        }
        predicted = classes[joint.log_odds.argmax(axis=1)][None]
        predictions[name] = Prediction(prediction.truth, predicted, prediction.details | details)
    used = np.mean(list(weights.values()), axis=0).tolist()
    seconds = sum(part.seconds for part in parts)
    return replace(whole, predictions=predictions, seconds=seconds, model=whole.model | {"weights": used})


def _cross_fitted(arrays: Mapping[str, Array], mode: str) -> piecewise.CrossFitted:
    return piecewise.CrossFitted(arrays[mode], arrays[f"{mode}_classes"])

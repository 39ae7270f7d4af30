"""One whole evaluation for each region, and then one for `all`."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ocl_cli.errors import DataError, UsageError
from ocl_cli.evaluation.cohort import seed_for
from ocl_cli.evaluation.cross_validation.runner import CohortFile, caught_warnings
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.regions.runners import CombiningRunner, Key, RegionRunner
from ocl_cli.evaluation.results import Results
from ocl_cli.executors import Executor, LocalExecutor
from ocl_cli.imaging.atlases import ALL
from ocl_cli.participant import Array
from ocl_cli.progress import Progress, silent

Voxels = Mapping[str, Array]
"""A region's grid indices in each participant."""

_ALWAYS_JOBS = 8
"""With fewer regions than this, and than workers, the workers share each region's fits."""


class _Finished(NamedTuple):
    name: str
    results: Results | str
    """Or why there are none."""
    files: Mapping[Key, Path]


def run_regions(
    experiment: Experiment, regions: Mapping[str, Voxels], runner: CombiningRunner
) -> tuple[dict[str, Results], dict[str, str]]:
    """Each region's results with those of `all` last, and why any other region could not be evaluated.

    Every region is a job, which keeps each finished fit. So a killed evaluation resumes within a region.
    """
    experiment = replace(experiment, is_region=True)
    job = _Job(replace(experiment, cohort={}), runner.source, runner.device, runner.kept)
    if len(regions) < min(runner.executor.workers, _ALWAYS_JOBS):
        done = [job.run(*region, runner.executor, runner.progress) for region in regions.items()]
    else:
        alone = LocalExecutor(1, experiment.evaluation.job_threads)
        jobs = [partial(job.run, *region, alone, silent) for region in regions.items()]
        done = runner.compute(jobs, "Evaluating regions")
    places = {name: place for place, name in enumerate(regions)}
    done.sort(key=lambda one: places[one.name])
    found = {one.name: one.results for one in done if isinstance(one.results, Results)}
    reasons = {one.name: one.results for one in done if isinstance(one.results, str)}
    if not found:
        raise DataError(f"No region could be evaluated. In region {done[0].name}: {done[0].results}")
    runner.regions = [one.files for one in done if one.name in found]
    # A study would vary the model of all voxels alone, which is not what `all` stands for.
    plain = replace(experiment, evaluation=replace(experiment.evaluation, studies=()))
    return found | {ALL: plain.run(runner)}, reasons


@dataclass(frozen=True)
class _Job:
    """It carries no data: a worker cuts its region out of the evaluation's scratch file."""

    experiment: Experiment
    source: CohortFile
    device: str
    kept: Path

    def run(self, name: str, voxels: Voxels, executor: Executor, progress: Progress) -> _Finished:
        real, noise = (
            {who: one.in_voxels(voxels[who], name) for who, one in self.source.cohort(control).items()}
            for control in ("none", "noise")
        )
        experiment, kept = (
            replace(self.experiment, cohort=real),
            self.kept / f"region-{seed_for(0, name):08x}",
        )
        seed, scratch = experiment.settings.random_seed, self.source.path.parent
        runner = RegionRunner(real, noise, seed, executor, self.device, kept, scratch, progress)
        with closing(runner), caught_warnings():
            try:
                experiment.check()
                results = experiment.run(runner)
            except (DataError, UsageError) as error:
                return _Finished(name, str(error), {})
        return _Finished(name, _without_samples(results), runner.files)


def _without_samples(results: Results) -> Results:
    """Thousands of regions' embeddings would not fit in memory."""
    predictions = {
        name: replace(
            one,
            truth=one.truth[:0].copy(),
            predicted=one.predicted[:, :0].copy(),
            details={key: one.details[key] for key in ("evidence", "ambiguous", "lacks_calibration")},
        )
        for name, one in results.predictions.items()
    }
    return replace(results, predictions=predictions, models={})

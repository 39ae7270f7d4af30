"""Run tasks through an executor, keeping each finished one so that no work is done twice."""

import hashlib
import logging
import pickle
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TypeVar

from ocl_cli import __version__
from ocl_cli.atomic import atomic_folder, atomic_path, to_json
from ocl_cli.errors import DataError, OclError, UsageError
from ocl_cli.evaluation.cohort import Cohort, seed_for
from ocl_cli.evaluation.cross_validation.outcomes import Outcome, load_outcome, save_outcome
from ocl_cli.evaluation.cross_validation.tasks import FoldTask, run_task
from ocl_cli.evaluation.methods import Ocl
from ocl_cli.evaluation.statistics.controls import permuted
from ocl_cli.executors import Executor
from ocl_cli.method import Model, load_model, save_model
from ocl_cli.progress import Progress

logger = logging.getLogger(__name__)

T = TypeVar("T")

Pending = tuple[Path, FoldTask, Mapping[Path, FoldTask]]
"""Where an outcome goes, its task, and the tasks of its sites' models by folder."""

_PROCESS = uuid.uuid4().hex


class Runner:
    """Computes tasks on the real data and on the controls' versions of them."""

    def __init__(
        self,
        real: Cohort,
        noise: Cohort,
        seed: int,
        executor: Executor,
        device: str,
        kept: Path,
        scratch: Path,
        progress: Progress,
    ) -> None:
        """Outcomes stay in `kept`. Workers read the data from `scratch`, which the caller deletes."""
        shuffled = {name: permuted(one, seed) for name, one in real.items()}
        self.cohorts: dict[str, Cohort] = {"none": real, "noise": noise, "permuted": shuffled}
        if all(one.design for one in real.values()):
            self.cohorts["design"] = real  # Its labels and shapes. Workers draw the samples.
        self.executor, self.device, self.kept, self.progress = executor, device, kept, progress
        self.source = CohortFile(scratch / f"{uuid.uuid4().hex}.pickle")
        self._worker = _Worker(self.source, device)
        with atomic_path(self.source.path) as temporary, temporary.open("wb") as stream:
            pickle.dump(self.cohorts, stream)

    def run(self, tasks: Sequence[FoldTask], description: str) -> list[Outcome]:
        """The tasks' outcomes, in their order. Sites are fitted first, each as a job of its own."""
        paths = [self.path(task) for task in tasks]
        outcomes = {path: load_outcome(path) for path in set(paths)}
        done = {path for path, outcome in outcomes.items() if outcome and not outcome.failure}
        pending = {path: task for path, task in zip(paths, tasks, strict=True) if path not in done}
        if done:
            logger.info("%s: %d of %d are kept from before.", description, len(done), len(outcomes))
        sites = {
            path: {self.path(site, ".model"): site for site in task.by_site(self.cohorts[task.control])}
            for path, task in pending.items()
        }
        models = {folder: site for parts in sites.values() for folder, site in parts.items()}
        self.compute([partial(self._worker.fit_site, *item) for item in models.items()], "Fitting sites")
        jobs: dict[int | Path, list[Pending]] = {}
        for path, task in pending.items():  # One job takes all folds of a surrogate, and draws it once.
            jobs.setdefault(task.draw or path, []).append((path, task, sites[path]))
        self.compute([partial(self._worker.run, job) for job in jobs.values()], description)
        outcomes |= {path: kept_outcome(path) for path in pending}
        return [outcomes[path] or kept_outcome(path) for path in paths]

    def compute(self, jobs: Sequence[Callable[[], T]], description: str) -> list[T]:
        """Run any jobs, and return their results in no particular order."""
        results: list[T] = []
        if jobs:
            self.progress(description, 0, len(jobs))
            for result in self.executor.run(jobs):
                results.append(result)
                self.progress(description, len(results), len(jobs))
        return results

    def close(self) -> None:
        """Let go of the data that jobs in this process have read."""
        _read_cohorts.cache_clear()
        _surrogates.cache_clear()
        self.source.path.unlink(missing_ok=True)

    def path(self, task: FoldTask, extension: str = ".npz") -> Path:
        """Named by everything that the outcome depends on, so that a stale one is never found."""
        cohort = self.cohorts[task.control]
        inputs = [cohort[name].fingerprint for name in (*task.fold.training, *task.fold.test)]
        unnamed = replace(task, fold=replace(task.fold, name=""))
        content = to_json([__version__, self.device, asdict(unnamed), inputs, _start(task.settings.init)])
        return self.kept / f"{task.method}_{hashlib.sha256(content.encode()).hexdigest()[:24]}{extension}"


@dataclass(frozen=True)
class CohortFile:
    """The scratch file from which jobs read the data."""

    path: Path

    def cohort(self, control: str, draw: int = 0, seed: int = 0) -> Cohort:
        """The real data or a control's. `draw` and `seed` pick a surrogate of the design."""
        if control == "design":
            return _surrogates(self.path, seed_for(seed, str(draw)))
        return _read_cohorts(self.path)[control]


@dataclass(frozen=True)
class _Worker:
    """The jobs. They carry only names and paths, and write their own results."""

    source: CohortFile
    device: str

    def fit_site(self, folder: Path, task: FoldTask) -> None:
        # `run` meets the same error again, and reports it as its task's failure.
        with caught_warnings(), suppress(DataError, UsageError):
            self._site_model(folder, task)

    def run(self, job: Sequence[Pending]) -> None:
        for pending in job:
            self._run(*pending)

    def _cohort(self, task: FoldTask) -> Cohort:
        return self.source.cohort(task.control, task.draw, task.settings.random_seed)

    def _run(self, path: Path, task: FoldTask, sites: Mapping[Path, FoldTask]) -> None:
        cohort, start = self._cohort(task), time.perf_counter()
        with caught_warnings() as warnings:
            try:
                outcome = run_task(
                    task, cohort, self.device, [self._site_model(*one) for one in sites.items()]
                )
            except (DataError, UsageError) as error:
                outcome = Outcome({}, failure=str(error))
        save_outcome(replace(outcome, seconds=time.perf_counter() - start, warnings=warnings), path)

    def _site_model(self, folder: Path, task: FoldTask) -> Model:
        """The kept model, fitted anew if it is missing, damaged or another task's."""
        with suppress(OclError):
            if (model := load_model(folder, self.device)).provenance == {"task": folder.name}:
                return model
        training, _ = task.split(self._cohort(task))
        model = Ocl(training, task.settings, device=self.device).model
        with atomic_folder(folder) as temporary:
            save_model(model, temporary, {"task": folder.name})
        return load_model(folder, self.device)


@contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """Collect the package's warnings in place of showing them, as a worker has nowhere to show them."""
    messages: list[str] = []
    handler, package = BufferingHandler(sys.maxsize), logging.getLogger("ocl_cli")
    handler.setLevel(logging.WARNING)
    before = package.handlers, package.propagate
    package.handlers, package.propagate = [handler], False
    try:
        yield messages
    finally:
        package.handlers, package.propagate = before
        messages += dict.fromkeys(record.getMessage() for record in handler.buffer)


@lru_cache(maxsize=1)
def _read_cohorts(path: Path) -> dict[str, Cohort]:
    """Read once in each process, so that all its tasks share each participant's factorisation."""
    with path.open("rb") as stream:
        return pickle.load(stream)  # Written by this very evaluation, under a random name.


@lru_cache(maxsize=1)
def _surrogates(path: Path, seed: int) -> Cohort:
    """A process holds one surrogate study at a time, in memory and on disk."""
    folder = path.with_name(f"surrogates-{_PROCESS}")
    shutil.rmtree(folder, ignore_errors=True)
    return {name: one.surrogate(seed, folder) for name, one in _read_cohorts(path)["design"].items()}


def _start(init: str) -> list[tuple[str, int, int]]:
    """Tells a pretrained folder from one that has since been trained further."""
    files = [] if init in ("zero", "random") else sorted(Path(init).glob("*.*"))
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def kept_outcome(path: Path) -> Outcome:
    """What a finished job wrote."""
    if (outcome := load_outcome(path)) is None:
        raise OclError(
            f"A job finished, but {path} is not there.\nPut OUT_DIR on a file system that all nodes share."
        )
    return outcome

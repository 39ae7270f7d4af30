"""Run tasks through an executor, keeping each finished one so that no work is done twice."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ocl_cli.errors import DataError, UsageError
from ocl_cli.evaluation.cross_validation.outcomes import Outcome
from ocl_cli.evaluation.cross_validation.tasks import FoldTask, combined, run_task
from ocl_cli.evaluation.methods import Ocl
from ocl_cli.evaluation.versions import Versions
from ocl_cli.executors import Executor, LocalExecutor, caught_warnings
from ocl_cli.method import Model
from ocl_cli.progress import Progress, silent
from ocl_cli.store import Store, key_of

logger = logging.getLogger(__name__)

T = TypeVar("T")
Decode = Callable[[Sequence[FoldTask], str], list[Outcome]]
"""From tasks, and a description for the progress, to their outcomes in the same order."""


@dataclass(frozen=True)
class Runner:
    """Computes tasks on the versions of one place's data."""

    data: Versions
    store: Store
    device: str = "cpu"
    executor: Executor = field(default_factory=LocalExecutor)
    progress: Progress = silent

    def run(self, tasks: Sequence[FoldTask], description: str) -> list[Outcome]:
        """See `Decode`. Sites are fitted first, each as a job of its own."""
        keys = [self.key(task) for task in tasks]
        kept = {key: Outcome.of(*found) for key in set(keys) if (found := self.store.load(key))}
        outcomes = {key: outcome for key, outcome in kept.items() if not outcome.failure}
        pending = {key: task for key, task in zip(keys, tasks, strict=True) if key not in outcomes}
        if outcomes:
            logger.info("%s: %d of %d are kept from before.", description, len(outcomes), len(set(keys)))
        worker = self.in_worker()
        sites = {self.key(site): site for task in pending.values() for site in task.by_site(self.data.real)}
        self.compute([], "Fitting sites", [partial(worker._fit_site, site) for site in sites.values()])
        # One job takes all folds of a surrogate, and draws it once. Slow and quick methods alternate, so
        # that the pace so far tells the time that is left.
        shares: dict[int | str, dict[str, FoldTask]] = {}
        for key, task in sorted(pending.items(), key=lambda item: (item[1].control, item[1].fold.name)):
            shares.setdefault(task.draw or key, {})[key] = task
        plain: list[Callable[[], dict[str, Outcome]]] = []
        ours = plain.copy()
        for own in shares.values():
            (ours if self.has_gpu and next(iter(own.values())).is_ocl else plain).append(
                partial(worker._run, own)
            )
        for finished in self.compute(plain, description, ours):
            outcomes |= finished
        return [outcomes[key] for key in keys]

    def compute(
        self, jobs: Sequence[Callable[[], T]], description: str, on_device: Sequence[Callable[[], T]] = ()
    ) -> list[T]:
        """Run jobs that need only a CPU, and those that use the device. The results are in no order."""
        results: list[T] = []
        if total := len(jobs) + len(on_device):
            self.progress(description, 0, total)
            for result in self.executor.run(*((jobs, on_device) if self.has_gpu else ([*on_device, *jobs],))):
                results.append(result)
                self.progress(description, len(results), total)
        return results

    @property
    def has_gpu(self) -> bool:
        """Whether ocl's fits run on one."""
        return self.device != "cpu"

    def in_worker(self) -> "Runner":
        """The runner that a job carries. It computes by itself, and reports no progress."""
        return replace(self, executor=LocalExecutor(1, self.executor.threads), progress=silent)

    def key(self, task: FoldTask) -> str:
        """A name for all that the outcome depends on, so that a stale one is never found."""
        fold = task.fold
        people = [[self.data.real[name].fingerprint for name in side] for side in (fold.training, fold.test)]
        own = vars(task) | {
            "fold": (fold.training, fold.test, fold.half),
            "settings": task.settings.to_dict(),
        }
        own["variation"] = task.variation and vars(task.variation)
        return key_of(
            task.method, self.device if task.is_ocl else "", own, people, _start(task.settings.init)
        )

    def _run(self, tasks: Mapping[str, FoldTask]) -> dict[str, Outcome]:
        outcomes = {}
        for key, task in tasks.items():
            cohort, start = self.data.cohort(task.control, task.draw), time.perf_counter()
            with caught_warnings() as warnings:
                try:
                    sites = [self._site_model(site) for site in task.by_site(cohort)]
                    outcome = run_task(task, cohort, self.device if task.is_ocl else "cpu", sites)
                except (DataError, UsageError) as error:
                    outcome = Outcome({}, failure=str(error))
            outcome = replace(outcome, seconds=time.perf_counter() - start, warnings=warnings)
            if task.regions and not outcome.failure:
                outcome = combined([Outcome.of(*self.store.require(one)) for one in task.regions], outcome)
            self.store.save(key, *outcome.stored())
            outcomes[key] = outcome
        return outcomes

    def _fit_site(self, task: FoldTask) -> None:
        # `_run` meets the same error again, and reports it as its task's failure.
        with caught_warnings(), suppress(DataError, UsageError):
            self._site_model(task)

    def _site_model(self, task: FoldTask) -> Model:
        """The model as it is read back, so that a resumed evaluation merges the same one."""
        if model := self.store.load_model(key := self.key(task), self.device):
            return model
        training, _ = task.split(self.data.cohort(task.control, task.draw))
        self.store.save_model(key, model := Ocl(training, task.settings, True, self.device).model)
        return self.store.load_model(key, self.device) or model


def _start(init: str) -> list[tuple[Any, ...]]:
    """Tells a pretrained folder from one that has since been trained further."""
    files = [] if init in ("zero", "random") else sorted(Path(init).glob("*.*"))
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]

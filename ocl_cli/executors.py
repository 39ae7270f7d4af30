"""One interface for running independent jobs, in local processes or on Slurm.

Every job gets the same number of threads wherever it runs, so that not even rounding depends on the executor.
"""

import logging
import os
import shutil
import subprocess
import sys
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Protocol, TypeVar

import joblib
import torch
from joblib.externals.loky.process_executor import TerminatedWorkerError
from threadpoolctl import ThreadpoolController

from ocl_cli.errors import OclError, UsageError
from ocl_cli.method.devices import enough_memory, resolve_device
from ocl_cli.settings.evaluation import ExecutorSettings
from ocl_cli.warnings import LeakageWarning

T = TypeVar("T")
Jobs = Sequence[Callable[[], T]]

_LONGEST_POLL = 30.0
_SLURM_CONFIGURATION = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_")


class Executor(Protocol):
    """Runs jobs that do not depend on each other."""

    @property
    def workers(self) -> int:
        """How many jobs can run side by side."""
        ...

    @property
    def threads(self) -> int:
        """Of each job."""
        ...

    def run(self, jobs: Jobs[T], on_gpu: Jobs[T] = ()) -> Iterator[T]:
        """Yield the jobs' results in the order in which they finish. A job's `OclError` is raised here."""
        ...


def make_executor(settings: ExecutorSettings, cpus: int, device: str, folder: Path) -> Executor:
    """The executor that the settings name. Slurm's logs go to `folder`, which the nodes must see."""
    if settings.executor == "local":
        return LocalExecutor(max(1, cpus // settings.job_threads), settings.job_threads)
    if find_spec("submitit") is None:
        raise UsageError('--executor slurm needs submitit. In a checkout of ocl, run: pip install ".[slurm]"')
    if not all(shutil.which(command) for command in ("sbatch", "srun", "squeue")):
        raise UsageError(
            "--executor slurm cannot find sbatch, srun and squeue.\n"
            "Run ocl on a login node, outside any container, or use --executor local."
        )
    return SlurmExecutor(settings, folder, gpu=device == "cuda")


@dataclass(frozen=True)
class LocalExecutor:
    """Runs jobs in worker processes, or in this process if there is to be only one.

    Jobs for the GPU take turns in this process, since each process would need its memory. The workers run
    the other jobs meanwhile.
    """

    processes: int = 1
    threads: int = 1

    @property
    def workers(self) -> int:
        """See `Executor.workers`."""
        return self.processes

    def run(self, jobs: Jobs[T], on_gpu: Jobs[T] = ()) -> Iterator[T]:
        """See `Executor.run`."""
        # Memory-mapping is off because jobs name their large arrays by file.
        pool = joblib.Parallel(self.processes, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        try:
            with closing(pool(joblib.delayed(_with_threads)(job, self.threads) for job in jobs)) as results:
                yield from (_with_threads(job, self.threads) for job in on_gpu)
                yield from results
        except TerminatedWorkerError as error:
            raise OclError(
                "A worker process was killed, most likely for lack of memory.\n"
                "Run the command again with a smaller --nprocs; finished folds are kept."
            ) from error


@dataclass(frozen=True)
class SlurmExecutor:
    """Shares the jobs among the tasks of one Slurm array, and waits for it."""

    settings: ExecutorSettings
    folder: Path
    gpu: bool = False

    @property
    def workers(self) -> int:
        """See `Executor.workers`."""
        return self.settings.slurm_jobs

    @property
    def threads(self) -> int:
        """See `Executor.threads`."""
        return self.settings.job_threads

    def run(self, jobs: Jobs[T], on_gpu: Jobs[T] = ()) -> Iterator[T]:
        """See `Executor.run`."""
        if not (jobs := [*on_gpu, *jobs]):
            return
        logs = self.folder / uuid.uuid4().hex[:12]
        waiting, pause = self._submit(jobs, logs), 0.5
        try:
            while waiting:
                time.sleep(pause := min(1.2 * pause, _LONGEST_POLL))
                ended = not self._queued(_array_id(waiting[0]))
                for task in [task for task in waiting if ended or task.paths.result_pickle.exists()]:
                    yield from _results(task)
                    waiting.remove(task)
        finally:
            for cluster in self._clusters() if waiting else ():
                _ask_slurm("scancel", *cluster, _array_id(waiting[0]))
        shutil.rmtree(logs, ignore_errors=True)

    def _submit(self, jobs: Sequence[Callable[[], T]], logs: Path) -> list[Any]:
        from submitit.core.utils import FailedJobError
        from submitit.helpers import clean_env

        count = min(len(jobs), self.settings.slurm_jobs)
        shares = [jobs[first::count] for first in range(count)]
        configured = {
            name: value for name, value in os.environ.items() if name.startswith(_SLURM_CONFIGURATION)
        }
        try:
            with clean_env():  # If ocl itself runs in a job, its allocation must not leak into these.
                os.environ.update(configured)
                run = partial(_run_share, threads=self.threads, gpu=self.gpu)
                return self._submitter(logs).map_array(run, shares)
        except FailedJobError as error:
            raise UsageError(f"Slurm refused the jobs: {error}\nCheck --slurm-option.") from error

    def _submitter(self, logs: Path) -> Any:
        import submitit

        options = self._options()
        if self.gpu and not any(name.startswith(("gres", "gpus")) for name in options):
            options["gres"] = "gpu:1"
        submitter = submitit.SlurmExecutor(logs)
        submitter.update_parameters(
            job_name="ocl",
            time=self.settings.slurm_minutes,
            cpus_per_task=self.settings.job_threads,
            signal_delay_s=10,
            additional_parameters={name.replace("-", "_"): value for name, value in options.items()},
        )
        return submitter

    def _options(self) -> dict[str, str]:
        pairs = (option.lstrip("-").split("=", 1) for option in self.settings.slurm_option)
        return {"clusters" if name in ("M", "cluster") else name: value for name, value in pairs}

    def _clusters(self) -> list[list[str]]:
        """The arguments that address each cluster to which sbatch may have sent the jobs."""
        variables = os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
        names = variables or self._options().get("clusters")  # For sbatch too, the environment wins.
        if not names:
            return [[]]
        # Of several clusters, another may have given the same number to another job.
        return [[f"--clusters={name}", *["--name=ocl"] * ("," in names)] for name in names.split(",")]

    def _queued(self, array: str) -> bool:
        """Ask squeue: submitit asks sacct, and would wait for ever on a cluster without accounting."""
        for cluster in self._clusters():
            answer = _ask_slurm("squeue", *cluster, "--noheader", "--format=%i", f"--jobs={array}")
            is_busy = answer.returncode and "Invalid job id" not in answer.stderr
            # Even with --noheader, a line names the cluster.
            if is_busy or any(line.strip().startswith(array) for line in answer.stdout.splitlines()):
                return True
        return False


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


def _ask_slurm(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)


def _array_id(task: Any) -> str:
    return task.job_id.split("_")[0]


def _results(task: Any) -> list[Any]:
    from submitit.core.utils import UncompletedJobError

    failure = OclError(
        f"Slurm task {task.job_id} ended without a result; its logs are in {task.paths.folder}.\n"
        "If it ran out of time or memory, raise --slurm-minutes or give --slurm-option mem=SIZE, "
        "and run the command again; finished folds are kept."
    )
    if not _appears(task.paths.result_pickle):
        raise failure
    try:
        outcome = task.result()
    except UncompletedJobError as error:
        raise failure from error
    if isinstance(outcome, OclError):
        raise outcome
    return outcome


def _appears(path: Path, seconds: int = 15) -> bool:
    """A network file system may show another node's file late."""
    for _ in range(seconds):
        if path.exists():
            return True
        time.sleep(1)
    return False


def _run_share(jobs: Sequence[Callable[[], T]], threads: int, gpu: bool) -> list[T] | OclError:
    try:
        resolve_device("cuda" if gpu else "cpu")  # Only the node can check its GPU.
        return [_with_threads(job, threads) for job in jobs]
    except OclError as error:  # Returned, because submitit would keep only the text of its traceback.
        return error


@cache
def _thread_pools() -> ThreadpoolController:
    """Finding the libraries takes longer than a small job. By the first job, all of them are loaded."""
    return ThreadpoolController()


def _with_threads(job: Callable[[], T], threads: int) -> T:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        # An evaluation checks its participants once. Its inner folds may split them on purpose.
        quiet = warnings.catch_warnings(action="ignore", category=LeakageWarning)
        with _thread_pools().limit(limits=threads), enough_memory("running a fold"), quiet:
            return job()
    finally:
        torch.set_num_threads(before)

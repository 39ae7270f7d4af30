import os
import sys
import time
from functools import partial

import pytest
import submitit
import torch

from ocl_cli.errors import DataError, OclError, UsageError
from ocl_cli.executors import LocalExecutor, SlurmExecutor, make_executor
from ocl_cli.settings.evaluation import ExecutorSettings
from ocl_cli.settings.simulation import SimulationSettings

on_slurm = pytest.mark.skipif(
    not os.environ.get("OCL_TEST_SLURM"), reason="Set OCL_TEST_SLURM=1 to submit jobs."
)


class SlurmWithoutCluster(SlurmExecutor):
    """Goes through submitit's files and processes, but not through a scheduler."""

    def _submitter(self, logs):
        return submitit.LocalExecutor(logs)

    def _queued(self, job_id):
        return True


# Like the real commands, these know job 77 only on the cluster "far", and head squeue's answer with its name.
SLURM = {
    "sbatch": 'echo "Submitted batch job 77 on cluster far"',
    "srun": "",
    "sacct": "exit 1",
    "scancel": 'echo "$@" >>"$(dirname "$0")/cancelled"',
    "squeue": """
        case "$*" in *--clusters=far*) ;; *) echo "Invalid job id specified" >&2; exit 1 ;; esac
        echo "CLUSTER: far"
        cd "$(dirname "$0")"
        echo >>polls
        if [ "$(wc -l <polls)" -lt 2 ]; then echo "77_[0-1]"; fi
    """,
}


def fail():
    raise DataError("No such class.")


def test_jobs_get_their_own_threads_and_the_caller_keeps_its():
    before = torch.get_num_threads()
    assert list(LocalExecutor(threads=before + 1).run([torch.get_num_threads])) == [before + 1]
    assert torch.get_num_threads() == before


def test_an_error_keeps_its_kind():
    with pytest.raises(DataError, match="No such class"):
        list(LocalExecutor().run([fail]))


def test_jobs_are_shared_among_array_tasks_and_leave_no_files(tmp_path):
    executor = SlurmWithoutCluster(ExecutorSettings(slurm_jobs=2), tmp_path)
    assert sorted(executor.run([partial(pow, number, 2) for number in range(5)])) == [0, 1, 4, 9, 16]
    assert not list(tmp_path.iterdir())


def test_processes_follow_the_cpus_also_beside_a_gpu(tmp_path):
    assert make_executor(ExecutorSettings(job_threads=2), 9, "cuda", tmp_path) == LocalExecutor(4, 2)


def test_workers_run_the_other_jobs_while_this_process_has_the_gpu(tmp_path):
    def after_a_worker():
        for _ in range(600):
            if (tmp_path / "done").exists():
                return os.getpid()
            time.sleep(0.1)

    found = list(LocalExecutor(2).run([(tmp_path / "done").touch, os.getpid], on_gpu=[after_a_worker]))
    assert found[0] == os.getpid() not in found[1:] and len(found) == 3


def test_slurm_is_refused_where_there_is_none(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="--executor local"):
        make_executor(ExecutorSettings(executor="slurm"), 1, "cpu", tmp_path)


@on_slurm
def test_slurm_runs_jobs_and_returns_their_errors(tmp_path):
    executor = make_executor(ExecutorSettings(executor="slurm", slurm_minutes=5), 1, "cpu", tmp_path)
    assert list(executor.run([partial(os.getenv, "SLURM_JOB_NAME")] * 2)) == ["ocl"] * 2
    with pytest.raises(UsageError, match="--runs"):
        list(executor.run([partial(SimulationSettings, runs=0)]))


@on_slurm
def test_slurm_reports_refused_and_dead_jobs(tmp_path):
    refused = ExecutorSettings(executor="slurm", slurm_option="partition=no-such-partition")
    with pytest.raises(UsageError, match="Slurm refused"):
        list(make_executor(refused, 1, "cpu", tmp_path).run([os.getpid]))
    executor = make_executor(ExecutorSettings(executor="slurm", slurm_minutes=5), 1, "cpu", tmp_path)
    with pytest.raises(OclError, match="without a result"):
        list(executor.run([partial(os._exit, 1)]))


@pytest.mark.skipif(sys.platform == "win32", reason="The stand-ins for Slurm are shell scripts.")
@pytest.mark.parametrize(
    ("options", "variables", "cancelled"),
    [
        (("clusters=far",), {}, ["--clusters=far 77"]),
        ((), {"SBATCH_CLUSTERS": "far"}, ["--clusters=far 77"]),
        (("M=near,far",), {}, ["--clusters=near --name=ocl 77", "--clusters=far --name=ocl 77"]),
    ],
)
def test_jobs_on_another_cluster_are_polled_and_cancelled_there(
    tmp_path, monkeypatch, options, variables, cancelled
):
    for name, script in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    for name, value in (variables | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    settings = ExecutorSettings(executor="slurm", slurm_option=options)
    with pytest.raises(OclError, match="without a result"):
        list(make_executor(settings, 1, "cpu", tmp_path / "logs").run([os.getpid] * 2))
    assert len((tmp_path / "polls").read_text()) == 2
    assert (tmp_path / "cancelled").read_text().splitlines() == cancelled
    script = next((tmp_path / "logs").rglob("*.sh"))
    assert ("#SBATCH --clusters=" in script.read_text()) == bool(options)

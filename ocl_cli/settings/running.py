"""Settings of how a command runs. None of them changes a result."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ocl_cli.errors import UsageError
from ocl_cli.settings.base import Settings, setting

_ALLOCATION_VARIABLES = ("SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "LSB_DJOB_NUMPROC", "OMP_NUM_THREADS")


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """Where a command computes and how it treats earlier outputs."""

    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", "Where to compute; auto takes a GPU if one works."
    )
    nprocs: int | None = setting(
        None, "CPU threads to use; by default the job's allocation.", least=1, most=4096, metavar="N"
    )
    work_dir: Path | None = setting(None, "Keeps masked data between commands.", metavar="DIR")
    name: str | None = setting(
        None, "Label a second analysis in one folder: desc-ocl<LABEL>, with its own model.", metavar="LABEL"
    )
    overwrite: bool = setting(False, "Replace outputs that were made with other settings.")
    dry_run: bool = setting(False, "Check the input and show the plan; write nothing.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name is not None and not re.fullmatch("[A-Za-z0-9]{1,64}", self.name):
            raise UsageError(
                f"--name becomes part of BIDS file names, so it takes 1 to 64 letters and digits, "
                f"not {self.name!r}."
            )

    @property
    def threads(self) -> int:
        """`nprocs`, else the CPUs that this job was given."""
        return self.nprocs or allocated_cpus()


def allocated_cpus() -> int:
    """The least of what the scheduler, the CPU affinity and a container's quota allow."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    stated = [os.environ.get(variable, "") for variable in _ALLOCATION_VARIABLES]
    limits = [int(value) for value in stated if value.isdecimal() and int(value) > 0]
    return min([visible, *limits, *_container_quota()])


def _container_quota(file: Path = Path("/sys/fs/cgroup/cpu.max")) -> list[int]:
    try:
        quota, period = file.read_text().split()
        return [max(1, round(int(quota) / int(period)))]
    except (OSError, ValueError):  # No such file, or a quota of "max".
        return []

"""The installed tool under the conditions of a container, which Linux namespaces recreate."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.cli import contents

# All is read-only but the output folder, there is no network, and the UID has no passwd entry.
CONFINED = """
mount --bind "$0" "$0"
for folder in "$INPUT" /tmp /var/tmp; do
    mount --rbind "$folder" "$folder"
    mount -o remount,bind,ro "$folder"
done
mount -o remount,bind,ro /
cd /
exec unshare --map-user=54321 --map-group=54321 env -i "$@"
"""


def confined(study, out, *command):
    launcher = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-ec", CONFINED, out]
    variables = {"PATH": "/usr/bin:/bin", "INPUT": str(study)}
    return subprocess.run([*launcher, *map(str, command)], env=variables, capture_output=True, text=True)


@pytest.fixture
def out(bold_study, tmp_path):
    try:
        probe = confined(bold_study, tmp_path, "touch", tmp_path / "probe")
    except FileNotFoundError:
        pytest.skip("This system has no `unshare`.")
    if probe.returncode:
        pytest.skip(f"User namespaces are not available: {probe.stderr.strip()}")
    (tmp_path / "probe").unlink()
    return tmp_path


def test_an_unknown_user_with_no_home_no_network_and_read_only_input(bold_study, out):
    assert confined(bold_study, out, "whoami").returncode != 0
    assert confined(bold_study, out, "touch", bold_study / "probe").returncode != 0
    ocl = Path(sysconfig.get_path("scripts"), "ocl")
    cheap = ("--iterations", 1, "--search", "off", "--baselines", "own", "--controls", "none", "--no-maps")
    command = (
        "OMP_NUM_THREADS=1",
        ocl,
        bold_study,
        out,
        "group",
        "--samples",
        "events",
        "--no-onset-check",
        *cheap,
    )
    finished = confined(bold_study, out, *command)
    assert finished.returncode == 0, finished.stderr
    assert {"report.html", "group/scores.tsv"} <= set(contents(out))
    assert [path.name for path in out.glob(".*")] == [".bidsignore"]


def launched(tmp_path, launcher, **variables):
    """The words and the environment that an example gives a stand-in for its launcher."""
    (tmp_path / launcher).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\nenv\n')
    (tmp_path / launcher).chmod(0o755)
    example = Path(__file__).parents[1] / "examples" / f"{launcher}.sh"
    variables["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    command = ["sh", example, tmp_path, tmp_path / "out"]
    return subprocess.run(
        command, env=variables, capture_output=True, text=True, check=True
    ).stdout.splitlines()


def test_the_apptainer_example_keeps_to_the_job_s_gpus(tmp_path):
    lines = launched(tmp_path, "apptainer", CUDA_VISIBLE_DEVICES="2,3", GPU="1")
    assert {"--nv", "--cleanenv", "APPTAINERENV_CUDA_VISIBLE_DEVICES=2,3"} <= set(lines)
    assert "CUDA" not in " ".join(launched(tmp_path, "apptainer"))


def test_the_docker_example_spills_to_a_disk_and_clears_it(tmp_path):
    lines = launched(tmp_path, "docker")
    [scratch] = [Path(line.removesuffix(":/tmp")) for line in lines if line.endswith(":/tmp")]
    assert "--tmpfs" not in lines and scratch.parent == tmp_path.resolve() and not scratch.exists()

"""Array jobs in one output folder give the files of one job, whatever befalls them."""

import errno
import os
import subprocess
import sys

import pytest

from tests.cli import QUICK, contents, refuse, succeed

BOTH_STEPS = """
import sys
from ocl_cli.commands import main
sys.exit(main(["align", *sys.argv[1:]]) or main(["classify", *sys.argv[1:]]))
"""
KILLED_WHILE_SAVING = """
import os, signal, sys
from ocl_cli.commands import main
os.fsync = lambda file, sync=os.fsync: os.kill(os.getpid(), signal.{signal}) if saving else sync(file)
saving = False
from ocl_cli.analysis import models
def save(*arguments, save=models.save_model):
    global saving
    save(*arguments)
    saving = True
models.save_model = save
main(["align", *sys.argv[1:]])
"""


def both_steps(study, out):
    for command in ("align", "classify"):
        succeed(command, study, out, "participant", *QUICK)
    return contents(out)


@pytest.fixture(scope="module")
def one_job(estimates_study, tmp_path_factory):
    return both_steps(estimates_study, tmp_path_factory.mktemp("one"))


def test_jobs_side_by_side(estimates_study, one_job, tmp_path):
    command = [sys.executable, "-c", BOTH_STEPS, estimates_study, tmp_path, "participant", *QUICK]
    jobs = [
        subprocess.Popen([*command, "--participant-label", *names], stdout=subprocess.DEVNULL)
        for names in (("03", "01"), ("02", "04"))
    ]
    assert [job.wait() for job in jobs] == [0, 0]
    assert contents(tmp_path) == one_job
    logs = [path.read_text() for path in tmp_path.glob("logs/*_align_*.log")]
    assert len(logs) == 2 and sum(f"Fitting {tmp_path / 'model'}" in log for log in logs) == 1


@pytest.mark.skipif(os.name != "posix", reason="Needs POSIX signals.")
@pytest.mark.parametrize(("signal", "code", "leaves_lock"), [("SIGKILL", -9, True), ("SIGTERM", 143, False)])
def test_a_job_that_is_killed_midway(estimates_study, one_job, tmp_path, signal, code, leaves_lock):
    script, out = KILLED_WHILE_SAVING.format(signal=signal), tmp_path / "out"
    command = [sys.executable, "-c", script, estimates_study, out, "participant", *QUICK]
    assert subprocess.run(command, env=os.environ | {"TMPDIR": str(tmp_path)}).returncode == code
    assert (out / ".model.lock").exists() == leaves_lock and not (out / "model").exists()
    assert both_steps(estimates_study, out) == one_job


@pytest.mark.parametrize("files_that_fit", [5, 20])
def test_a_disk_that_fills(estimates_study, one_job, tmp_path, monkeypatch, files_that_fit):
    room = iter(range(files_that_fit))

    def sync(file):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        assert "Free some space" in refuse(74, "align", estimates_study, tmp_path, "participant", *QUICK)
    written = {name: content for name, content in contents(tmp_path).items() if "checksums" not in name}
    assert written.items() <= one_job.items()
    assert both_steps(estimates_study, tmp_path) == one_job

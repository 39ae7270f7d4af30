import errno
import io
import logging
import os
import sys

import pytest

from ocl_cli.commands import main
from ocl_cli.commands.catalogue import Invocation
from ocl_cli.errors import DataError
from ocl_cli.findings import Remarks
from tests.cli import refuse, run

logger = logging.getLogger("ocl_cli.example")


@pytest.fixture
def workflow(monkeypatch):
    """Make a function the workflow of `ocl demo`."""
    return lambda function: monkeypatch.setattr(Invocation, "run", function)


def working(call, progress):
    logger.info("Checked.")
    logger.info("Started.", extra={"log_folder": call.out_dir / "logs"})
    for done in range(101):
        progress("Fitting [bold]", done, 100)
    logger.warning("A label \x1b[2J is odd.")
    return {"report": "report.html", "scores": [{"method": "[red]x", "accuracy": 0.5}], "alarms": ["Leak."]}


def test_results_go_to_standard_output_and_the_rest_to_standard_error(workflow, tmp_path):
    workflow(working)
    finished = run("demo", tmp_path)
    assert finished.out == "method  accuracy\n[red]x  0.500\n\nReport: report.html\n"
    assert finished.err.splitlines() == [
        "Checked.",
        "Started.",
        "Fitting [bold]: 0/100",
        "Fitting [bold]: 100/100",
        "Warning: A label \\x1b[2J is odd.",
        "ALARM: Leak.",
    ]


def test_quiet_keeps_results_and_warnings_and_the_log_keeps_everything(workflow, tmp_path):
    workflow(working)
    finished = run("demo", tmp_path, "--quiet")
    assert "Report" in finished.out and finished.err.startswith("Warning:")
    run("demo", tmp_path)
    logs = [path.read_text() for path in (tmp_path / "logs").iterdir()]
    assert len(logs) == 2 and all("Checked." in log and "ocl demo" in log for log in logs)


def test_counts_for_every_run_are_cut_short_on_the_terminal(workflow, tmp_path):
    def reading(call, progress):
        for number in range(9):
            Remarks().note(f"Dropped {number} voxels of run-{number}.")
        return {}

    workflow(reading)
    assert run("demo", tmp_path).err.count("Dropped") == 2
    assert run("demo", tmp_path, "-v").err.count("Dropped") == 9


def test_a_terminal_without_unicode(workflow, tmp_path, monkeypatch):
    workflow(lambda call, progress: {"classes": ["café"]})
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert main(["demo", str(tmp_path)]) == 0
    assert sys.stdout.buffer.getvalue().strip() == rb"Classes: caf\xe9"


def test_a_terminal_gets_progress_bars(workflow, tmp_path, capsys, monkeypatch):
    workflow(working)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["demo", str(tmp_path)]) == 0
    shown = capsys.readouterr()
    assert "━" in shown.err and "Fitting [bold]" in shown.err and "\x1b" not in shown.out


@pytest.mark.parametrize(
    ("error", "code", "hint"),
    [
        (DataError("Bad."), 65, "Error: Bad."),
        (OSError(5, "Input/output error", "a.nii"), 74, "a.nii"),
        (MemoryError(), 1, "--mask"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), 1, "Out of memory"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), 1, "Out of memory"),
        (KeyError("x"), 1, "Run again with -v"),
    ],
)
def test_a_traceback_needs_verbose(workflow, tmp_path, error, code, hint):
    def failing(call, progress):
        raise error

    workflow(failing)
    assert hint in refuse(code, "demo", tmp_path)
    assert "Traceback" in run("demo", tmp_path, "-v").err
    assert list(tmp_path.iterdir()) == []


def test_a_refused_allocation_is_no_fault_of_ocl(workflow, tmp_path):
    torch = pytest.importorskip("torch")
    workflow(lambda call, progress: torch.empty(2**60, dtype=torch.uint8))
    assert "Out of memory" in refuse(1, "demo", tmp_path)


def test_nprocs_reaches_the_numerical_libraries(workflow, tmp_path):
    workflow(lambda call, progress: {name: os.environ[f"{name}_NUM_THREADS"] for name in ("OMP", "OPENBLAS")})
    before = dict(os.environ)
    assert run("demo", tmp_path, "--nprocs", 3).out == "Omp: 3\nOpenblas: 3\n"
    assert dict(os.environ) == before

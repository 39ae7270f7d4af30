"""The process's surroundings: threads, caches and signals. Set up before NumPy or torch is imported."""

import getpass
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ocl_cli.atomic import make_folder, writing
from ocl_cli.settings.running import RunSettings

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@contextmanager
def job_environment(running: RunSettings, out_dir: Path) -> Iterator[None]:
    """Limit threads, keep the libraries' caches out of the home folder, and clean up when terminated."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # A scheduler's SIGTERM unwinds the stack, which releases locks and removes temporary files.
            earlier = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, earlier)
        scratch = Path(stack.enter_context(_scratch_folder(running.work_dir or out_dir)))
        wanted = {"TORCHINDUCTOR_CACHE_DIR": str(scratch / "torch"), "TMPDIR": str(scratch.parent)}
        home = os.environ.get("HOME")
        # Matplotlib's cache is slow to build, so one that is there is used.
        if not (
            home and any(os.access(Path(home, at), os.W_OK) for at in (".cache/matplotlib", ".matplotlib"))
        ):
            wanted["MPLCONFIGDIR"] = str(scratch / "matplotlib")
        try:
            getpass.getuser()
        except (KeyError, OSError):  # Containers run as a UID that has no name, which torch does not expect.
            wanted["USER"] = f"uid{os.getuid()}"
        unset = {name: value for name, value in wanted.items() if not os.environ.get(name)}
        stack.callback(os.environ.update, dict(os.environ))  # Callbacks run last to first.
        stack.callback(os.environ.clear)
        os.environ.update(unset | dict.fromkeys(_THREAD_VARIABLES, str(running.threads)))
        yield


def _scratch_folder(fallback: Path) -> tempfile.TemporaryDirectory[str]:
    """In the system's temporary folder, unless even that is read-only."""
    try:
        return tempfile.TemporaryDirectory(prefix="ocl-", ignore_cleanup_errors=True)
    except OSError:
        make_folder(fallback)
        with writing(fallback):
            return tempfile.TemporaryDirectory(prefix=".ocl-", dir=fallback, ignore_cleanup_errors=True)

"""Run one job, with its progress and messages on standard error and its log file."""

import logging
import os
import re
import shlex
import socket
import sys
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ocl_cli import __version__
from ocl_cli.commands.catalogue import Invocation
from ocl_cli.commands.environment import job_environment
from ocl_cli.commands.progress import PlainLines, bars
from ocl_cli.commands.terminal import print_summary, printable
from ocl_cli.progress import silent
from ocl_cli.settings.commands import TerminalSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.warnings import OclWarning

logger = logging.getLogger(__name__)

_MOST_ALIKE, _MOST_ALIKE_WARNINGS = 2, 5
_READERS = ("ocl_cli.bids", "ocl_cli.imaging", "ocl_cli.signal")


def run_job(call: Invocation) -> None:
    """Run the workflow with its logs routed and its progress shown, and print its summary."""
    terminal, running = TerminalSettings.from_dict(call.values), RunSettings.from_dict(call.values)
    quiet, log = terminal.quiet or not call.is_main_process, JobLog(call.command.name)
    level = logging.WARNING if quiet else logging.DEBUG if terminal.verbose else logging.INFO
    with job_environment(running, call.out_dir), ExitStack() as stack:
        show = silent if quiet else stack.enter_context(bars()) if sys.stderr.isatty() else PlainLines()
        stack.enter_context(_handlers(Messages(level), log))
        logger.debug("ocl %s with %d threads: ocl %s", __version__, running.threads, shlex.join(call.words))
        for warning in call.warnings:
            logger.warning(warning)

        def progress(description: str, done: int, total: int) -> None:
            if call.command.name == "pretrain" and call.is_main_process and call.out_dir.is_dir():
                log.write(call.out_dir / "logs")
            show(description, done, total)

        try:
            summary = call.run(progress)
        except BaseException:
            log.handle(logger.makeRecord("", logging.ERROR, "", 0, "The job stopped.", (), sys.exc_info()))
            raise
    if call.is_main_process:
        print_summary(summary, terminal.json)


class Messages(logging.Handler):
    """Shows each message once on standard error; folds and refits repeat many of them."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._shown: set[str] = set()
        self._alike: Counter[str] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        text = ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage().rstrip()
        if text in self._shown:
            return
        self._shown.add(text)
        if self.level > logging.DEBUG and record.name.startswith(_READERS):
            shape = re.sub(r"\S*\d\S*", "", text)  # The reader counts the same things for every run.
            self._alike[shape] += 1
            most = _MOST_ALIKE_WARNINGS if record.levelno >= logging.WARNING else _MOST_ALIKE
            if self._alike[shape] > most:
                return
            text += " (The log and -v show any more like this.)" * (self._alike[shape] == most)
        print(printable(text), file=sys.stderr, flush=True)


class JobLog(logging.Handler):
    """One job's log. It stays in memory until a record names a `log_folder`, so a refused job leaves none."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        unique = f"{socket.gethostname().split('.')[0]}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
        self._name = f"{time.strftime('%Y%m%d-%H%M%S')}_{command}_{unique}.log"
        self._folder: Path | None = None
        self._pending: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self._pending.append(self.format(record) + "\n")
        self.write(getattr(record, "log_folder", None))

    def write(self, folder: Path | None) -> None:
        """Append what is pending to the file, which lies in the first folder that was named."""
        self._folder = self._folder or folder
        if self._folder and self._pending:
            with suppress(OSError):  # A full disk is reported by the output that meets it.
                self._folder.mkdir(parents=True, exist_ok=True)
                with (self._folder / self._name).open(
                    "a", encoding="utf-8", errors="backslashreplace"
                ) as log:
                    log.writelines(self._pending)
                self._pending.clear()


@contextmanager
def _handlers(*handlers: logging.Handler) -> Iterator[None]:
    """Send our records to these handlers, and Python's warnings too, without their lines of code."""
    ours = logging.getLogger("ocl_cli")
    level, earlier = ours.level, ours.handlers
    ours.setLevel(logging.DEBUG)
    ours.handlers = list(handlers)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", OclWarning)  # PYTHONWARNINGS must not silence the command's own.
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            yield
    finally:
        ours.setLevel(level)
        ours.handlers = earlier

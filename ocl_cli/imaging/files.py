"""Telling whether an input file's content is really there, and whether it changed. Imports nothing heavy."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from ocl_cli.errors import MissingInputError

BIND_HINT = "In a container, check that its folder is bound (docker -v, apptainer -B)."
_ANNEX_POINTERS = (b"/annex/objects/", b"version https://git-lfs")
_CLOCK_TICK_NS = 2 * 10**9

Stamps = dict[Path, tuple[int, ...] | None]
_watchers: ContextVar[tuple[Stamps, ...]] = ContextVar("watchers", default=())


def stamp(path: Path) -> tuple[int, ...] | None:
    """Numbers that every edit of a file changes.

    None for a file that has only just changed, as an edit within one tick of its clock would not move them.
    """
    try:
        status = path.stat()
    except (OSError, UnicodeError):
        return ()
    if time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NS:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def watching() -> Iterator[Stamps]:
    """Collect the input files that the block reads, each with the stamp that it had beforehand."""
    stamps: Stamps = {}
    token = _watchers.set((*_watchers.get(), stamps))
    try:
        yield stamps
    finally:
        _watchers.reset(token)


def will_read(path: Path) -> None:
    """Tell those who are `watching` about a file."""
    for stamps in _watchers.get():
        if path not in stamps:
            stamps[path] = stamp(path)


def read_start(path: Path) -> bytes:
    """A file's first 64 bytes, or an error that says why it cannot be read. Every reader starts here."""
    will_read(path)
    unfetched = f"{path} is a link or pointer whose content was never fetched. Run `datalad get` on it."
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        cause = unfetched if path.is_symlink() else f"{path} does not exist."
        raise MissingInputError(f"{cause} {BIND_HINT}") from None
    except UnicodeError:
        raise MissingInputError(f"{path} cannot be spelt in this locale. Set PYTHONUTF8=1.") from None
    except OSError as error:
        raise MissingInputError(f"{path} cannot be read: {error.strerror}.") from error
    if start.startswith(_ANNEX_POINTERS):
        raise MissingInputError(unfetched)
    return start

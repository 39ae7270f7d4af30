"""Files and folders that appear whole or not at all, also when jobs run side by side or are killed."""

import errno
import glob
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ocl_cli.errors import InputOutputError, OclError, OutputError

_CANNOT_CREATE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a unique temporary path with the same extensions, and rename it to `path` on success."""
    temporary = temporary_name(path)
    make_folder(path.parent)
    try:
        with writing(path):
            yield temporary
            _flush(temporary)
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty temporary folder, and put it in the place of `path` on success."""
    temporary, previous = temporary_name(path), temporary_name(path)
    make_folder(temporary)
    try:
        with writing(path):
            yield temporary
            for file in temporary.rglob("*"):
                if file.is_file():
                    _flush(file)
            _swap(temporary, path, previous)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """Yield the name of a folder beside `path` that nobody else uses, and delete that folder afterwards."""
    folder = temporary_name(path)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 with Unix line ends."""
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON."""
    write_text(path, to_json(content) + "\n")


def to_json(content: Any, ensure_ascii: bool = False) -> str:
    """Strict JSON: paths become text, NumPy values plain ones, and NaN and infinity null."""
    plain = json.loads(json.dumps(content, default=_plain), parse_constant=lambda _: None)
    return json.dumps(plain, indent=2, ensure_ascii=ensure_ascii)


def make_folder(path: Path) -> None:
    """Create a folder and its parents where they are missing."""
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)


def move_files(staged: Path, root: Path, replaced: Iterable[str]) -> None:
    """Delete the `replaced` files below `root`, and move in those of `staged`. Other files stay."""
    with writing(root):
        for path in (root / name for name in replaced):
            if path.is_file() and path.resolve().is_relative_to(root.resolve()):
                path.unlink()
                while not any((path := path.parent).iterdir()):
                    path.rmdir()
        for path in sorted(path for path in staged.rglob("*") if path.is_file()):
            target = root / path.relative_to(staged)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
        shutil.rmtree(staged)


def remove_leftovers(path: Path) -> None:
    """Delete the temporaries that killed jobs left for `path`. Only the holder of its lock may call this."""
    for leftover in path.parent.glob(f".tmp-{'?' * 12}-{glob.escape(path.name[-200:])}"):
        shutil.rmtree(leftover, ignore_errors=True)
        with suppress(OSError):
            leftover.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the operating system's errors into ones that name `path` and a remedy."""
    try:
        yield
    except OSError as error:
        raise _explained(error, path) from error


def _explained(error: OSError, path: Path) -> OclError:
    cause = error.strerror or str(error)
    if error.errno in _CANNOT_CREATE:
        return OutputError(
            f"Cannot create {path}: {cause}.\n"
            "Choose a folder that you may write to; in a container, bind it read-write."
        )
    remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check the disk"
    return InputOutputError(
        f"Cannot write {path}: {cause}.\n{remedy} and run the command again; finished files are intact."
    )


def temporary_name(path: Path) -> Path:
    """A new name that `remove_leftovers` finds. It ends as `path` does, as writers go by the extension."""
    return path.with_name(f".tmp-{uuid.uuid4().hex[:12]}-{path.name[-200:]}")


def _flush(file: Path) -> None:
    """Network file systems report a full disk only now, and a crash must not leave an empty file."""
    with file.open("rb+") as stream:
        os.fsync(stream.fileno())


def _swap(new: Path, path: Path, previous: Path) -> None:
    """A folder cannot be renamed onto another, so the old one steps aside first, and returns on failure."""
    if path.is_dir():
        path.rename(previous)
    try:
        new.rename(path)
    except BaseException:
        if previous.exists():
            previous.rename(path)
        raise
    if previous.is_symlink():
        previous.unlink()
    shutil.rmtree(previous, ignore_errors=True)


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")

"""Telling whether an input file's content is really there. Imports nothing heavy."""

from pathlib import Path

from ocl_cli.errors import MissingInputError

BIND_HINT = "In a container, check that its folder is bound (docker -v, apptainer -B)."
_ANNEX_POINTERS = (b"/annex/objects/", b"version https://git-lfs")


def read_start(path: Path) -> bytes:
    """A file's first 64 bytes, or an error that says why it cannot be read."""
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

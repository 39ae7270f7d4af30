"""Errors that a user can act on. Each message names the file, the cause and the remedy."""

import errno


class OclError(Exception):
    """An expected failure; the command line prints its message and exits with its code."""

    exit_code = 1


class NotBidsError(OclError):
    """The folder is not a usable BIDS data set."""

    exit_code = 16


class AnalysisLevelError(OclError):
    """The analysis level is unknown, or the command has no such level."""

    exit_code = 17


class NoMatchError(OclError):
    """The filters matched nothing."""

    exit_code = 18


class UsageError(OclError, ValueError):
    """A flag or setting is wrong, or a choice must be made."""

    exit_code = 64


class DataError(OclError, ValueError):
    """The input was read, but cannot be used."""

    exit_code = 65


class MissingInputError(OclError):
    """An input is missing or unreadable."""

    exit_code = 66


class OutputError(OclError):
    """An output cannot be created, or would replace one made with other settings."""

    exit_code = 73


class InputOutputError(OclError):
    """Reading or writing failed midway."""

    exit_code = 74


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, the system or PyTorch refused an allocation. It does not import torch."""
    if isinstance(error, RuntimeError):
        return type(error).__name__ == "OutOfMemoryError" or any(
            text in str(error) for text in ("DefaultCPUAllocator", "std::bad_alloc")
        )
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)

"""The command line: parse, call a workflow, print. Heavy libraries are imported only once a workflow runs."""

import os
import sys
import traceback
from collections.abc import Sequence

from ocl_cli import __version__
from ocl_cli.commands.arguments import choose_command
from ocl_cli.commands.boutiques import descriptor
from ocl_cli.commands.catalogue import OVERVIEW
from ocl_cli.commands.terminal import printable
from ocl_cli.errors import InputOutputError, OclError, UsageError, is_out_of_memory

_HELP_ALL = {"--help-all", "--help_all"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        _dispatch(words)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("Interrupted. Finished files are intact; run the command again to go on.", file=sys.stderr)
        return 130
    except Exception as error:
        if {"-v", "-vv", "-vvv", "--verbose"} & set(words):
            traceback.print_exc()
        explained = _explained(error)
        print(printable(f"Error: {explained}"), file=sys.stderr)
        return explained.exit_code
    return 0


def _dispatch(words: list[str]) -> None:
    if "--version" in words:
        print(f"ocl {__version__}")
    elif {"--bids-exec-spec", "--bids_exec_spec"} & set(words):
        print(descriptor())
    elif not words:
        raise UsageError(f"Give a command.\n\n{OVERVIEW}")
    elif {"-h", "--help", *_HELP_ALL} & set(words):
        print(_help(words))
    else:
        from ocl_cli.commands.job import run_job
        from ocl_cli.commands.options import parse

        run_job(parse(words))


def _help(words: list[str]) -> str:
    if (command := choose_command(words)) is None:
        return OVERVIEW
    from ocl_cli.commands.help import help_text

    return help_text(command, everything=bool(_HELP_ALL & set(words)))


def _explained(error: Exception) -> OclError:
    if type(error) is OclError:
        return error
    # Readers and writers take a refused allocation for a damaged file or a bad disk, so the cause counts too.
    if is_out_of_memory(error) or is_out_of_memory(error.__cause__ or error):
        return OclError(
            "Out of memory.\nAsk for more (--dry-run estimates the need), take fewer voxels with --mask or "
            "--resample, or leave a full GPU with --device cpu."
        )
    if isinstance(error, OclError):
        return error
    if isinstance(error, OSError):
        return InputOutputError(f"{error}.\nCheck the disk and its free space, and run the command again.")
    return OclError(
        f"Unexpected {type(error).__name__}: {error}\n"
        "This is a fault in ocl. Run again with -v, and report it with the traceback."
    )

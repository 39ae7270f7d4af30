"""The only package that knows BIDS: it finds, reads, cleans and labels the input, and writes derivatives."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocl_cli.bids.loading.recording import Recording, RunFile, Summary
    from ocl_cli.bids.study import Study, open_study

__all__ = ["Recording", "RunFile", "Study", "Summary", "open_study"]


def __getattr__(name: str) -> Any:
    """Import the readers on first use, so that `bids.metadata.text` serves the command line without NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "study" if name in ("Study", "open_study") else "loading.recording"
    return getattr(import_module(f"{__name__}.{module}"), name)

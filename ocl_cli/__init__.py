"""Align and decode fMRI across participants with Orthogonal Contrastive Learning."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocl_cli.estimator import OCL

__all__ = ["OCL", "__version__"]
__version__ = "0.1.1"


def __getattr__(name: str) -> Any:
    """Import the estimator, and with it torch, only when it is asked for."""
    if name == "OCL":
        from ocl_cli.estimator import OCL

        return OCL
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

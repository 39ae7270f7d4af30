"""Settings of the whole method: anchor, encoder and classifier."""

from dataclasses import dataclass
from typing import Literal

from ocl_cli.settings.base import Settings, setting
from ocl_cli.settings.network import NetworkSettings


@dataclass(frozen=True, kw_only=True)
class AnchorSettings(Settings):
    """How participants are brought into one frame."""

    alpha: float = setting(0.25, "Partial whitening, K = (X X')^alpha: 1 is the raw data.", least=0, most=1)
    proportions: Literal["training", "free"] = setting(
        "training", "Expect classes in the training proportions, or make no such assumption."
    )
    restarts: int = setting(
        200, "Random starts of the search for a participant's labels.", least=1, most=10_000
    )
    components: int = setting(
        32, "Further coordinates that a common space or shared stimulus identifies.", least=0, most=256
    )
    keep_voxels: int | None = setting(
        None, "Keep the N voxels that best separate the training participants' classes.", least=2, metavar="N"
    )


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(Settings):
    """The nu-SVM."""

    nu: float = setting(
        0.5,
        "How soft the SVMs' margin is; changed where class sizes or overlap rule it out.",
        above=0,
        most=1,
    )
    kernel: Literal["linear", "rbf"] = setting("linear", "The SVM's kernel.")
    kernel_scale: float = setting(1.0, "The RBF kernel's gamma, relative to 1 / total variance.", above=0)


@dataclass(frozen=True, kw_only=True)
class MethodSettings(ClassifierSettings, AnchorSettings, NetworkSettings):
    """Everything that shapes a fitted model, given its data."""

"""Settings of `ocl pretrain`, besides the network's own."""

from dataclasses import dataclass
from typing import Literal

from ocl_cli.errors import UsageError
from ocl_cli.settings.base import Settings, setting


@dataclass(frozen=True, kw_only=True)
class PretrainingSettings(Settings):
    """The synthetic data, and how often training is validated and saved."""

    train: Literal["all", "across-runs", "over-time"] = setting(
        "all", "Which of the default encoder's layers learn; the others are OCL_zero's, or those of --init."
    )
    batch_size: int | None = setting(
        None, "Views in one iteration of one process (8; with --preset paper 2).", least=1, most=4096
    )
    views: int = setting(2, "Views of each base matrix; the paper has 360.", least=2, most=1000)
    time_points: int | None = setting(
        None, "Rows T of a base matrix (by preset and size: 384, 200 or 2000).", least=32, most=10_000
    )
    base_voxels: int | None = setting(
        None,
        "With --preset paper, columns V of a base matrix (by size: 500 or 19742).",
        least=2,
        most=500_000,
    )
    groups: tuple[int, ...] = setting(
        (5, 10, 20, 50), "With --preset paper, the numbers of groups k to draw from.", least=2, most=1000
    )
    validation_interval: int = setting(100, "Iterations between validations, and checkpoints.", least=1)
    validation_batches: int = setting(8, "Batches in the fixed validation set.", least=1, most=10_000)
    mixed_precision: bool = setting(True, "On a GPU, compute in bfloat16 where that is safe.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.groups:
            raise UsageError("--groups needs at least one number.")

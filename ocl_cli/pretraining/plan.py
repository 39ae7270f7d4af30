"""A pretraining run's resolved settings, and the data that they imply."""

import math
from dataclasses import dataclass, replace
from typing import Any

from ocl_cli.errors import UsageError
from ocl_cli.method.encoder import Encoder, build_encoder
from ocl_cli.method.encoder.adaptation import Signed, signed
from ocl_cli.method.encoder.architecture import Architecture
from ocl_cli.method.encoder.building import with_shipped_adaptation
from ocl_cli.pretraining.generators.evidence import class_evidence, log_odds
from ocl_cli.pretraining.generators.rotations import rotated_groups
from ocl_cli.pretraining.generators.studies import rotated_study
from ocl_cli.pretraining.generators.views import Draw, Views
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.pretraining import PretrainingSettings

TRAINING, VALIDATION, TEST = range(3)
"""Independent streams of data."""


@dataclass(frozen=True)
class Plan:
    """Everything that decides the result of pretraining."""

    network: NetworkSettings
    data: PretrainingSettings
    processes: int = 1

    def __post_init__(self) -> None:
        if self.network.encoder != "ocl":
            raise UsageError(f"--encoder {self.network.encoder} has no weights to pretrain.")
        if not self.network.published and self.batch_size % self.data.views:
            raise UsageError(f"--batch-size must be a multiple of --views ({self.data.views}).")
        if not self.network.reads_voxels:
            return
        dimensions = Architecture.from_settings(self.network).dimensions
        if min(self.rows - 1, self.voxels) < dimensions:
            raise UsageError(f"--time-points and --base-voxels must exceed --dimensions ({dimensions}).")
        if 2 * max(self.data.groups) > self.rows:
            raise UsageError(
                f"{max(self.data.groups)} --groups need --time-points of at least twice as many."
            )

    @property
    def iterations(self) -> int:
        """The most iterations. Each is one Adam step."""
        return 1000 if self.network.iterations is None else self.network.iterations

    @property
    def patience(self) -> int:
        """Validations without a gain after which training stops."""
        return self.network.patience or 10

    @property
    def rows(self) -> int:
        """T."""
        return self.data.time_points or (
            {"small": 200, "paper": 2000}[self.network.size] if self.network.reads_voxels else 384
        )

    @property
    def voxels(self) -> int:
        """V."""
        return self.data.base_voxels or {"small": 500, "paper": 19_742}[self.network.size]

    @property
    def batch_size(self) -> int:
        """Views in one process's batch."""
        return self.data.batch_size or (2 if self.network.reads_voxels else 4 * self.data.views)

    @property
    def target_rate(self) -> float:
        """As published, or else a mean over about the last fiftieth of the run."""
        iterations = max(self.iterations, 1)
        return self.network.chosen("target_rate") or (
            1 / iterations if self.network.reads_voxels else min(1, 50 / iterations)
        )

    def learning_rate(self, iteration: int) -> float:
        """Constant as published, or else a warm-up and a cosine decay."""
        if self.network.reads_voxels:
            return self.network.learning_rate or 1e-3
        done = iteration / (self.iterations + 1)
        return (self.network.learning_rate or 3e-3) * min(1, done / 0.03) * (1 + math.cos(math.pi * done)) / 2

    def batch(self, stream: int, index: int, device: str) -> Views:
        """A batch that depends on nothing but the seed and its place in its stream."""
        key, size, views = (self.network.random_seed, stream), self.batch_size, self.data.views
        if not self.network.published:
            return class_evidence(Draw((*key, index), device), size // views, views, self.rows)
        if not self.network.reads_voxels:
            columns = Architecture.from_settings(self.network).dimensions
            return log_odds(Draw((*key, index), device), size, self.rows, columns)
        numbers, shape = range(index * size, (index + 1) * size), (self.rows, self.voxels)
        # Validation needs many base matrices more than many views of one.
        return rotated_groups(
            key, numbers, views if stream == TRAINING else 1, shape, self.data.groups, device
        )

    @property
    def trains_across_runs(self) -> bool:
        """Whether the default encoder's first layers learn."""
        return Architecture.from_settings(self.network).adapts and self.data.train != "over-time"

    @property
    def trains_on_views(self) -> bool:
        """Whether the layers that read `batch` learn: those over time, or the published ones."""
        return not self.trains_across_runs or self.data.train == "all"

    def study(self, stream: int, index: int, device: str) -> Signed:
        """The same for the layers across runs."""
        return signed(rotated_study(Draw((self.network.random_seed, stream, index, 1), device)))

    def start(self, device: str) -> Encoder:
        """Layers that learn start at random, unless `--init` names a folder. The others are OCL_zero's."""
        if self.network.init not in ("zero", "random"):
            return build_encoder(self.network, device)
        random = build_encoder(replace(self.network, init="random"), device)
        if self.trains_on_views:
            return random if self.trains_across_runs else with_shipped_adaptation(random)
        encoder = build_encoder(replace(self.network, init="zero"), device)
        encoder.adaptation = random.adaptation
        return encoder

    def to_dict(self) -> dict[str, Any]:
        """The plan as JSON would hold it."""
        return self.network.to_dict() | self.data.to_dict() | {"processes": self.processes}

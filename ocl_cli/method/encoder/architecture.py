"""All that must be known, besides the weights, to rebuild an encoder."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from ocl_cli.errors import UsageError
from ocl_cli.settings import remedies
from ocl_cli.settings.network import NetworkSettings

SMALL = {
    "anchored": {"dimensions": 24, "heads": 4, "layers": 4},
    "paper": {"dimensions": 16, "heads": 4, "layers": 3},
    "aligned": {"dimensions": 32, "heads": 4, "layers": 1, "window": 32},
}
"""The last is the published network after an aligner. In a fit, its d is the first of `WIDTHS` that holds
the states."""
WIDTHS = (8, 16, 32, 64, 132)
ADAPTING_LAYERS = 8
PUBLISHED_SIZE = {"dimensions": 256, "heads": 16, "layers": 32}
WEIGHT_SETTINGS = ("dimensions", "heads", "layers", "signature_depth")
"""Settings that decide which weights there are."""
FREE_SETTINGS = ("window", "q_gain", "hash_width", "positions")
"""Settings that may differ from those of a pretrained start."""


@dataclass(frozen=True)
class Architecture:
    """Fields without a description mean what the settings of the same names do."""

    kind: Literal["anchored", "paper", "smoothing", "none"]
    dimensions: int
    heads: int
    layers: int
    variant: str = "full"
    window: int = 2000
    q_gain: float | None = None
    hash_width: float = 1.0
    signature_depth: int = 1
    smoothing_width: float | None = None
    seed: int = 0
    """Fixes the hashes' random directions."""
    aligned: bool = False
    """Whether the published network reads an aligner's log-odds instead of voxels."""
    positions: str = "absolute"
    adapting_layers: int = 0
    """Those that attend across runs, with gates of the encoder's own. Encoders of format 1 have none."""
    adapting_passes: int = 3
    """Sinkhorn passes in each."""
    reach_seconds: float = 24.0
    """How far a layer that pools over time looks to either side: a long block, or the whole response."""
    reach_samples: int = 32
    shortest_period: float = 6.0
    """Seconds. Queries and keys turn with periods from this to the longest."""
    longest_period: float = 120.0
    usual_seconds: float = 8.0
    """The unit in which the network is told how long a label lasts."""
    whitening_ridge: float = 0.002
    """Directions with less than this share of the variance are not whitened up to the level of the others."""

    def __post_init__(self) -> None:
        # The anchored encoder turns each head's channels in pairs.
        multiple = 2 * self.heads if self.kind == "anchored" else self.heads
        if self.token_width % multiple:
            raise UsageError(remedies.HEADS_MISFIT.format(self.heads, self.dimensions))

    @property
    def token_width(self) -> int:
        """A row of Q joined to the signature."""
        return 2 * self.dimensions

    @property
    def adapts(self) -> bool:
        """Whether attention through the participant's own Q comes first."""
        return self.kind in ("anchored", "smoothing") and self.variant != "no-qr"

    def complete(self) -> "Architecture":
        """With the layers across runs, if it adapts and lacks them."""
        return replace(self, adapting_layers=self.adapting_layers or ADAPTING_LAYERS * self.adapts)

    @classmethod
    def from_settings(cls, settings: NetworkSettings) -> "Architecture":
        """The architecture that these settings give to a random start."""
        if settings.encoder != "ocl":
            width = settings.smoothing_width if settings.encoder == "smoothing" else None
            return cls(settings.encoder, dimensions=0, heads=1, layers=0, smoothing_width=width).complete()
        aligned = settings.published and not settings.reads_voxels
        kind: Literal["anchored", "paper"] = "paper" if settings.published else "anchored"
        size = SMALL["aligned" if aligned else kind] if settings.size == "small" else PUBLISHED_SIZE
        shape: dict[str, Any] = size | given(settings, WEIGHT_SETTINGS + FREE_SETTINGS)
        return cls(
            kind, variant=settings.variant, seed=settings.random_seed, aligned=aligned, **shape
        ).complete()


def given(settings: NetworkSettings, names: tuple[str, ...]) -> dict[str, Any]:
    """Those of the named settings that were not left open."""
    return {name: settings.chosen(name) for name in names if settings.chosen(name) is not None}

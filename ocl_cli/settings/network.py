"""Settings of the encoder and its training."""

from dataclasses import dataclass
from typing import Any, Literal

from ocl_cli.errors import UsageError
from ocl_cli.settings.base import Settings, flag, setting

PRESETS: dict[str, dict[str, Any]] = {
    "anchored": {"aligner": "anchor"},
    "paper": {"aligner": "none", "positions": "absolute", "svm_on": "online"},
    "repaired": {"aligner": "anchor", "positions": "rolled", "svm_on": "target", "target_rate": 1.0},
}
"""What each preset means for settings that were left open. The last two differ in nothing else."""


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    """The encoder's shape, start and training. Those left at None follow the preset, size and start."""

    preset: Literal["anchored", "paper", "repaired"] = setting(
        "anchored", "The default method, the published one, or the published one with its repairs."
    )
    init: str = setting("zero", "The encoder's start: zero, random or a pretrained folder.")
    size: Literal["small", "paper"] = setting(
        "small", "The network's size; in the default encoder, that of the layers over time."
    )
    iterations: int | None = setting(None, "The most iterations; 0 keeps the start as it is.", least=0)
    encoder: Literal["ocl", "smoothing", "none"] = setting("ocl", "What follows the anchor.")
    variant: Literal["full", "no-qr", "no-hash", "no-positions", "lstm"] = setting("full", "An ablation.")
    smoothing_width: float = setting(3.0, "With --encoder smoothing, the Gaussian's SD in seconds.", above=0)
    random_seed: int = setting(0, "Seeds everything that is drawn at random.", least=0, most=2**32 - 1)

    aligner: Literal["anchor", "none"] | None = setting(
        None, "A repair: what precedes the published network (paper: none)."
    )
    positions: Literal["absolute", "rolled"] | None = setting(
        None, "A repair: whether positions start at a random volume (paper: absolute)."
    )
    svm_on: Literal["online", "target"] | None = setting(
        None, "A repair: the network whose output the SVM is fitted on (paper: online)."
    )

    dimensions: int | None = setting(None, "The paper's d; tokens are twice as wide.", least=2, most=1024)
    heads: int | None = setting(None, "Attention heads in each layer.", least=1, most=64)
    layers: int | None = setting(None, "OCL layers, the paper's N.", least=1, most=128)
    window: int | None = setting(
        None, "The published network's attention window T in samples (2000).", least=2, most=100_000
    )
    q_gain: float | None = setting(
        None,
        "In the published network, Q's factor before the sinusoids are added (the root of its rows).",
        above=0,
    )
    hash_width: float | None = setting(None, "The width w of a hash bucket (1).", above=0)
    signature_depth: int | None = setting(
        None, "Layers of the MLP from hash to signature (1: linear).", least=1, most=8
    )

    temperature: float = setting(0.5, "The contrastive loss's tau.", above=0)
    margin: float = setting(0.5, "The contrastive loss's mu.")
    negative_weight: float = setting(0.3, "The contrastive loss's lambda.", least=0)
    learning_rate: float | None = setting(None, "Adam's step size.", above=0, most=10)
    target_rate: float | None = setting(
        None,
        "The online network's share in each update of the target (paper: 1 / iterations; repaired: 1).",
        above=0,
        most=1,
    )
    patience: int | None = setting(None, "Stop after this many validations without a gain.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in PRESETS["paper"] if self.preset == "anchored" else ():
            if self.chosen(name) != PRESETS["anchored"].get(name):
                raise UsageError(
                    f"{flag(name)} {self.chosen(name)} concerns the published network.\n"
                    "Drop it, or give --preset paper or --preset repaired."
                )

    @property
    def published(self) -> bool:
        """Whether the encoder is the published network."""
        return self.preset != "anchored" and self.encoder == "ocl"

    @property
    def reads_voxels(self) -> bool:
        """Whether no aligner precedes the encoder, as published."""
        return self.chosen("aligner") == "none"

    def chosen(self, name: str) -> Any:
        """The setting's value, or else the preset's."""
        value = getattr(self, name)
        return PRESETS[self.preset].get(name) if value is None else value

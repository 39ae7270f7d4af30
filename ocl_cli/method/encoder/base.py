"""What all encoders share."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ocl_cli.method.devices import enough_memory
from ocl_cli.method.encoder.adaptation import MODES, Adaptation, Tuning, adapt
from ocl_cli.method.encoder.architecture import Architecture
from ocl_cli.method.encoder.series import Series


class Encoder(nn.Module):
    """Maps a batch of series to embeddings (B, T, d)."""

    reads_stored_order = False
    """Whether the order in which rows are stored matters. If not, `forward` expects the canonical order."""
    keeps_columns = True
    """Whether each column of the output stands for what that of the input does."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.stored_architecture = asdict(architecture)
        """As the file had it, for the checksum of a model covers that."""
        self.start = ""
        """A digest of the weights that fitting began with: only encoders that share it can be averaged."""
        self.pretrained = False
        self.saves_memory = False
        """Whether the backward pass recomputes each layer's activations instead of keeping them."""
        self.register_buffer("_placement", torch.empty(0), persistent=False)
        shape = architecture.adapting_layers, architecture.adapting_passes, architecture.seed
        self.adaptation = Adaptation(*shape) if architecture.adapting_layers else None
        """The layers across runs. They come first, and `forward` runs those that follow."""

    def later_weights(self) -> dict[str, Tensor]:
        """The state of the layers that `forward` runs."""
        return {name: one for name, one in self.state_dict().items() if not name.startswith("adaptation.")}

    @property
    def device(self) -> torch.device:
        """Where the encoder computes, even if it has no weights."""
        return self.get_buffer("_placement").device

    def output_names(self, inputs: Sequence[str]) -> Sequence[str]:
        """The names of the embedding's columns, given those of the input's."""
        return inputs

    def check_input(self, columns: int, training_samples: int | None = None) -> None:
        """Refuse a participant with too few voxels, or too few usable samples to train on."""

    def check_states(self, count: int) -> None:
        """Refuse more of an aligner's columns than there is room for."""

    def note_design(self, training: Sequence[Series]) -> "Encoder":
        """The encoder for a study with these labelled series. This one is left as it is."""
        return self

    def adapt(self, people: Sequence[Series], tunings: Mapping[str, Tuning]) -> list[Series]:
        """The series after the layers across runs, under the tuning of each one's mode."""
        adapted = list(people)
        for mode in MODES if self.architecture.adapts else ():
            places = [index for index, one in enumerate(people) if one.mode == mode]
            chosen = adapt(self.adaptation, [people[index] for index in places], tunings.get(mode, Tuning()))
            for index, one in zip(places, chosen, strict=True):
                adapted[index] = one
        return adapted

    def each(self, people: Sequence[Series]) -> list[Tensor]:
        """What `forward` makes of each series."""
        return [self(one[None])[0] for one in people]

    def changes_nothing(self, series: Series) -> bool:
        """Whether the output is known to equal the input, so that computing it can be skipped."""
        return False

    def run_layer(self, layer: nn.Module, *inputs: Any) -> Any:
        """Call one layer, honouring `saves_memory`."""
        if self.saves_memory and torch.is_grad_enabled():
            return checkpoint(layer, *inputs, use_reentrant=False)
        return layer(*inputs)


def encode(encoder: Encoder, series: Series) -> Tensor:
    """One participant's embeddings (T, d), in the order of their rows and on their device."""
    return encode_all(encoder, [series])[0]


@torch.no_grad()
def encode_all(encoder: Encoder, people: Sequence[Series]) -> list[Tensor]:
    """As `encode` for each of several participants of one kind."""
    people = encoder.adapt(people, {})
    if not people or encoder.changes_nothing(people[0]):
        return [one.values.float() for one in people]
    with enough_memory(f"encoding {max(map(len, people)):,} samples"):
        placed = [one.to(encoder.device) for one in people]
        if encoder.reads_stored_order:
            found = [encoder(one[None])[0] for one in placed]
        else:
            orders = [one.canonical_order() for one in placed]
            found = encoder.each([one[order] for one, order in zip(placed, orders, strict=True)])
            found = [own[order.argsort()] for own, order in zip(found, orders, strict=True)]
        return [own.to(one.values.device) for own, one in zip(found, people, strict=True)]

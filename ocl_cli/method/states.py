"""The states that a model tells apart, and labels as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ocl_cli.participant import BACKGROUND, Array, Labelled, Labels


@dataclass(frozen=True)
class States:
    """The classes in sorted order, then perhaps one background state for rest and unselected conditions."""

    classes: tuple[str, ...]
    background: bool

    @classmethod
    def of(cls, training: Sequence[Labelled]) -> "States":
        """Those that the participants' usable samples show."""
        classes = sorted({str(label) for one in training for label in set(one.labels[one.has_class])})
        background = any((one.labels[one.participant.usable] == BACKGROUND).any() for one in training)
        return cls(tuple(classes), background and bool(classes))

    @property
    def names(self) -> tuple[str, ...]:
        """The label of each state."""
        return self.classes + (BACKGROUND,) * self.background

    def __len__(self) -> int:
        return len(self.names)

    def indices(self, labels: Labels) -> Array:
        """(T,) each label's state, or -1."""
        lookup = {name: index for index, name in enumerate(self.names)}
        return np.array([lookup.get(label, -1) for label in labels], dtype=np.int64)

    def one_hot(self, one: Labelled, device: torch.device | str) -> Tensor:
        """(T, k), with zero rows for samples that are unusable or in no state."""
        indices = np.where(one.participant.usable, self.indices(one.labels), -1)
        return torch.as_tensor(indices[:, None] == np.arange(len(self)), device=device).float()

    def places(self, among: "States", device: str) -> Tensor:
        """(all states, k) one where a state `among` those is one of these."""
        same = np.array(among.names, dtype=object)[:, None] == np.array(self.names, dtype=object)
        return torch.as_tensor(same, dtype=torch.float32, device=device)

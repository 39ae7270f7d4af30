"""Giving one participant their coordinates, from all the evidence there is."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ocl_cli.method.alignment.anchor.brain import Brain
from ocl_cli.method.alignment.anchor.geometry import Geometry
from ocl_cli.method.alignment.anchor.group import Anchor
from ocl_cli.method.alignment.anchor.kernel import run_count
from ocl_cli.method.alignment.anchor.naming import Namer
from ocl_cli.method.alignment.anchor.proportions import Proportions
from ocl_cli.method.alignment.anchor.search import Search
from ocl_cli.settings.method import MethodSettings

GUIDED_STARTS = 8
"""Starts that suffice where a cue, or a label for every class, leads the search."""
FINAL_PASSES = 20
ABSENCE_ODDS = 1.5
"""The log-odds against a class that a calibration run lacks."""
FULL_RUN = 0.85
"""Samples per class. Below it so many are missing that run means are worth estimating; above, that costs."""
MOST_UNEVEN_CLASSES = 32
"""With more, estimating run means costs much and changes little."""


@dataclass(frozen=True)
class Placing:
    """One participant's evidence under an anchor."""

    anchor: Anchor
    brain: Brain
    settings: MethodSettings
    cue_logits: Mapping[str, Tensor]
    """Each (T, k), before weighting."""
    known: Tensor
    """(T, k) one-hot calibration labels; zero rows elsewhere."""
    geometry: Geometry
    """The group's, without this participant if they are part of it."""
    naming_geometry: Geometry

    @cached_property
    def search(self) -> Search | None:
        """The search for the participant's own patterns; None if nothing could guide it."""
        anchor, guided = self.anchor, bool(self.known.any()) or bool(self._decisive)
        if run_count(self.brain.participant) < 2 or not (self.geometry.measured or guided):
            return None
        kernel = self.brain.kernel(anchor)
        namer = Namer(
            kernel=self.brain.naming_kernel(anchor),
            geometry=self.naming_geometry.expected(anchor.classes, anchor.proportions),
            variation=self.naming_geometry.variation * (1 + 1 / max(float(self.geometry.counts.max()), 1)),
            cues=kernel.pool(self._weighted("naming_weight")).T,
        )
        known = kernel.pool(self.known).T
        sizes = kernel.runs.bincount().tolist()
        gappy = min(sizes) < max(sizes) and np.mean(sizes) < FULL_RUN * anchor.classes
        return Search(
            kernel=kernel,
            geometry=self.geometry.expected(anchor.classes, anchor.proportions),
            namer=namer,
            prior=kernel.pool(self._weighted("prior_weight") + self._log_prior).T.contiguous(),
            known=known / known.sum(0).clamp_min(1e-6),
            proportions=self._proportions,
            persistence=anchor.persistence,
            uneven_runs=bool(gappy) and anchor.classes <= MOST_UNEVEN_CLASSES,
        )

    def infer(self, starts: int) -> tuple[Tensor, Tensor]:
        """The bins' named labels (k, n), and (k, k) the chance that what they call a is really b."""
        assert self.search is not None
        if self._decisive or self.known.any(0).all():
            starts = min(starts, GUIDED_STARTS)
        return self.search.solve(starts, torch.Generator().manual_seed(self.settings.random_seed))

    def own_logits(self, labels: Tensor) -> Tensor:
        """(T, k) each sample's log-odds from the participant's class patterns in the other runs."""
        assert self.search is not None
        kernel, (weights, offsets) = self.search.kernel, self.search.readout(labels)
        return (weights @ kernel.sample_times(labels) - offsets[:, kernel.bins]).T

    def coordinates(self, own_logits: Tensor | None) -> Tensor:
        """(T, k) the log-odds from all evidence, centred over the states. Unusable samples have the prior."""
        logits = self._weighted("weight" if own_logits is not None else "prior_weight")
        if own_logits is not None:
            logits = logits + self._own_weight * own_logits
            if self._calibration is not None:
                logits = logits + self.anchor.calibration_weight * self._calibration[0]
        usable = self.brain.whitened.factor.data.row_scale > 0
        logits = logits + self._log_prior
        steady = self.brain.blurred(logits, self.anchor)[usable].T
        offsets = self._proportions.balance(steady, torch.zeros_like(steady[:, :1]), FINAL_PASSES)[1]
        logits = torch.where(usable[:, None], logits + offsets.T, self._log_prior)
        return logits - logits.mean(1, keepdim=True)

    def voxel_map(self, labels: Tensor | None) -> Tensor:
        """(V, k) gives the coordinates of standardised samples from further runs, up to an offset."""
        factor, anchor = self.brain.whitened.factor, self.anchor
        filters = self.known.new_zeros(len(factor.data.voxel_scale), len(anchor.proportions))
        for name in self.cue_logits:
            cue = anchor.cues[name]
            weight = cue.prior_weight if labels is None else cue.weight
            filters += weight * self.brain.views[name].voxel_map(cue.patterns.decoder()[0])
        if labels is not None and self.search is not None:
            kernel = self.search.kernel
            patterns = (self.search.readout(labels)[0] @ labels @ kernel.rows).T
            scale = self._own_weight * kernel.sample_scale[kernel.usable].mean()
            filters += scale * self.brain.kernel_patterns(anchor, patterns)
            if self._calibration is not None:
                filters += anchor.calibration_weight * self.brain.calibration_map(
                    self.known, self._calibration[1]
                )
        return filters - filters.mean(1, keepdim=True)

    @cached_property
    def _calibration(self) -> tuple[Tensor, Tensor] | None:
        if self.anchor.calibrated_own_weight and self.known[:, : self.anchor.classes].any(0).all():
            return self.brain.calibration_logits(self.known)
        return None

    @property
    def _own_weight(self) -> float:
        return self.anchor.own_weight if self._calibration is None else self.anchor.calibrated_own_weight

    def _weighted(self, weight: str) -> Tensor:
        terms = (getattr(self.anchor.cues[name], weight) * logits for name, logits in self.cue_logits.items())
        return sum(terms, torch.zeros_like(self.known))

    @property
    def _decisive(self) -> set[str]:
        return self.anchor.decisive_cues & set(self.cue_logits)

    @property
    def _log_prior(self) -> Tensor:
        shares, optional = self._proportions.shares, self._proportions.optional
        return -ABSENCE_ODDS * optional + (0 if shares is None else shares.log())

    @cached_property
    def _proportions(self) -> Proportions:
        participant = self.brain.participant
        open_runs = participant.runs[participant.usable & ~self.known.any(1).cpu().numpy()]
        has_calibration_run = not np.isin(participant.runs[participant.usable], open_runs).all()
        shares = self.anchor.proportions if self.settings.proportions == "training" else None
        return Proportions(shares, ~self.known.any(0) & has_calibration_run)

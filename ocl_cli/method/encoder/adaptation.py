"""The OCL layers that adapt the group's evidence to one participant, by attention across their runs."""

from dataclasses import replace

import torch
from torch import Tensor

from ocl_cli.method.encoder.series import Series
from ocl_cli.method.encoder.smoothing import smooth


class Adaptation:
    """Attention through the participant's own Q, with the class evidence as its values.

    With L the evidence and A = 0 at first, each layer computes

        P = softmax(g (L + A) + b)          b holds back classes that exceed their room
        O = K (P - its mean in each run)    K = Q diag(e / (e + floor)) Q', and zero within runs
        A = A + damping (strength O / sd(O) - A)

    where e are the eigenvalues. So samples that resemble those of a class in other runs move toward it,
    the evidence always stays in the sum, and nothing is clustered from scratch. Known labels replace P.
    For volumes, P and sd(O) are taken after smoothing in time. B candidate steps can run side by side.
    """

    def __init__(self, series: Series) -> None:
        assert series.own is not None
        self.series, self.own, self.constants = series, series.own, series.own.constants
        self.given = self.own.known.any(1, keepdim=True)
        self.open = series.usable & ~self.given[:, 0]
        runs = series.runs[series.usable].unique()
        self.runs = [((series.runs == run) & series.usable).nonzero()[:, 0] for run in runs]
        self.evidence = self.blurred(self.own.evidence[None])

    def log_odds(self) -> Tensor:
        """(T, k) centred. Unusable samples have the prior alone."""
        steps = self.own.steps
        own = self.own_evidence(*(self.evidence.new_tensor([one]) for one in (steps.floor, steps.strength)))
        steady = steps.gain * (self.evidence + self.blurred(own)) + self.own.prior
        offsets = self.balance(steady, self.constants.final_passes)[1]
        logits = steps.gain * (self.own.evidence + own[0]) + offsets[0]
        logits = logits * self.series.usable[:, None] + self.own.prior
        return logits - logits.mean(1, keepdim=True)

    def own_evidence(self, floors: Tensor, strengths: Tensor) -> Tensor:
        """A (B, T, k) after the last layer, for B pairs of a floor and a strength."""
        constants, evidence = self.constants, self.evidence
        own = steady = evidence.new_zeros(len(floors), *evidence.shape[1:])
        if len(self.runs) < 2 or not strengths.any():
            return own
        offsets = None
        for _ in range(constants.calibrated_layers if self.given.any() else constants.adapting_layers):
            logits = constants.adapting_gain * (evidence + steady) + self.own.prior
            values, offsets = self.balance(logits, constants.adapting_passes, offsets)
            gathered = self.attend(torch.where(self.given, self.own.known, values), floors)
            blurred = self.blurred(gathered)
            spread = blurred[:, self.open].square().mean((1, 2)).clamp_min(1e-20).sqrt()
            scale = (strengths / spread)[:, None, None]
            own = torch.lerp(own, scale * gathered, constants.damping)
            steady = torch.lerp(steady, scale * blurred, constants.damping)
        return own

    def attend(self, values: Tensor, floors: Tensor) -> Tensor:
        """K @ values (B, T, k). Pairs from one run are never used, for they would decode pure noise."""
        eigenvalues, basis = self.own.eigenvalues, self.own.basis
        weights = (eigenvalues / (eigenvalues + floors[:, None]))[:, None]
        centred = [values[:, rows] - values[:, rows].mean(1, keepdim=True) for rows in self.runs]
        sums = torch.stack([part.mT @ basis[rows] for part, rows in zip(centred, self.runs, strict=True)])
        gathered = torch.zeros_like(values)
        for rows, others in zip(self.runs, (sums.sum(0) - sums) * weights, strict=True):
            gathered[:, rows] = (others @ basis[rows].T).mT
        return gathered

    def balance(self, logits: Tensor, passes: int, offsets: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Probabilities (..., T, k) and offsets (..., 1, k), by Sinkhorn passes that only ever hold back.

        No class is filled up, so a participant may lack classes or samples.
        """
        odds = (logits - logits.amax(-1, keepdim=True)).clamp_min(-30).exp()
        offsets = torch.zeros_like(odds[..., :1, :]) if offsets is None else offsets
        if self.own.room is not None:
            for _ in range(passes):
                gains = offsets.exp()
                mass = gains * (self.open / (gains @ odds.mT) @ odds)
                offsets = self.constants.room_firmness * (offsets - (mass / self.own.room + 1e-6).log())
                offsets = offsets.clamp_max(0)
            odds = odds * offsets.exp()
        return odds / odds.sum(-1, keepdim=True), offsets

    def blurred(self, logits: Tensor) -> Tensor:
        """(B, T, k) averaged over nearby volumes, roughly as the later layers will."""
        if not self.own.seconds:
            return logits
        columns = replace(self.series, values=logits.transpose(0, 1).flatten(1), own=None)
        return smooth(columns, self.own.seconds).unflatten(1, (len(logits), -1)).transpose(0, 1)

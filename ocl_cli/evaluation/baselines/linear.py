"""The `linear` baseline: whitening, a pooled ridge, the proportions prior, and adaptation across runs."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csc_array
from scipy.special import softmax

from ocl_cli.errors import DataError
from ocl_cli.evaluation.baselines import features
from ocl_cli.evaluation.baselines.proportions import (
    balanced_logits,
    labelled_rows,
    numbered,
    open_rows,
    state_shares,
    unit_spread,
)
from ocl_cli.evaluation.baselines.smoothing import Smoothing
from ocl_cli.evaluation.baselines.solvers import centred_one_hot, design_of, fit_ridge, is_wide, on_features
from ocl_cli.evaluation.cohort import Scorable
from ocl_cli.evaluation.methods import Answer, Changes, Method
from ocl_cli.method.numerics.smoothing import Smoother
from ocl_cli.method.outline import Outline
from ocl_cli.method.voxels import common_space
from ocl_cli.participant import UNKNOWN, Array, Labels, Participant, unknown_labels
from ocl_cli.settings.evaluation import TrialSettings

_ROUNDS = 5
_OWN_WEIGHT, _CALIBRATED_OWN_WEIGHT = 0.3, 0.6
_CALIBRATION_WEIGHT = 0.1
_NEEDS = "It needs a common space, or else two runs and calibration labels of two classes."


class Linear(Method):
    """Decode a held-out participant in four linear steps.

    1. Each participant's samples are whitened to Z (`features.whiten`).
    2. A ridge from all training rows of Z to their labels gives the held-out scores L, scaled to unit
       standard deviation. Calibration labels give L from a ridge on them alone. With both, the group's
       scores are weighted by their correlation with the calibration labels, and the others by 0.1.
    3. P = softmax(3 L + b), with offsets b that give the training proportions (`balanced_logits`).
    4. O = K (P - mean P), scaled likewise, where K = Z Z' is zero within runs. Step 3 is repeated on
       L + 0.3 O, five times. With calibration the weight is 0.6, and P is clamped to the given labels.

    In cross-decoding, all scales, offsets and P come from the fitted samples alone.
    For volumes, L and O are smoothed in time by a Gaussian whose SD is the `smoothing_width`.

    Parameters
    ----------
    training : sequence of Labelled
        In native space they give only the states and their shares.
    settings : TrialSettings
        `proportions`, `keep_voxels` and `smoothing_width` are used.
    """

    description = "whitening, a ridge pooled over participants or fitted on calibration runs, and adaptation"

    @staticmethod
    def obstacle(held_out: Scorable, training: Sequence[Scorable]) -> str | None:
        shares_space = common_space([one.participant for one in (held_out, *training)]) is not None
        has_two_runs = len(set(held_out.participant.runs)) > 1
        return None if shares_space or (held_out.is_calibrated and has_two_runs) else _NEEDS

    @staticmethod
    def fit_grid(given: TrialSettings, people: Sequence[Outline]) -> list[Changes]:
        return Smoothing.fit_grid(given, people) if people[0].kind == "volumes" else []

    @staticmethod
    def expects_proportions(settings: TrialSettings) -> bool:
        return settings.proportions == "training"

    def answer(self, participant: Participant, known: Labels | None = None) -> Answer:
        known = unknown_labels(len(participant)) if known is None else known
        (states, shares), runs = self._state_shares, participant.runs
        prior = shares if self.expects_proportions(self.settings) else None
        clamped = (known[:, None] == states) & participant.usable[:, None]
        given = clamped.any(axis=1)
        unknown = open_rows(participant, np.where(given, known, UNKNOWN))
        fitted = participant.usable & participant.fitted_rows
        samples = self._whitened(participant)
        smoother = time_smoother(participant, self.settings.smoothing_width)
        scores, weight = np.zeros(clamped.shape), _CALIBRATED_OWN_WEIGHT if given.any() else _OWN_WEIGHT
        if self._voxels is not None and participant.space == self.training[0].participant.space:
            pooled = features.on_voxels(participant, samples, self._voxels) @ self._weights
            scores = unit_spread(smoother(pooled), unknown)
        elif not given.any():
            raise DataError(_NEEDS)
        if given.any():
            correlation = scores[clamped].mean() / np.sqrt(len(states) - 1)
            own = _calibration_scores(samples, runs, known, given, unknown, states)
            own = unit_spread(smoother(own), unknown)
            # A few labels cannot show that the group is of no use.
            scores = unit_spread(
                max(correlation, 1 / given.sum()) * scores + _CALIBRATION_WEIGHT * own, unknown
            )
        logits = balanced_logits(scores, unknown, prior)
        across_runs = features.across_runs(samples, runs)
        for _ in range(_ROUNDS if len(np.unique(runs[fitted])) > 1 else 0):
            soft = np.where(given[:, None], clamped, softmax(logits, axis=1))
            soft = (soft - soft[fitted].mean(axis=0)) * fitted[:, None]
            own = smoother(across_runs(soft))
            logits = balanced_logits(scores + weight * unit_spread(own, unknown), unknown, prior)
        return Answer.best_of(logits, states)

    @cached_property
    def _state_shares(self) -> tuple[Array, Array]:
        return state_shares(self.training)

    @cached_property
    def _voxels(self) -> Array | None:
        return features.fold_voxels(self.training, self.settings.keep_voxels)

    def _whitened(self, participant: Participant) -> Array:
        if not self.settings.keep_voxels or self._voxels is None:
            return features.whitened(participant)
        kept = np.isin(participant.voxels, self._voxels)
        samples = np.zeros(participant.samples.shape, np.float32)
        samples[:, kept] = features.whiten(participant, np.asarray(participant.samples)[:, kept])
        return samples

    @cached_property
    def _weights(self) -> Array:
        """(V, k) the pooled ridge. If the rows are too many to hold, neighbours of one state are summed."""
        assert self._voxels is not None
        voxels, people = self._voxels, [one.participant for one in self.training]
        chosen = [np.flatnonzero(labelled_rows(one.participant, one.labels)) for one in self.training]
        labels = [one.labels[rows] for one, rows in zip(self.training, chosen, strict=True)]
        numbers, shares, width = numbered(np.concatenate(labels))[1], self._state_shares[1], len(voxels)
        targets, design = (np.eye(len(shares)) - shares)[numbers], None
        most = features.MOST_VALUES // width
        most = most if width <= features.MOST_SAMPLES else min(most, features.MOST_SAMPLES)
        parts = (
            features.on_voxels(one, self._whitened(one), voxels)[rows]
            for one, rows in zip(people, chosen, strict=True)
        )
        if len(numbers) > most:
            pooled, targets = _summed(parts, targets, _groups(numbers, most), width)
        else:
            pooled, start = np.empty((len(numbers), width), np.float32), 0
            for part in parts:
                pooled[start : (start := start + len(part))] = part
            if is_wide(*pooled.shape) and not self.settings.keep_voxels:
                design = features.whitened.gram(people, chosen, voxels)
        return on_features(pooled, fit_ridge(design_of(pooled) if design is None else design, width, targets))


def _summed(parts: Iterable[Array], targets: Array, groups: Array, width: int) -> tuple[Array, Array]:
    """Each group's sums of samples and of targets, over the root of its size: their products stay exact."""
    sizes, start = np.bincount(groups), 0
    summing = csc_array((sizes[groups].astype(np.float32) ** -0.5, (groups, np.arange(len(groups)))))
    pooled = np.zeros((len(sizes), width), np.float32)
    for part in parts:
        places = np.unique(groups[start : start + len(part)])
        pooled[places] += summing[:, start : start + len(part)][places] @ part
        start += len(part)
    return pooled, summing @ targets


def _groups(labels: Array, most: int) -> Array:
    """(N,) numbers that cut each state's rows into equal stretches, about `most` in all."""
    groups, start = np.empty(len(labels), int), 0
    for state in np.unique(labels):
        rows = np.flatnonzero(labels == state)
        count = min(len(rows), max(len(rows) * most // len(labels), 1))
        groups[rows], start = start + np.arange(len(rows)) * count // len(rows), start + count
    return groups


def _calibration_scores(
    samples: Array, runs: Array, known: Labels, given: Array, wanted: Array, states: Array
) -> Array:
    """(T, k) from a ridge on the calibration samples, without those of the run that it scores.

    Calibration runs are scored only where they have `wanted` rows, and a lone one by its own fit.
    """
    scores, calibration_runs = np.zeros((len(samples), len(states))), np.unique(runs[given])
    for tested in (~np.isin(runs, calibration_runs), *(runs == run for run in calibration_runs)):
        taught = given if np.array_equal(given, wanted & tested) else given & ~tested
        if taught.any() and (wanted | ~given)[tested].any():
            rows, targets = samples[taught], centred_one_hot(known[taught], states)
            coefficients = fit_ridge(design_of(rows), rows.shape[1], targets)
            scores[tested] = samples[tested] @ on_features(rows, coefficients)
    return scores


def time_smoother(participant: Participant, width: float) -> Callable[[Array], Array]:
    """Smooths values (T, d) within runs, so that a run's ends are no noisier. Only volumes have times."""
    if participant.times is None:
        return lambda values: values * participant.usable[:, None]
    times, runs, usable = map(torch.tensor, (participant.times, participant.runs, participant.usable))
    smoother = Smoother(times, runs, usable, width, power=2)
    return lambda values: smoother(torch.tensor(values)).numpy()

"""The method on stacked arrays, for scikit-learn's pipelines and cross-validation."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ocl_cli.arrays import as_labels, per_sample, rows_by_group
from ocl_cli.estimator import OCL, BaseOCL, scored_labels
from ocl_cli.findings import listed
from ocl_cli.participant import Array
from ocl_cli.warnings import LeakageWarning, OclWarning

_SIZE: dict[str, Any] = {"ensure_min_samples": 2, "ensure_min_features": 2, "dtype": np.float32}
_TO_FIT = dict.fromkeys(("groups", "runs", "times"), True)
_TO_DECODE = _TO_FIT | {"known": True}


class OCLClassifier(ClassifierMixin, BaseOCL):
    """`OCL` as a scikit-learn classifier: everybody's samples in one array, with `groups` for who is who.

    It takes the parameters of `OCL`, and requests `groups`, `runs`, `times` and `known` from scikit-learn's
    metadata routing, which must be switched on. A participant is aligned on all their samples at once, so a
    prediction depends on the others in the same call: hold out whole participants. Pad those who have fewer
    voxels with columns of zeros.

    Attributes
    ----------
    ocl_ : OCL
        The fitted method, which can also embed and be saved.
    classes_ : array of shape (n_classes,)
        The labels, sorted.
    groups_ : list of str
        The training participants.
    n_features_in_ : int
        The number of columns.

    Examples
    --------
    >>> sklearn.set_config(enable_metadata_routing=True)
    >>> cross_val_score(OCLClassifier(), X, y, cv=LeaveOneGroupOut(), params={"groups": people, "runs": runs})
    """

    __metadata_request__fit = _TO_FIT
    __metadata_request__predict = _TO_DECODE
    __metadata_request__predict_proba = _TO_DECODE
    __metadata_request__score = _TO_DECODE

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Fit the group's frame, the encoder and the classifier.

        Parameters
        ----------
        X : array of shape (n_samples, n_voxels)
        y : array of shape (n_samples,)
            The labels, with "" for rest.
        groups : array of shape (n_samples,)
            Each sample's participant.
        runs, times : arrays of shape (n_samples,), or None
            As in `OCL.fit`.

        Returns
        -------
        self : OCLClassifier
        """
        samples, labels = validate_data(self, X, y, **_SIZE)
        check_classification_targets(labels)
        if groups is None:
            warnings.warn(
                "groups= was not given, so all samples are taken as one participant's and nobody is aligned. "
                "In cross-validation, call sklearn.set_config(enable_metadata_routing=True) and pass "
                'params={"groups": ..., "runs": ...}.',
                OclWarning,
                stacklevel=2,
            )
        people = _split(len(samples), groups, runs=runs, times=times)
        given = {name: [own[name] for _, own in people] for name in people[0][1]}
        self.ocl_ = OCL(**self.get_params()).fit(
            [samples[rows] for rows, _ in people], [labels[rows] for rows, _ in people], **given
        )
        self.groups_ = [] if groups is None else list(rows_by_group(groups, len(samples)))
        self.classes_ = np.sort(self.ocl_.classes_).astype(labels.dtype)
        return self

    def predict_proba(
        self,
        X: ArrayLike,
        groups: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        times: ArrayLike | None = None,
        known: ArrayLike | None = None,
    ) -> Array:
        """Align each participant, and give each class's probability.

        Parameters
        ----------
        X : array of shape (n_samples, n_voxels)
        groups : array of shape (n_samples,), or None
            Each sample's participant; None for a single one.
        runs, times, known : arrays of shape (n_samples,), or None
            As in `OCL.decode`.

        Returns
        -------
        probabilities : array of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        check_is_fitted(self)
        samples = validate_data(self, X, reset=False, dtype=np.float32)
        if groups is not None and (seen := rows_by_group(groups, len(samples)).keys() & set(self.groups_)):
            warnings.warn(
                f"The groups {listed(sorted(seen))} were in the training data, so they are not held out. "
                "Split by participant, as LeaveOneGroupOut does.",
                LeakageWarning,
                stacklevel=2,
            )
        probabilities = np.empty((len(samples), len(self.classes_)))
        for rows, own in _split(len(samples), groups, runs=runs, times=times, known=known):
            probabilities[rows] = self.ocl_.predict_proba(samples[rows], **own)
        return probabilities[:, np.argsort(self.ocl_.classes_)]

    def predict(
        self,
        X: ArrayLike,
        groups: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        times: ArrayLike | None = None,
        known: ArrayLike | None = None,
    ) -> Array:
        """Give each sample's likeliest class, of shape (n_samples,). The arguments are `predict_proba`'s."""
        likeliest = self.predict_proba(X, groups, runs, times, known).argmax(axis=1)
        return self.classes_[likeliest]

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        runs: ArrayLike | None = None,
        times: ArrayLike | None = None,
        known: ArrayLike | None = None,
    ) -> float:
        """Measure the accuracy over the samples that have a class in `y` and are not `known`.

        `y` and `sample_weight` have the shape (n_samples,), and the rest are as in `predict_proba`.
        """
        predicted = self.predict(X, groups, runs, times, known)
        count = len(predicted)
        truth, scored = scored_labels(y, known, count)
        weights = (
            np.ones(count) if sample_weight is None else per_sample(sample_weight, count, "sample_weight")
        )
        return float(np.average(as_labels(predicted, count) == truth, weights=weights * scored))


def _split(
    count: int, groups: ArrayLike | None, **given: ArrayLike | None
) -> list[tuple[Array, dict[str, Any]]]:
    """Each participant's rows, with their part of the arrays that are given."""
    arrays = {name: per_sample(one, count, name) for name, one in given.items() if one is not None}
    people = [np.arange(count)] if groups is None else list(rows_by_group(groups, count).values())
    return [(rows, {name: values[rows] for name, values in arrays.items()}) for rows in people]

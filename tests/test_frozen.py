import numpy as np
import pytest

from ocl_cli import OCL
from ocl_cli.errors import DataError, UsageError


@pytest.fixture(scope="module")
def fitted(labelled):
    """A model of three people, and a fourth with their labels."""
    *others, one = labelled(runs=4, signal=2, anatomy="common")
    X, runs, voxels = (
        [getattr(p.participant, name) for p in others] for name in ("samples", "runs", "voxels")
    )
    model = OCL(common_space="grid", iterations=0, settings={"restarts": 10})
    return model.fit(X, [p.labels for p in others], runs=runs, voxels=voxels), one.participant, one.labels


def test_a_frozen_participant_predicts_each_sample_alone_in_the_users_columns(fitted):
    model, one, labels = fitted
    first, order = one.runs != one.runs[-1], np.random.default_rng(0).permutation(len(one.voxels))
    X = np.asarray(one.samples)[:, order]
    frozen = model.freeze(X[first], runs=one.runs[first], voxels=one.voxels[order])
    later, baseline = X[~first], X[~first].mean(0)
    assert np.mean(frozen.predict(later, baseline) == labels[~first]) > 0.8
    assert [frozen.predict(sample) for sample in later] == list(frozen.predict(later))
    assert frozen.predict_proba(later[2]) == pytest.approx(frozen.predict_proba(later)[2])
    with pytest.raises(DataError, match="values for each sample"):
        frozen.predict(later[:, 1:])


def test_inverse_transform_undoes_the_linear_map(fitted):
    model, one, _ = fitted
    frozen = model.freeze(one.samples, runs=one.runs, voxels=one.voxels)
    coordinates = frozen.transform(one.samples)
    back = model.inverse_transform(coordinates, one.samples, runs=one.runs, voxels=one.voxels)
    assert frozen.transform(back) == pytest.approx(coordinates, abs=1e-2 * coordinates.std())


def test_data_are_carried_between_people_who_share_only_a_film():
    generator = np.random.default_rng(0)
    film, task = generator.standard_normal((300, 5)), generator.standard_normal((60, 5))
    brains = [generator.standard_normal((5, width)) for width in (30, 40, 50)]
    films, X = (
        [rows @ b + 0.3 * generator.standard_normal((len(rows), b.shape[1])) for b in brains]
        for rows in (film, task)
    )
    model = OCL(settings={"components": 5}).fit([x[:40] for x in X], shared=films)
    source, target = (model.freeze(X[index][:40], shared=films[index]) for index in (0, 1))
    carried = target.inverse_transform(source.transform(X[0][40:]))
    assert np.corrcoef(carried.ravel(), X[1][40:].ravel())[0, 1] > 0.85
    with pytest.raises(UsageError, match="without labels"):
        source.predict(X[0][0])

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ocl_cli import OCL
from ocl_cli.bids import open_study
from ocl_cli.errors import DataError, OutputError, UsageError
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.warnings import LeakageWarning, OclWarning
from tests.cli import QUICK, refuse, sidecar, succeed, tables

pytestmark = pytest.mark.filterwarnings("error::ocl_cli.warnings.OclWarning")


def quick(**keywords):
    return OCL(iterations=0, settings={"restarts": 10}, **keywords)


@pytest.fixture(scope="module")
def arrays(labelled):
    people = labelled(participants=5, signal=2, anatomy="common", shared_anatomy=0.7)
    labels = [np.unique(one.labels, return_inverse=True)[1] * 5 for one in people]
    return [one.participant.samples for one in people], labels, [one.participant.runs for one in people]


@pytest.fixture(scope="module")
def fitted(arrays):
    X, y, runs = arrays
    return clone(OCL(common_space=True, iterations=0, settings={"restarts": 10})).fit(
        X[:4], y[:4], runs=runs[:4]
    )


def test_a_continuous_y_is_pointed_out_or_refused():
    rng = np.random.default_rng(0)
    X, runs = list(rng.normal(size=(3, 60, 10))), [np.arange(60) % 2] * 3
    with pytest.raises(OclWarning, match="y holds 60 distinct numbers"):
        quick().fit(X, [np.linspace(0, 1, 60)] * 3, runs=runs)
    with pytest.raises(DataError, match="continuous variable"):
        quick().fit(X, list(rng.normal(size=(3, 60))), runs=runs)


def test_a_parameter_without_effect_is_named(arrays):
    X, y, runs = arrays
    with pytest.raises(OclWarning, match="--alpha has no effect on the published method"):
        OCL(common_space=True, preset="paper", alpha=0.5).fit(X, y, runs=runs)


def test_predictions_have_the_type_of_the_labels(arrays, fitted, tmp_path):
    X, y, runs = (values[4] for values in arrays)
    fitted.save(tmp_path / "model")
    for estimator in (fitted, OCL.load(tmp_path / "model")):
        assert list(estimator.classes_[estimator.predict_proba(X, runs=runs).argmax(1)]) == list(y)
        assert list(estimator.predict(X, runs=runs)) == list(y)
        np.testing.assert_array_equal(estimator.transform(X, runs=runs), fitted.transform(X, runs=runs))


def test_known_labels_are_never_scored(arrays, fitted):
    X, y, runs = (values[4] for values in arrays)
    known = np.where(runs == 0, y, np.nan)
    assert fitted.score(X, np.where(runs == 0, 99, y), runs=runs, known=known) == 1
    with pytest.raises(DataError, match="No sample is left"):
        fitted.score(X, y, runs=runs, known=y)


def test_bad_input_is_explained(arrays, fitted, tmp_path):
    X, y, runs = arrays
    with pytest.raises(NotFittedError):
        OCL().predict(X[0])
    with pytest.raises(DataError, match="5 participants, but y has 4"):
        OCL().fit(X, y[:4])
    with pytest.raises(DataError, match="not finite"):
        fitted.predict(X[0] * np.nan)
    with pytest.raises(DataError, match="runs must have one value"):
        fitted.predict(X[0], runs=runs[0][1:])
    with pytest.raises(DataError, match="space"):
        fitted.predict(X[4][:, 1:], runs=runs[4])
    with pytest.raises(UsageError, match="alfa"):
        OCL(settings={"alfa": 1}).fit(X, y)
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(OutputError):
        fitted.save(tmp_path)


def test_those_whom_the_model_or_its_start_saw_are_known_again(arrays, fitted, tmp_path):
    X, y, runs = arrays
    with pytest.warns(LeakageWarning, match=r"X\[2\]"):
        fitted.score(X[2], y[2], runs=runs[2])
    start = quick().fit(X[:2], y[:2], runs=runs[:2])
    start.save(tmp_path / "start")
    quick(init=str(tmp_path / "start")).fit(X[2:4], y[2:4], runs=runs[2:4]).save(tmp_path / "later")
    later = OCL.load(tmp_path / "later")
    later.predict(X[4], runs=runs[4])
    with pytest.warns(LeakageWarning, match="init model"):
        later.predict(X[0], runs=runs[0])


def test_aligning_on_the_scored_samples_warns(arrays):
    X, y, runs = (values[:3] for values in arrays)
    with pytest.warns(LeakageWarning, match="shared stimulus"):
        quick().fit(X, y, runs=runs, shared=X)


def test_forgotten_runs_warn_where_they_matter(arrays, fitted):
    X, y, runs = arrays
    with pytest.warns(OclWarning, match="only geometry"):
        quick().fit(X[:2], y[:2])
    with pytest.warns(OclWarning, match="fitted on several runs"):
        fitted.predict(X[4])
    with pytest.warns(OclWarning, match="times repeat"):
        quick(common_space=True).fit(X[:2], y[:2], times=[2.0 * (np.arange(len(y[0])) % 6)] * 2)
    quick(common_space=True).fit(X[:2], y[:2]).predict(X[4])
    fitted.predict(X[4], runs=0 * runs[4])


@pytest.mark.parametrize("samples", ["volumes", "events"])
def test_a_common_space_model_of_the_commands_decodes_arrays(simulated, tmp_path, samples):
    study, flags = simulated(anatomy="common", signal=2), ("--samples", samples, *QUICK)
    model = succeed("align", study, tmp_path, "group", *flags, "--participant-label", "01", "02", "03")[
        "model"
    ]
    succeed("classify", study, tmp_path, "participant", "--participant-label", "04")
    estimator, new = OCL.load(model), open_study(study, InputSettings(samples=samples)).load("04").participant
    given = {"runs": new.runs, "times": new.times}
    decoding = estimator.decode(new.samples[:, np.isin(new.voxels, estimator.voxels_)], **given)
    assert "common space" in decoding.evidence
    assert (decoding.predicted == tables(tmp_path, "04", "predictions")["predicted"]).mean() > 0.9
    backwards = estimator.transform(new.samples[:, ::-1], voxels=new.voxels[::-1], **given)
    np.testing.assert_allclose(backwards, decoding.embedding, atol=1e-3)
    with pytest.raises(DataError, match="voxels_"):
        estimator.predict(new.samples[:, 1:], **given)
    estimator.save(tmp_path / "again")
    command = ("classify", study, tmp_path / "out", "participant", "--model", tmp_path / "again")
    assert "sub-01, sub-02, sub-03," in refuse(65, *command)


def test_the_commands_use_a_common_space_only_if_it_is_named(simulated, tmp_path):
    folder = simulated(anatomy="common", data="betaseries")
    recordings = [open_study(folder, InputSettings()).load(name) for name in ("01", "02", "03")]
    people, y = [one.participant for one in recordings], [one.labels for one in recordings]
    X, runs, voxels = ([getattr(one, name) for one in people] for name in ("samples", "runs", "voxels"))
    quick(common_space=True).fit(X, y, runs=runs).save(tmp_path / "plain")
    quick(common_space=people[0].space).fit(X, y, runs=runs, voxels=voxels).save(tmp_path / "named")
    command = ("classify", folder, tmp_path / "out", "participant", "--participant-label", "04", "--model")
    assert "--common-space no" in refuse(65, *command, tmp_path / "plain")
    succeed(*command, tmp_path / "named")
    assert "common space" in sidecar(tmp_path / "out", "04", "predictions")["Evidence"]

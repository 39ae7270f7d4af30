"""`ocl_cli.evaluate` gives arrays the scores that the command gives the same estimates."""

from pathlib import Path

import numpy as np
import pytest

import ocl_cli
from ocl_cli.bids import open_study
from ocl_cli.errors import DataError, UsageError
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.warnings import OclWarning
from tests.cli import succeed, table

QUICK = {
    "search": "off",
    "iterations": 0,
    "restarts": 10,
    "baselines": "voxels",
    "controls": "permuted",
    "nprocs": 1,
}


@pytest.fixture(scope="module")
def lists(estimates_study):
    study = open_study(estimates_study, InputSettings())
    people = [study.load(name) for name in study.names]
    return (
        [one.participant.samples for one in people],
        [one.labels for one in people],
        [one.participant.runs + 1 for one in people],
    )


def test_stacked_arrays_get_the_command_s_scores(estimates_study, lists, tmp_path):
    flags = [word for name, value in QUICK.items() for word in (f"--{name}", value)]
    succeed("evaluate", estimates_study, tmp_path / "files", "group", "--calibration-run", 1, *flags)
    samples, labels, runs = lists
    width = max(one.shape[1] for one in samples)
    X = np.concatenate(
        [np.pad(one, ((0, 0), (0, width - one.shape[1])), constant_values=np.nan) for one in samples]
    )
    groups = np.repeat([f"sub-0{number}" for number in (1, 2, 3, 4)], list(map(len, samples)))
    summary = ocl_cli.evaluate(
        X,
        np.concatenate(labels),
        groups=groups,
        runs=np.concatenate(runs),
        out_dir=tmp_path / "arrays",
        calibration_run=[1],
        **QUICK,
    )
    assert Path(summary["report"]).is_file()
    assert table(tmp_path / "arrays/group/scores.tsv").equals(table(tmp_path / "files/group/scores.tsv"))


def test_lists_with_unknown_labels_and_rest(lists):
    samples, labels, runs = lists
    labels = [
        np.select([one == "class01", run == 3], ["", None], one)
        for one, run in zip(labels, runs, strict=True)
    ]
    plan = ocl_cli.evaluate(samples, labels, runs=runs, dry_run=True)["plan"]
    assert [row["participant_id"] for row in plan] == ["sub-01", "sub-02", "sub-03", "sub-04"]
    assert plan[0]["classes"] == {"class02": 4, "class03": 4} and plan[0]["samples"] == 18


def test_arrays_that_do_not_fit_together(lists):
    samples, labels, runs = lists
    with pytest.raises(UsageError, match="groups="):
        ocl_cli.evaluate(samples[0], labels[0], runs=runs[0])
    with pytest.raises(DataError, match="one entry for each"):
        ocl_cli.evaluate(samples, labels[1:], runs=runs)
    with pytest.raises(DataError, match="one value for each"):
        ocl_cli.evaluate([one.T for one in samples], labels, runs=runs)
    with pytest.raises(DataError, match="same number of columns"):
        ocl_cli.evaluate([samples[0][:, :5], *samples[1:]], labels, common_space=True)
    with pytest.raises(UsageError, match="no setting smooth"):
        ocl_cli.evaluate(samples, labels, runs=runs, smooth=4)
    with pytest.warns(OclWarning, match="runs="):
        ocl_cli.evaluate(samples, labels, dry_run=True)


def test_arrays_meet_the_guards_of_files_and_stay_as_they_were(lists, tmp_path):
    samples, labels, runs = lists
    with pytest.raises(DataError, match="sub-04 has the same images as sub-01"):
        ocl_cli.evaluate([*samples[:3], samples[0]], [*labels[:3], labels[0]], runs=runs, **QUICK)
    with pytest.raises(DataError, match="Sample 0 of sub-01 has no run"):
        ocl_cli.evaluate(samples, labels, runs=[[None, *one[1:]] for one in runs])
    given = [one.copy() for one in samples]
    given[0][0] = np.nan
    before = [one.copy() for one in given]
    summary = ocl_cli.evaluate(given, labels, runs=runs, out_dir=tmp_path, quick=True, iterations=0, nprocs=1)
    assert summary["above_chance"] is None and table(tmp_path / "group/scores.tsv").n_samples.min() == 17
    assert all(np.array_equal(*pair, equal_nan=True) for pair in zip(given, before, strict=True))

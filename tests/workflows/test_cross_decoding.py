"""--test-task and --test-session, through the commands."""

import nibabel as nib
import numpy as np
import pytest

from ocl_cli.outputs import evaluation as evaluate_outputs
from tests.cli import QUICK, copy_study, refuse, run, sidecar, succeed, table, tables

CROSS = ("--task", "categories", "--test-task", "imagery", "--calibration-run", "1", *QUICK)


def with_second_task(source, target):
    """The fourth and fifth runs become the task `imagery`."""
    study = copy_study(source, target)
    for path in list(study.rglob("*task-categories_run-[45]*")):
        path.rename(path.with_name(path.name.replace("categories", "imagery")))
    return study


def edit_images(study, pattern, change):
    for path in sorted(study.rglob(f"{pattern}_betaseries.nii.gz")):
        image = nib.load(path)
        nib.Nifti1Image(change(image.get_fdata(), path).astype("f4"), image.affine).to_filename(path)


def edit_tables(study, change):
    for path in study.rglob("*imagery*_betaseries.tsv"):
        change(table(path)).to_csv(path, sep="\t", index=False)


@pytest.fixture
def study(simulated, tmp_path):
    return with_second_task(simulated(data="betaseries", runs=5, signal=2), tmp_path / "study")


def classify(study, out, *words):
    return succeed("classify", study, out, "participant", *CROSS, *words)


def test_only_the_second_task_is_predicted_and_nobodys_labels_of_it_are_used(study, tmp_path):
    assert classify(study, tmp_path / "a")["mean_accuracy"] > 0.8
    assert all("task-imagery" in path.name for path in (tmp_path / "a").rglob("*_predictions.tsv"))
    edit_tables(study, lambda rows: rows.assign(trial_type=np.roll(rows.trial_type, 1)))
    classify(study, tmp_path / "b", "--participant-label", "02")
    first, second = (tables(tmp_path / out, "02", "predictions").filter(like="probability") for out in "ab")
    assert first.equals(second)


def test_a_second_task_with_other_patterns_scores_chance_and_the_workaround_warns(simulated, tmp_path):
    study = with_second_task(simulated(data="betaseries", runs=5, signal=2, classes=8), tmp_path / "study")

    def shuffled(values, path):
        rows, generator = values.reshape(-1, values.shape[3]), np.random.default_rng(int(path.name[4:6]))
        varies = rows.std(axis=1) > 0
        rows[varies] = generator.permutation(rows[varies])
        return rows.reshape(values.shape)

    edit_images(study, "*imagery*", shuffled)
    assert classify(study, tmp_path / "a")["mean_rank_accuracy"] == pytest.approx(0.5, abs=0.12)
    model = ("--model", tmp_path / "a/models/heldout/without-01", "--participant-label", "01")
    anew = run("classify", study, tmp_path / "b", "participant", "--task", "imagery", *model)
    assert "no cross-decoding" in anew.err and "--test-task imagery" in anew.err
    assert "no cross-decoding" in sidecar(tmp_path / "b", "01", "predictions")["Notes"][0]
    frozen = run("classify", study, tmp_path / "c", "participant", *CROSS, *model)
    assert frozen.code == 0 and "Warning" not in frozen.err


def test_the_second_task_may_lack_a_run_a_class_and_voxels(study, tmp_path):
    for path in list(study.rglob("*imagery_run-5*")):
        path.unlink()

    def thinned(values, path):
        labels = table(path.with_name(path.name.replace(".nii.gz", ".tsv"))).trial_type
        values[values.shape[0] // 2, 1] = np.nan
        return values[..., labels != labels.min()]

    edit_images(study, "*imagery*", thinned)
    edit_tables(study, lambda rows: rows[rows.trial_type != rows.trial_type.min()])
    summary = classify(study, tmp_path / "out", "--calibration-run", "all")
    assert summary["mean_accuracy"] > 0.7 and {row["n_samples"] for row in summary["scores"]} == {4}


def test_a_session_is_tested_as_a_task_is(study, tmp_path):
    expected = classify(study, tmp_path / "a", "--participant-label", "01")["scores"]
    for path in list(study.rglob("sub-*_task-*.*")):
        name, session = path.name[:6], "ses-2" if "imagery" in path.name else "ses-1"
        (folder := path.parents[1] / session / "func").mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name.replace(name, f"{name}_{session}").replace("imagery", "categories"))
    words = "--test-session", "2", "--calibration-run", "1", "--participant-label", "01", *QUICK
    assert succeed("classify", study, tmp_path / "b", "participant", *words)["scores"] == expected


def test_what_cannot_be_cross_decoded_is_refused_before_any_work(study, tmp_path):
    words = "classify", study, tmp_path / "out", "participant", *CROSS
    assert "--preset anchored" in refuse(64, *words, "--preset", "paper")
    assert "--grid" in refuse(
        64, "evaluate", study, tmp_path / "out", "group", *CROSS, "--grid", "nu=0.2,0.4"
    )
    edit_tables(study, lambda rows: rows.assign(trial_type="imagined " + rows.trial_type))
    assert "none in common" in refuse(65, *words)
    edit_images(study, "sub-02*imagery*", lambda values, _: values[1:])
    assert "another grid" in refuse(65, *words)
    assert not (tmp_path / "out").exists()


def test_an_evaluation_of_bold_freezes_every_method_and_has_its_controls(simulated, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluate_outputs, "render_report", lambda *_: "")
    study = with_second_task(simulated(runs=5, signal=2, participants=3), tmp_path / "study")
    quick = "--no-maps", "--no-onset-check", "--nprocs", "1", "--controls", "noise"
    summary = succeed("evaluate", study, tmp_path / "out", "group", *CROSS, *quick)
    scores = {(row["method"], row["control"]): row for row in summary["scores"]}
    for method in ("ocl", "linear", "own", "self-training", "procrustes", "smoothing"):
        assert scores[method, "none"]["rank_accuracy"] > 0.75
        assert scores[method, "noise"]["rank_accuracy"] == pytest.approx(0.5, abs=0.15)
    assert not summary["alarms"] and not (tmp_path / "out/group/search.tsv").exists()
    distances = table(tmp_path / "out/group/rdms.tsv")
    assert len(distances) == 3 * 3 and (distances.distance > 0).all() and set(distances.n_runs) == {3}


def test_only_the_planted_region_carries_over_to_the_second_task(simulated, tmp_path):
    settings = {"participants": 6, "data": "betaseries", "anatomy": "common", "shared_anatomy": 0.8}
    study = with_second_task(simulated(**settings, runs=5, voxels=200), tmp_path / "study")
    tasks = ("--task", "categories", "--test-task", "imagery")
    regions = ("--regions", study / "derivatives/masks/atlas_dseg.nii.gz")
    lean = ("--folds", "2", "--baselines", "none", "--controls", "none", *QUICK)
    succeed("evaluate", study, tmp_path / "out", "group", *tasks, *regions, *lean)
    assert list(table(tmp_path / "out/group/regions.tsv").p < 0.05) == [True, False, False, True]
    assert set(table(tmp_path / "out/group/scores.tsv").n_samples) == {12}

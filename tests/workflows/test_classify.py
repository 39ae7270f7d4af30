import json
import shutil

import numpy as np
import pytest

from ocl_cli.analysis import models
from tests.cli import QUICK, change_labels, copy_study, refuse, run, sidecar, succeed, table, tables


def classify(study, out, *flags):
    return succeed("classify", study, out, "participant", *QUICK, *flags)


def test_predictions_and_their_scores(simulated, tmp_path):
    finished = run(
        "classify", simulated(anatomy="common", shared_anatomy=0.9), tmp_path, "participant", *QUICK
    )
    assert finished.code == 0 and "sub-04" in finished.out and "Mean accuracy" in finished.out
    scores, rows = table(tmp_path / "group/scores.tsv"), tables(tmp_path, "03", "predictions")
    assert {"predicted", "confidence", "trial_type", "onset", "duration"} <= set(rows.columns)
    assert set(rows["predicted"]) <= set(rows["trial_type"]) - {"n/a"} and "n/a" in set(rows["trial_type"])
    assert rows["confidence"].between(0, 1).all()
    assert set(scores["method"]) == {"ocl"} and set(scores["control"]) == {"none"} and len(scores) == 4
    labelled, own = rows[rows["trial_type"] != "n/a"], scores.set_index("participant_id").loc["sub-03"]
    assert own["n_samples"] == len(labelled)
    assert own["accuracy"] == pytest.approx((labelled["predicted"] == labelled["trial_type"]).mean())
    assert scores["accuracy"].mean() > scores["chance"].mean() + 0.2
    assert not (tmp_path / "model").exists()


def test_with_events_as_samples_the_rows_are_the_events(bold_study, tmp_path):
    classify(bold_study, tmp_path, "--samples", "events", "--participant-label", "01")
    columns = ["onset", "trial_type"]
    assert tables(tmp_path, "01", "predictions")[columns].values.tolist() == (
        tables(bold_study, "01", "events")[columns].values.tolist()
    )


def test_a_calibration_run_is_predicted_but_not_scored(estimates_study, tmp_path):
    summary = classify(estimates_study, tmp_path, "--calibration-run", 1, "--participant-label", "01")
    assert summary["scores"][0]["n_samples"] == 12 and "labels" in summary["scores"][0]["evidence"]
    assert list(tables(tmp_path, "01", "predictions")["scored"]) == [0] * 6 + [1] * 12
    assert sidecar(tmp_path, "01", "predictions")["LabelsUsedForCalibration"]
    command = ("classify", estimates_study, tmp_path, "participant", *QUICK)
    assert "--calibration-run was 1, now unset" in refuse(73, *command)


def test_a_localiser_that_only_the_new_participant_has(estimates_study, tmp_path):
    study = copy_study(estimates_study, tmp_path / "study")
    for path in study.rglob("sub-04_*run-1_*"):
        path.rename(path.with_name(path.name.replace("task-categories", "task-localiser")))
    for path in study.rglob("*task-categories*"):  # BIDS allows a plus in a label.
        path.rename(path.with_name(path.name.replace("task-categories", "task-look+name")))
    flags = ("--calibration-task", "localiser", "--participant-label", "04")
    row = classify(study, tmp_path / "out", *flags)["scores"][0]
    assert row["n_samples"] == 12 and "labels" in row["evidence"]


def test_the_scores_of_evaluate_are_kept(estimates_study, tmp_path):
    classify(estimates_study, tmp_path, "--participant-label", "01")
    cheap = ("--search", "off", "--baselines", "own", "--controls", "none", "--no-maps")
    succeed("evaluate", estimates_study, tmp_path, "group", *QUICK, *cheap)
    evaluated = table(tmp_path / "group/scores.tsv")
    classify(estimates_study, tmp_path)
    assert table(tmp_path / "group/scores.tsv").equals(evaluated)
    own, ocl = table(tmp_path / "group/classification.tsv"), evaluated[evaluated["method"] == "ocl"]
    assert list(own["accuracy"]) == pytest.approx(list(ocl["accuracy"]), abs=1e-4)


def test_scores_of_other_settings_do_not_linger(estimates_study, tmp_path):
    classify(estimates_study, tmp_path, "--participant-label", "01")
    command = ("classify", estimates_study, tmp_path, "participant", *QUICK, "--participant-label", "02")
    assert "--alpha" in refuse(73, *command, "--alpha", 1)
    succeed(*command, "--alpha", 1, "--overwrite")
    assert list(table(tmp_path / "group/scores.tsv")["participant_id"]) == ["sub-02"]


def test_a_held_out_model_is_refitted_only_when_its_training_data_change(estimates_study, tmp_path):
    study, out = copy_study(estimates_study, tmp_path / "study", only=("01", "02", "03")), tmp_path / "out"

    def model_hash(*flags):
        classify(study, out, "--participant-label", "01", *flags)
        return sidecar(out, "01", "predictions")["ModelHash"]

    of_two = model_hash()
    shutil.copytree(estimates_study, study, dirs_exist_ok=True)
    assert model_hash() == of_two
    of_three = model_hash("--overwrite")
    change_labels(study, "02", lambda labels: np.roll(labels, 1))
    assert len({of_two, of_three, model_hash()}) == 3


def test_when_nothing_names_the_classes_the_output_says_so(simulated, tmp_path):
    finished = run("classify", simulated(classes=2, data="betaseries"), tmp_path, "participant", *QUICK)
    assert finished.code == 0 and "calibration" in finished.err
    described = sidecar(tmp_path, "01", "predictions")
    assert described["Ambiguous"] and "calibration" in " ".join(described["Notes"])
    assert tables(tmp_path, "01", "predictions")["confidence"].max() < 0.7


def test_unequal_classes_and_a_missing_one(estimates_study, tmp_path):
    study = copy_study(estimates_study, tmp_path / "study")
    change_labels(study, "02", lambda labels: np.where(labels == "class03", "class01", labels))
    summary = classify(study, tmp_path / "out", "--nu", 0.95)
    assert [row["n_samples"] for row in summary["scores"]] == [18] * 4
    assert all(0 <= row["balanced_accuracy"] <= 1 for row in summary["scores"])


def test_users_columns_and_labels_survive(estimates_study, tmp_path):
    study = copy_study(estimates_study, tmp_path / "study")
    for path in study.rglob("*_betaseries.tsv"):
        table(path).replace({"class01": "=1+1"}).assign(confidence="sure").to_csv(path, sep="\t", index=False)
    classify(study, tmp_path / "out", "--participant-label", "01")
    rows = tables(tmp_path / "out", "01", "predictions")
    assert set(rows["source_confidence"]) == {"sure"} and rows["confidence"].dtype == float
    assert "'=1+1" in set(rows["trial_type"]) and set(rows["predicted"]) <= set(rows["trial_type"])


def test_runs_with_a_dot_in_a_label_get_a_sidecar_each(estimates_study, tmp_path):
    study = copy_study(estimates_study, tmp_path / "study")
    for path in list(study.rglob("*_run-*")):
        path.rename(path.with_name(path.name.replace("_run-", "_acq-1.5T_run-")))
    classify(study, tmp_path / "out", "--participant-label", "01")
    stems = [path.stem for path in (tmp_path / "out/sub-01/func").iterdir()]
    assert len(stems) == 6 and len(set(stems)) == 3


def test_sites_are_trained_apart_and_merged(simulated, tmp_path, monkeypatch):
    seen = []
    fit_by_site = models.fit_by_site

    def watched(training, *rest):
        seen.extend(member.participant.site for member in training)
        return fit_by_site(training, *rest)

    monkeypatch.setattr(models, "fit_by_site", watched)
    study = simulated(participants=5, sites=2, data="betaseries")
    summary = classify(study, tmp_path, "--site-column", "site", "--participant-label", "01")
    assert len(seen) == 4 and len(set(seen)) == 2 and summary["scores"][0]["n_samples"] == 18


@pytest.mark.parametrize(("first", "second"), [((), ("--name", "B")), (("--name", "A"), ())])
def test_a_second_analysis_of_other_data_leaves_the_first_one_s_sources(
    estimates_study, tmp_path, first, second
):
    other, out = copy_study(estimates_study, tmp_path / "other"), tmp_path / "out"
    classify(estimates_study, out, "--participant-label", "01", *first)
    classify(other, out, "--participant-label", "02", *second)
    links = json.loads((out / "dataset_description.json").read_text())["DatasetLinks"]
    for name, study in (("01", estimates_study), ("02", other)):
        link = sidecar(out, name, "predictions")["Sources"][0].split(":")[1]
        assert links[link].startswith(study.as_uri())


def test_a_foreign_description_with_odd_links_is_refused(estimates_study, tmp_path):
    (tmp_path / "dataset_description.json").write_text('{"Name": "theirs", "DatasetLinks": null}')
    assert "another data set" in refuse(73, "classify", estimates_study, tmp_path, "participant")

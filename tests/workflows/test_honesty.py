"""No score may be too good: held-out labels change nothing, and noise scores chance."""

import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from ocl_cli import OCL, evaluate
from ocl_cli.errors import DataError
from tests.cli import QUICK, change_labels, copy_study, refuse, run, sidecar, succeed, table, tables

TRAINED = ("--iterations", "1", "--restarts", "20")
ANSWERS = ["predicted", "confidence"]


@pytest.mark.parametrize(
    ("design", "flags"),
    [
        ({"runs": 2}, ()),
        ({"runs": 1, "classes": 8, "trials": 1}, ()),
        ({"runs": 1, "classes": 8, "trials": 1, "anatomy": "common"}, ("--samples", "events")),
        (
            {"runs": 2, "unequal_events": True, "anatomy": "common"},
            ("--samples", "events", "--kernel", "rbf"),
        ),
        ({"runs": 2, "unequal_events": True}, ("--samples", "events", "--event-estimates", "mean")),
    ],
)
def test_noise_in_a_shared_order_scores_chance(simulated, tmp_path, design, flags):
    design = {"participants": 4, "classes": 4, "trials": 2, "signal": 0, "order": "shared"} | design
    summary = succeed("classify", simulated(**design), tmp_path, "participant", *TRAINED, *flags)
    # The volumes of one event are not independent, so the sampling error is that of the events.
    events = design["participants"] * design["runs"] * design["classes"] * design["trials"]
    chance = 1 / design["classes"]
    assert summary["mean_balanced_accuracy"] < chance + 3 * np.sqrt(chance * (1 - chance) / events)


def test_a_copy_of_the_calibration_run_is_not_scored(simulated, tmp_path):
    study = copy_study(simulated(data="betaseries", signal=0), tmp_path / "study")
    for path in study.rglob("sub-02_*_run-1_*betaseries.*"):
        shutil.copy(path, path.with_name(path.name.replace("run-1", "run-2")))
    flags = "--participant-label", "02", "--calibration-run", "1", *QUICK
    succeed("classify", study, tmp_path / "out", "participant", *flags)
    scored = tables(tmp_path / "out", "02", "predictions")["scored"].to_numpy().reshape(3, -1)
    assert scored.mean(1).tolist() == [0, 0, 1]


@pytest.fixture(scope="module")
def held_out(bold_study, tmp_path_factory):
    """`held_out(study, out)` are the answers for sub-02; `expected` those of the untouched study."""

    def answers(study, out):
        succeed("classify", study, out, "participant", "--participant-label", "02", *TRAINED)
        return tables(out, "02", "predictions")[ANSWERS]

    answers.expected = answers(bold_study, tmp_path_factory.mktemp("held_out"))
    return answers


def test_classify_after_align_is_still_held_out(bold_study, held_out, tmp_path):
    aligned = succeed("align", bold_study, tmp_path, "group", *TRAINED)
    assert held_out(bold_study, tmp_path).equals(held_out.expected)
    described = sidecar(tmp_path, "02", "predictions")
    assert not described["LabelsUsedInTraining"] and described["ModelHash"] != aligned["model_hash"]
    assert succeed("align", bold_study, tmp_path, "group", *TRAINED) == aligned


def test_permuting_held_out_labels_changes_no_prediction(bold_study, held_out, tmp_path):
    study = copy_study(bold_study, tmp_path / "study")
    change_labels(study, "02", np.random.default_rng(0).permutation)
    assert held_out(study, tmp_path / "out").equals(held_out.expected)


def test_deleting_held_out_events_changes_no_prediction(bold_study, held_out, tmp_path):
    study = copy_study(bold_study, tmp_path / "study")
    for path in study.rglob("sub-02_*_events.tsv"):
        path.unlink()
    assert held_out(study, tmp_path / "out").equals(held_out.expected)
    assert set(tables(tmp_path / "out", "02", "predictions")["trial_type"]) == {"n/a"}
    assert not (tmp_path / "out/group/scores.tsv").exists()


def test_only_the_calibration_run_s_labels_count(estimates_study, tmp_path):
    study = copy_study(estimates_study, tmp_path / "study")
    for path in study.rglob("sub-02_*_run-[23]_*betaseries.tsv"):
        table(path).assign(trial_type="n/a").to_csv(path, sep="\t", index=False)
    for data, out in ((estimates_study, "a"), (study, "b")):
        flags = ("--participant-label", "02", "--calibration-run", 1, *QUICK)
        succeed("classify", data, tmp_path / out, "participant", *flags)
    first, second = (tables(tmp_path / out, "02", "predictions")[ANSWERS] for out in "ab")
    assert first.equals(second)


def test_a_participant_who_is_there_twice_is_not_held_out(estimates_study, tmp_path):
    study = copy_study(estimates_study, tmp_path / "study")
    for path in study.rglob("sub-01_*"):
        shutil.copy(path, str(path).replace("sub-01", "sub-02"))
    command = "classify", study, tmp_path / "out", "participant", *QUICK, "--participant-label"
    assert "sub-02 has the same images as sub-01" in refuse(65, *command, "02")
    assert not (tmp_path / "out").exists()
    succeed("align", study, tmp_path / "out", "group", *QUICK, "--participant-label", "01", "03")
    assert "sub-02 has the same images as sub-01" in run(*command, "02").err
    assert sidecar(tmp_path / "out", "02", "predictions")["LabelsUsedInTraining"]


def test_noisy_twins_among_arrays_get_no_verdict(tmp_path):
    random = np.random.default_rng(0)
    X = np.repeat(random.normal(size=(3, 48, 100)), 2, axis=0) + 0.7 * random.normal(size=(6, 48, 100))
    y, runs = [np.arange(48) % 4] * 6, [np.arange(48) // 12] * 6
    with pytest.raises(DataError, match=r"sub-02 has the same images as sub-01, sub-04 .* sub-06"):
        evaluate(list(X), y, runs=runs, common_space=True, out_dir=tmp_path)


def test_a_start_that_saw_the_labels_holds_nobody_out(estimates_study, tmp_path):
    def fitted(folder, *flags):
        return succeed("align", estimates_study, tmp_path / folder, "group", *QUICK, *flags)["model"]

    start = fitted("start", "--participant-label", "01", "02")
    classify = ("classify", estimates_study, tmp_path / "out", "participant", *QUICK)
    assert "sub-01, sub-02," in refuse(65, *classify, "--init", start)
    assert "--init" in refuse(65, "evaluate", estimates_study, tmp_path / "out", "group", "--init", start)
    later = fitted("later", "--participant-label", "03", "04", "--init", start)
    assert "sub-01" in refuse(65, *classify, "--model", later, "--participant-label", "01")
    succeed(*classify, "--init", start, "--participant-label", "03")
    fitted("start", "--participant-label", "01", "02", "--init", "random", "--overwrite")
    assert "weights of --init" in refuse(73, *classify, "--init", start, "--participant-label", "03")


def test_a_model_that_saw_the_labels_needs_permission(estimates_study, tmp_path):
    succeed("align", estimates_study, tmp_path / "fit", "group", *QUICK)
    command = (
        "classify",
        estimates_study,
        tmp_path / "out",
        "participant",
        "--model",
        tmp_path / "fit/model",
    )
    assert "sub-01, sub-02" in refuse(65, *command)
    assert not (tmp_path / "out").exists()
    succeed(*command, "--allow-in-sample")
    assert sidecar(tmp_path / "out", "01", "predictions")["LabelsUsedInTraining"]
    assert set(table(tmp_path / "out/group/scores.tsv")["in_sample"]) == {1}
    succeed("classify", estimates_study, tmp_path / "fit", "participant", "--participant-label", "01")
    command = (
        "classify",
        estimates_study,
        tmp_path / "fit",
        "participant",
        "--model",
        tmp_path / "fit/model",
    )
    refuse(65, *command)
    assert "--allow-in-sample was False" in refuse(73, *command, "--allow-in-sample")


def test_a_resaved_twin_is_neither_held_out_nor_merged(estimates_study, tmp_path):
    study = copy_study(estimates_study, tmp_path / "study")
    for path in study.rglob("sub-01_*"):
        target = shutil.copy(path, str(path).replace("sub-01", "sub-02"))
        if path.name.endswith("betaseries.nii.gz"):
            image = nib.load(path)
            nib.Nifti1Image(3 * image.get_fdata(), image.affine).to_filename(target)
    for command, level in (("classify", "participant"), ("evaluate", "group")):
        assert "sub-02 has the same images as sub-01" in refuse(65, command, study, tmp_path / "out", level)
    sites = [
        succeed("align", study, tmp_path / names[0], "group", *QUICK, "--participant-label", *names)["model"]
        for names in (("01", "03"), ("02", "04"))
    ]
    assert "twice" in refuse(65, "merge", *sites, "--out", tmp_path / "merged")


@pytest.fixture
def python_model(estimates_study, tmp_path):
    """Fitted on sub-03 and sub-04, which are read without ocl and so have another order of columns."""

    def read(name):
        paths = sorted(estimates_study.rglob(f"sub-{name}_*betaseries.nii.gz"))
        images = [nib.load(path).get_fdata() for path in paths]
        labels = [table(str(path).replace(".nii.gz", ".tsv"))["trial_type"] for path in paths]
        runs = np.repeat(range(len(paths)), list(map(len, labels)))
        return (
            np.concatenate([image[images[0].std(-1) > 0].T for image in images]),
            np.concatenate(labels),
            runs,
        )

    X, y, runs = zip(read("03"), read("04"), strict=True)
    OCL(iterations=0, settings={"restarts": 10}).fit(X, y, runs=runs).save(tmp_path / "model")
    return tmp_path / "model"


def test_a_model_from_python_knows_its_people_by_their_data(estimates_study, python_model, tmp_path):
    command = ("classify", estimates_study, tmp_path / "out", "participant")
    assert "labels of sub-03, sub-04," in refuse(65, *command, "--model", python_model)
    assert "labels of sub-03, sub-04," in refuse(65, *command, "--init", python_model)
    finished = run(*command, "--model", python_model, "--participant-label", "01")
    assert finished.code == 0 and "saw" not in finished.err
    assert not sidecar(tmp_path / "out", "01", "predictions")["LabelsUsedInTraining"]


def test_a_numbered_model_without_fingerprints_says_that_it_cannot_tell(
    estimates_study, python_model, tmp_path
):
    numbered = OCL.load(python_model)
    numbered.model_ = replace(numbered.model_, seen=("00", "01"), fingerprints=[])
    numbered.save(python_model)
    finished = run("classify", estimates_study, tmp_path / "out", "participant", "--model", python_model)
    assert finished.code == 0 and finished.err.count("does not record whose labels it saw") == 1

"""Own decoders, groups and measures, levels of a column, controlled columns, and time."""

import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import ocl_cli
from benchmarks.factorial import Factorial
from ocl_cli.errors import OclError
from ocl_cli.outputs import evaluation as outputs
from ocl_cli.synthetic.study import planted_mask
from tests.cli import QUICK, copy_study, refuse, run, succeed, table, tables

BARE = {"baselines": "none", "controls": "none", "maps": False, "nprocs": 1}
FLAGS = ("group", "--controls", "none", "--nprocs", 1)


@pytest.fixture
def evaluated(tmp_path, monkeypatch):
    """The summary of a `Factorial` study, without drawing."""
    monkeypatch.setattr(outputs, "render_report", lambda *_: "")

    def evaluate(study, **settings):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return ocl_cli.evaluate(**study.arrays(), out_dir=folder, **BARE | settings)

    return evaluate


def score(summary):
    return summary["scores"][0]["balanced_accuracy"]


def with_column(study, target, values):
    """A copy whose events have the column `cue`, from each table's run and number of rows."""
    for path in copy_study(study, target).rglob("sub-*_events.tsv"):
        rows = table(path)
        rows.assign(cue=values(int(re.search(r"run-(\d+)", path.name)[1]), len(rows))).to_csv(
            path, sep="\t", index=False
        )
    return target


def test_own_decoders_get_a_p_each_a_prevalence_and_a_place_beside_the_others(estimates_study, tmp_path):
    across = succeed(
        "evaluate", estimates_study, tmp_path, *FLAGS, *QUICK, "--baselines", "none", "--no-maps"
    )
    assert "--within was False" in refuse(73, "evaluate", estimates_study, tmp_path, *FLAGS, "--within")
    words = ("--within", "--name", "own", "--folds", 2, "--nprocs", 1)
    summary = succeed("evaluate", estimates_study, tmp_path, "group", *words)
    assert summary["above_chance"] and summary["warnings"] == ["--folds has no effect with --within."]
    rows = table(tmp_path / "group/desc-oclown_scores.tsv")
    p = rows.p[rows.p != "n/a"].astype(float)
    assert set(rows.method) == {"ocl", "voxels"} and len(p) == 4
    assert summary["prevalence"][0]["significant"] == (p < 0.05).sum() >= 3
    both = table(tmp_path / "group/desc-oclown_side_by_side.tsv")
    assert (both.own.mean(), both.across.mean()) == pytest.approx((score(summary), score(across)))
    assert "side by side" in (tmp_path / "report-own.html").read_text("utf-8")
    assert len(list(tmp_path.rglob("sub-*_desc-oclown_statmap.nii.gz"))) == 4


def test_a_single_participant_is_enough_but_a_single_run_is_not(evaluated):
    assert evaluated(Factorial(classes=0.3, participants=1), within=True)["above_chance"]
    assert not evaluated(Factorial(participants=1), within=True)["above_chance"]
    with pytest.raises(OclError, match="single run in sub-01"):
        evaluated(Factorial(runs=1), within=True)


def test_a_single_participants_report_claims_no_test_over_participants(estimates_study, tmp_path):
    summary = succeed("evaluate", estimates_study, tmp_path, *FLAGS, "--within", "--participant-label", "01")
    assert "differences between methods cannot be tested" in " ".join(summary["verdict"])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "estimates of one participant were" in page
    assert not re.search("significantly|paired|prevalence|Means over", page)


@pytest.mark.parametrize("anatomy", ["native", "common"])
def test_the_own_searchlight_finds_each_participants_planted_voxels(simulated, tmp_path, anatomy):
    study = simulated(data="betaseries", participants=2, anatomy=anatomy, voxels=200, signal=2, trials=4)
    summary = succeed("evaluate", study, tmp_path, *FLAGS, "--within", "--searchlight", 4)
    assert summary["above_chance"] and summary["prevalence"][0]["significant"] == 2
    for name in ("01", "02"):
        (path,) = tmp_path.glob(f"sub-{name}/func/*stat-p_*.nii.gz")
        passed, planted = (
            nib.load(path).get_fdata() < 0.05,
            nib.load(planted_mask(study, name)).get_fdata() > 0,
        )
        assert passed.squeeze()[planted].mean() > 0.8 and planted[passed.squeeze()].mean() > 0.5
    assert (tmp_path / "group/stat-accuracy_statmap.nii.gz").exists() == (anatomy == "common")
    page = (tmp_path / "report.html").read_text("utf-8")
    answer, peaks = page.split("Peaks of the searchlight")
    assert "<img" in answer and ("range</th>" in peaks) == (anatomy == "common")
    if anatomy == "native":
        assert f"The map of {summary['peaks'][0]['participant_id']}" in answer


def test_the_larger_group_does_not_win_by_its_size(evaluated):
    summary = evaluated(Factorial(by_group=0.2, participants=12), compare="group", iterations=0)
    (effect,) = summary["effects"]
    kept = table(Path(summary["report"]).with_name("group") / "scores.tsv").balanced_accuracy
    assert kept[:8].mean() - kept[8:].mean() > 0.1 > abs(effect["estimate"])
    assert effect["term"] == "group: patient minus control" and effect["low"] < 0 < effect["high"]


def test_a_weaker_group_and_an_effect_of_age_are_found(evaluated):
    study = Factorial(classes=0.3, weakening=0.6, ageing=0.6, participants=18)
    group, age = evaluated(study, within=True, compare="group", covariates=["age"])["effects"]
    assert all(row["p"] < 0.05 and row["low"] < row["estimate"] < row["high"] < 0 for row in (group, age))


def test_regions_effects_and_times_reach_the_report(simulated, tmp_path):
    study = copy_study(simulated(participants=6, anatomy="common", signal=1.5), tmp_path / "study")
    people = table(study / "participants.tsv").assign(
        group=["<b>", "b"] * 3, age=["20,5", 31, 24, 60, 45, 38]
    )
    people.to_csv(study / "participants.tsv", sep="\t", index=False)
    words = ("--regions", study / "derivatives/masks/atlas_dseg.nii.gz", "--within", "--compare", "group")
    words += ("--time-window", -2, 8, "--generalise", "--no-onset-check")
    summary = succeed("evaluate", study, tmp_path / "out", *FLAGS, *words, "--covariates", "age")
    effects, time = (table(tmp_path / f"out/group/{name}.tsv") for name in ("effects", "time"))
    assert len(effects) == 2 * len(summary["regions"]) and effects.p_given_motion.notna().all()
    assert len(time) == 36 * len(summary["regions"]) and set(time.region[time.p < 0.05]) == {"planted", "all"}
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "Groups and measures" in page and "Generalisation between times" in page and "<b>" not in page


@pytest.mark.parametrize("within", [False, True])
def test_only_patterns_that_the_levels_share_cross_decode(evaluated, within):
    settings = {"train_where": "cue=seen", "test_where": "cue=imagined", "within": within}
    assert score(evaluated(Factorial(classes=0.4, cue=0.5), **settings)) > 0.85
    apart = [
        score(evaluated(Factorial(by_level=0.4, seed=seed, participants=3), **settings)) for seed in range(4)
    ]
    assert np.mean(apart) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("spellings", [("Seen", "seen"), ("0,5", "0.5")])
def test_a_level_with_two_spellings_is_named(simulated, tmp_path, spellings):
    study = with_column(simulated(), tmp_path / "study", lambda number, _: [*spellings, "other"][number - 1])
    finished = run("evaluate", study, tmp_path / "out", "group", "--train-where", "cue=other", "--dry-run")
    assert "{!r}, {!r} are different levels of cue".format(*spellings) in " ".join(finished.err.split())


@pytest.mark.parametrize(
    "settings", [{"within": True, "baselines": "voxels"}, {"calibration_run": "all", "baselines": "linear"}]
)
def test_noise_that_a_runs_two_levels_share_decodes_nothing(settings, tmp_path):
    """Within a run, all samples of a class have the same noise, at both levels."""
    arrays, generator = Factorial(participants=4, runs=6).arrays(), np.random.default_rng(0)
    for X, y, runs in zip(arrays["X"], arrays["y"], arrays["runs"], strict=True):
        X += 0.7 * generator.standard_normal((6, 2, 60))[runs, (y == "face").astype(int)]
    summary = ocl_cli.evaluate(**arrays, out_dir=tmp_path, **BARE | settings, train_where="cue=seen")
    assert [row["balanced_accuracy"] < 0.68 for row in summary["scores"]] == [True, True]


@pytest.mark.parametrize(
    "levels", [lambda run, rows: ["a", "b"] * (rows // 2), lambda run, rows: "ab"[run == 3]]
)
def test_classify_scores_only_the_tested_level(simulated, tmp_path, levels):
    study = with_column(simulated(anatomy="common", trials=4, signal=2), tmp_path / "study", levels)
    words = (
        "participant",
        *QUICK,
        "--participant-label",
        "01",
        "--train-where",
        "cue=a",
        "--test-where",
        "cue=b",
    )
    assert succeed("classify", study, tmp_path / "out", *words, "--samples", "events")["mean_accuracy"] > 0.8
    rows = tables(tmp_path / "out", "01", "predictions")
    assert (rows.scored == (rows.cue == "b")).all()
    assert succeed("classify", study, tmp_path / "volumes", *words)["mean_accuracy"] > 0.7


@pytest.mark.parametrize("within", [False, True])
def test_a_controlled_column_neither_lifts_nor_sinks_the_score(evaluated, within):
    confounded = Factorial(cue=0.5, agreement=0.8)
    assert score(evaluated(confounded, within=within)) > 0.72
    assert score(evaluated(confounded, within=within, control_for="cue")) == pytest.approx(0.5, abs=0.07)
    found = evaluated(Factorial(cue=0.5, agreement=0.8, classes=0.3), within=within, control_for="cue")
    assert found["above_chance"] and score(found) > 0.7 and "controlled for cue" in " ".join(found["verdict"])


@pytest.mark.parametrize("further", [(), ("--generalise", "--samples", "events")])
def test_the_class_is_at_chance_before_its_onset_and_peaks_after_it(
    simulated, tmp_path, further, monkeypatch
):
    monkeypatch.setattr(outputs, "render_report", lambda *_: "")
    study = simulated(anatomy="common", trials=4, signal=2, participants=5)
    words = ("--time-window", -2, 6, "--folds", 2, "--baselines", "none", "--no-onset-check", "--no-maps")
    succeed("evaluate", study, tmp_path, *FLAGS, *QUICK, *words, *further)
    time = table(tmp_path / "group/time.tsv").set_index(["train_time", "test_time"])
    assert len(time) == (25 if further else 5) and time.p[6, 6] < 0.05 < time.p[-2, -2]
    assert time.balanced_accuracy[6, 6] > 0.6 > 0.45 > time.balanced_accuracy.xs(-2, level="test_time").max()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compare": "sex"}, "has no column sex"),
        ({"compare": "age"}, "groups of one"),
        ({"covariates": ["age"], "participants": {"age": [1, 2, None, 4, 5, 6]}}, "age has no value"),
        ({"covariates": ["age"], "participants": {"age": [1, 2, "3y", 4, 5, 6]}}, "'3y'"),
        ({"covariates": ["a", "b"], "participants": dict.fromkeys("ab", range(6))}, "cannot be told apart"),
        ({"control_for": "side"}, "names the column side"),
        ({"control_for": "trial_type"}, "the class itself"),
        ({"control_for": "cue", "agreement": 1}, "determines the class"),
        ({"control_for": "cue", "columns": {"cue": [None, *"ab" * 239, "a"]}}, "cue has no value"),
        ({"control_for": "rt", "columns": {"rt": ["NA", *map(str, range(479))]}}, "rt has no value"),
        ({"control_for": "rt", "columns": {"rt": ["#DIV/0!", *map(str, range(479))]}}, "rt is '#DIV/0!'"),
        ({"train_where": "cue=heard"}, "Its levels are: imagined, seen"),
        ({"test_where": "trial_type=face"}, "the class itself"),
        ({"train_where": "cue=seen", "test_where": "cue=seen"}, "the same level"),
        ({"train_where": "seen"}, "COLUMN=VALUE"),
        ({"train_where": "cue=seen", "runs": 1}, "takes two runs"),
        ({"time_window": (0, 8)}, "needs BOLD"),
        ({"time_window": (8, 0)}, "a later stop"),
        ({"generalise": True}, "needs --time-window"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, settings, message):
    design = {name: settings.pop(name) for name in ("agreement", "runs") if name in settings}
    with pytest.raises(OclError, match=message):
        ocl_cli.evaluate(**Factorial(**design).arrays() | settings, out_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()

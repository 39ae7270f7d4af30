"""ocl replaces and deletes only the files that it wrote, and that nobody has changed since."""

import hashlib
import itertools
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from ocl_cli.bids.derivatives import Derivatives
from ocl_cli.errors import OutputError
from ocl_cli.outputs import evaluation as evaluate_outputs
from tests.cli import QUICK, contents, refuse, succeed
from tests.workflows.test_transfer import TASKS, films

BARE = ("--search", "off", "--controls", "none", "--baselines", "none", "--no-onset-check", "--nprocs", 1)
ONE = ("participant", "--participant-label", "01", *QUICK)
COMMANDS = {
    "align": ("align", *ONE, "--save-transforms"),
    "classify": ("classify", *ONE),
    "mask": ("evaluate", "group", *BARE, *QUICK),
    "searchlight": ("evaluate", "group", "--searchlight", 4, "--controls", "none", "--nprocs", 1),
}
BESIDE = (
    "notes.txt",
    "group/regions.tsv",
    "group/stat-z_statmap.nii.gz",
    "group/stat-z_statmap.json",
    "group/figures/figure1.ai",
    "group/figures/figure2.svg",
    "group/trials/notes.npz",
    "group/trials/region-0123abcd/notes.txt",
    "sub-01/func/sub-01_task-other_desc-ocl_statmap.nii.gz",
    "sub-01/func/sub-01_task-other_desc-ocl_predictions.tsv",
    "model/README",
    "model/regions/1/notes.txt",
    "models/heldout/without-01/README",
    ".evaluating/notes.txt",
    ".model.regions/notes.txt",
)


@pytest.fixture(scope="module")
def study(simulated):
    return simulated(participants=3, runs=2, data="betaseries", anatomy="common")


def words(kind, study, out):
    command, *rest = COMMANDS[kind]
    return command, study, out, *rest


@pytest.fixture(scope="module", params=COMMANDS)
def finished(request, study, tmp_path_factory):
    """A kind of job, and the folder that it wrote."""
    out = tmp_path_factory.mktemp(request.param)
    succeed(*words(request.param, study, out))
    return request.param, out


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr(evaluate_outputs, "render_report", lambda *_: "")


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return dict.fromkeys(names, b"mine")


def assert_refused(command, out, name):
    before = contents(out, logs=True), sorted(out.rglob("*"))
    assert name in refuse(73, *command, "--overwrite")
    assert (contents(out, logs=True), sorted(out.rglob("*"))) == before


def test_a_file_in_the_place_of_any_output_is_refused_at_once(finished, study, tmp_path):
    kind, out = finished
    shared = (".bidsignore", "checksums", "trials/", "sub-02", "sub-03", "run-2")
    names = {name for name in contents(out) if not any(part in name for part in shared)}
    names |= {str(Path(name).parent) for name in contents(out) if "sub-0" not in name or "sub-01" in name}
    names -= {"."} if kind in ("mask", "searchlight") else {".", "logs/CITATION.md"}
    for index, name in enumerate(sorted(names)):
        plant(folder := tmp_path / str(index), name)
        assert_refused(words(kind, study, folder), folder, name)


def test_a_folder_without_checksums_reruns_and_other_files_stay(finished, study, tmp_path):
    """Releases up to 0.2.1 wrote none."""
    kind, out = finished[0], shutil.copytree(finished[1], tmp_path / "out")
    shutil.rmtree(out / "logs/checksums")
    mine = plant(out, *BESIDE)
    for path in out.glob("group/figures/scores.svg"):
        mine["group/figures/scores_final.svg"] = Path(
            shutil.copy(path, path.with_stem("scores_final"))
        ).read_bytes()
    succeed(*words(kind, study, out), "--overwrite", "--random-seed", 1)
    assert mine.items() <= contents(out).items()
    lines = [line for path in out.glob("logs/checksums/*") for line in path.read_text().splitlines()]
    assert lines
    for value, name in map(str.split, lines):
        assert hashlib.sha256((out / name).read_bytes()).hexdigest() == value


def test_an_edited_output_is_never_replaced(finished, study, tmp_path):
    kind, out = finished[0], shutil.copytree(finished[1], tmp_path / "out")
    results = (
        path for path in out.rglob("*.*") if "trials" not in path.parts and "classification" not in path.name
    )
    for path in {"".join(path.suffixes): path for path in sorted(results)}.values():
        original = path.read_bytes()
        if path.suffix in (".tsv", ".gz", ".svg", ".html"):
            path.write_bytes(original + b"\n")
            assert_refused(words(kind, study, out), out, path.name)
        elif path.suffix == ".json" and b'"Sources"' in original:
            path.write_text(json.dumps(json.loads(original) | {"Checked": True}))
            assert_refused(words(kind, study, out), out, path.name)
        path.write_bytes(original)


def test_an_edited_output_that_is_out_of_date_stays(study, tmp_path, without_figures):
    succeed(*words("mask", study, tmp_path))
    edited, *others = sorted(tmp_path.glob("sub-*/func/*_statmap.nii.gz"))
    edited.write_text("mine")
    succeed(*words("mask", study, tmp_path), "--no-maps", "--overwrite")
    assert edited.read_text() == "mine" and [path.exists() for path in others] == [False, False]


def test_transfer_replaces_only_its_own_images(tmp_path):
    command = ("transfer", films(tmp_path / "data")[0].root, out := tmp_path / "out", "participant", *TASKS)
    succeed(*command)
    written = contents(out)
    shutil.rmtree(out / "logs")
    succeed(*command)
    assert contents(out) == written
    for name in [name for name in written if name.startswith("sub-04")]:
        shutil.rmtree(out)
        plant(out, name)
        assert_refused(command, out, name)


def test_a_merged_model_leaves_the_files_beside_it(simulated, tmp_path):
    study = simulated(data="betaseries")
    sites = [
        succeed("align", study, tmp_path / names[0], "group", *QUICK, "--participant-label", *names)["model"]
        for names in (("01", "02"), ("03", "04"))
    ]
    merged = shutil.copytree(sites[0], tmp_path / "merged")
    mine = plant(merged, "README", "figures/scores.png")
    assert len(succeed("merge", *sites, "--out", merged, "--overwrite")["labels_seen"]) == 4
    assert mine.items() <= contents(merged).items() and not list(merged.glob(".*"))


def test_a_simulation_replaces_only_what_it_wrote(tmp_path):
    command = ("simulate", tmp_path, "--runs", 1, "--voxels", 27, "--participants")
    succeed(*command, 1)
    (name,) = plant(tmp_path, "sub-02/func/sub-02_task-categories_run-1_events.tsv")
    assert_refused((*command, 2), tmp_path, name)
    mine = plant(tmp_path, "code/staged/notes.txt", name)
    (tmp_path / "code/simulation.sha256").unlink()
    succeed(*command, 1, "--overwrite", "--random-seed", 1)
    assert mine.items() <= contents(tmp_path).items()
    plant(tmp_path, "README")
    assert_refused((*command, 1), tmp_path, "README")


def test_the_demo_refuses_before_its_first_step(tmp_path):
    plant(tmp_path, "report-map.html")
    assert_refused(("demo", tmp_path), tmp_path, "report-map.html")


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_job_that_dies_at_any_moment_still_knows_its_files(tmp_path, monkeypatch, has_checksums):
    def mortal(step):
        def stepped(*given, **named):
            if next(steps, None) is None:
                raise KeyboardInterrupt
            return step(*given, **named)

        return stepped

    for count in itertools.count():
        out, steps = Derivatives(tmp_path / str(count)), iter(range(count))
        out.write_table(out.scores, pd.DataFrame({"x": [0]}), {"Settings": {}})
        if not has_checksums:
            shutil.rmtree(out.root / "logs")
        try:
            with monkeypatch.context() as patch:
                patch.setattr(Path, "replace", mortal(Path.replace))
                out.write_table(out.scores, pd.DataFrame({"x": [1]}), {"Settings": {}})
                out.remove(out.scores)
                out.write_table(out.scores, pd.DataFrame({"x": [2]}), {"Settings": {}})
            break
        except KeyboardInterrupt:
            assert out.foreign([out.scores]) == []
    assert count > 6


def test_a_file_that_appears_during_the_work_is_refused_too(tmp_path):
    out = Derivatives(tmp_path)
    out.write_table(out.scores, pd.DataFrame({"x": [0]}), {})
    shutil.rmtree(tmp_path / "group")
    mine = plant(tmp_path, "group/scores.json")
    with pytest.raises(OutputError, match=r"scores\.json"):
        out.write_table(out.scores, pd.DataFrame({"x": [0]}), {})
    assert mine.items() <= contents(tmp_path).items() and not out.scores.exists()

import os
import shutil
import subprocess
import sys

import pytest

from ocl_cli.bids import open_study
from ocl_cli.bids.query.names import parse_name
from ocl_cli.errors import DataError, MissingInputError, NoMatchError, NotBidsError, UsageError
from ocl_cli.settings.inputs import InputSettings
from tests.bids.builder import PIPELINE, SHAPE, noise


def names(study, name="01"):
    return [path.name for path in study.images(name)]


def find(folder, participants=None, **settings):
    return open_study(folder, InputSettings(**settings), participants)


def test_runs_pair_by_number_whatever_their_padding(tree):
    for run in range(1, 13):
        tree.bold(f"sub-01_task-x_run-{run}")
        tree.events(f"sub-01_task-x_run-{run:02d}", [(4, 10, f"c{run}")])
    files = tree.load().files
    assert [file.entities["run"] for file in files] == [str(run) for run in range(1, 13)]
    assert all(set(file.table.trial_type) == {"n/a", f"c{file.entities['run']}"} for file in files)


def test_the_nearest_events_win_and_json_merges_from_the_top(tree):
    tree.events("task-x", [(4, 10, "root")])
    tree.events("sub-02/sub-02_task-x", [(4, 10, "own")])
    tree.json("task-x_bold.json", {"RepetitionTime": 1.5, "StartTime": 0.5})
    tree.json("sub-02_task-x_desc-preproc_bold.json", {"StartTime": 0.75}, PIPELINE)
    for name in ("01", "02"):
        tree.bold(f"sub-{name}_task-x", step=1.5)
    study = tree.open()
    assert [list(study.describe(name).classes) for name in study.names] == [["root"], ["own"]]
    assert [study.load(name).participant.times[1] for name in study.names] == [2.0, 2.25]


def test_two_different_events_files_at_one_level_are_refused(tree):
    tree.bold("sub-01_task-x_acq-a_run-1")
    tree.events("sub-01_task-x_acq-a")
    tree.events("sub-01_task-x_run-1", [(4, 10, "other")])
    with pytest.raises(DataError, match="apply equally"):
        tree.open()


@pytest.mark.parametrize("pipeline", ["derivatives", "derivatives/fmriprep", "derivatives/out/fmriprep"])
def test_either_half_finds_the_other(tree, pipeline):
    tree.events("sub-01_task-x")
    tree.bold("sub-01_task-x", pipeline=pipeline)
    for start in (tree.root, tree.root / pipeline, tree.root / "derivatives"):
        study = find(start)
        assert (study.raw, study.derivatives) == (tree.root, tree.root / pipeline)


def test_derivatives_apart_from_the_raw_set(tree, tmp_path, caplog):
    tree.run()
    out = tmp_path / "out"
    shutil.move(tree.root / "derivatives", out)
    for study in (find(tree.root, derivatives=out), find(out, raw=tree.root)):
        assert len(study.describe("01").classes) == 3
        assert study.links == {"preproc": out / "fmriprep", "raw": tree.root}
    assert find(out, raw=tree.root).raw == tree.root
    (out / "fmriprep/dataset_description.json").write_text('{"DatasetLinks": {"raw": "../../study"}}')
    assert find(out / "fmriprep").raw == tree.root
    shutil.rmtree(tree.root / "sub-01")
    assert not find(out, raw=tree.root).describe("01").classes
    assert "No events file applies" in caplog.text


def test_several_tasks_are_listed_and_listed_ones_pooled(tree):
    for stem in ("ses-2_task-a", "ses-10_task-a", "ses-2_task-b", "ses-2_task-c"):
        tree.run(f"sub-01_{stem}")
    with pytest.raises(UsageError, match="several tasks: a, b, c"):
        tree.open()
    study = tree.open(task=["b", "a"])
    assert [name[7:].split("_desc")[0] for name in names(study)] == [
        "ses-2_task-a",
        "ses-10_task-a",
        "ses-2_task-b",
    ]
    assert (study.tasks, study.describe("01").runs) == (["a", "b"], 3)
    assert len(names(tree.open(task="a", session_label="ses-10"))) == 1
    assert tree.open(shared_task="a", calibration_task="b").tasks == ["c"]
    with pytest.raises(NoMatchError, match="choices are: a, b, c"):
        tree.open(task="d")


def test_the_preprocessed_image_is_chosen(tree):
    tree.run(space="MNI152NLin6Asym")
    tree.bold("sub-01_task-x_space-MNI152NLin6Asym", ending="desc-smoothAROMAnonaggr_bold.nii.gz")
    tree.bold("sub-01_task-x_space-MNI152NLin6Asym", ending="desc-preproc_bold.nii")
    tree.bold("sub-01_task-x_echo-1_space-MNI152NLin6Asym")
    tree.bold("sub-01_task-x", pipeline="", ending="bold.nii.gz")
    tree.path("sub-01_task-x_space-fsLR_den-91k_bold.dtseries.nii", PIPELINE).touch()
    tree.path("sub-01/func/._sub-01_task-y_desc-preproc_bold.nii.gz", PIPELINE).touch()
    assert names(tree.open()) == ["sub-01_task-x_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz"]
    for settings in ({"confounds": "ica_aroma"}, {"space": "MNI152NLin6Asym:desc-smoothAROMAnonaggr"}):
        assert "AROMA" in names(find(tree.root, **settings))[0]


@pytest.mark.parametrize(
    ("first", "second", "choice"),
    [
        ("space-MNI_res-1", "space-MNI_res-2", "MNI:res-2"),
        ("rec-a_space-MNI", "rec-b_space-MNI", "MNI:desc-preproc:rec-b"),
        ("space-MNI", "space-T1w", "T1w"),
    ],
)
def test_a_real_ambiguity_lists_choices_that_work(tree, first, second, choice):
    tree.bold(f"sub-01_task-x_{first}")
    wanted = tree.bold(f"sub-01_task-x_{second}")
    with pytest.raises(UsageError, match=choice):
        tree.open()
    assert tree.open(space=choice).images("01") == (wanted,)


def test_two_pipelines_need_a_choice(tree):
    tree.run()
    other = tree.bold("sub-01_task-x", pipeline="derivatives/other")
    with pytest.raises(UsageError, match="--derivatives"):
        tree.open()
    assert tree.open(derivatives=tree.root / "derivatives/other").images("01") == (other,)


def test_bold_comes_before_estimates_unless_asked(tree):
    tree.run()
    tree.estimates("sub-01_task-x", [["a"], ["b"]])
    assert tree.open().describe("01").kind == "volumes"
    assert tree.open(input="betaseries").describe("01").kind == "estimates"


@pytest.mark.parametrize(
    ("query", "runs"),
    [({"acquisition": None}, "1"), ({"acquisition": "*"}, "23"), ({"run": [1, 3.0], "suffix": "bold"}, "13"),
     ({"acquisition": ["<Query.NONE: 1>", "b"], "datatype": "func"}, "13")],
)  # fmt: skip
def test_filter_files(tree, query, runs):
    for stem in ("run-01", "acq-a_run-02", "acq-b_run-03"):
        tree.run(f"sub-01_task-x_{stem}")
    path = tree.json("code/filter.json", {"t1w": {"session": "a"}, "bold": query})
    assert "".join(file.entities["run"][1] for file in tree.load(bids_filter_file=path).files) == runs


def test_filters_work_for_a_user_without_a_home(tree):
    code = (
        "import os, pathlib, pwd, sys; os.environ.pop('HOME', None); pwd.getpwuid = {}.__getitem__;"
        "from ocl_cli.bids.query.filters import read_filters;"
        "print(read_filters(pathlib.Path(sys.argv[1]))['bold'])"
    )
    path = tree.json("code/filter.json", {"bold": {"session": "a"}})
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "{'ses': ['a']}"


@pytest.mark.parametrize(
    ("content", "error"),
    [({"bold": {"sesion": "1"}}, UsageError), ({"run": 1}, UsageError), ({"bold": {"run": 9}}, NoMatchError)],
)
def test_a_filter_is_never_silently_ignored(tree, content, error):
    tree.run()
    with pytest.raises(error, match=r"filter\.json"):
        tree.open(bids_filter_file=tree.json("code/filter.json", content))


@pytest.mark.parametrize(
    ("space", "settings", "is_common"),
    [("", {}, False), ("T1w", {}, False), ("individual", {}, False), ("MNI", {}, True),
     ("MNI", {"common_space": "no"}, False), ("T1w", {"common_space": "yes"}, True)],
)  # fmt: skip
def test_which_spaces_are_common(tree, space, settings, is_common):
    tree.run(space=space)
    assert (tree.load(space=space or "native", **settings).participant.space is not None) == is_common


def test_folders_that_are_no_study(tree, tmp_path):
    with pytest.raises(MissingInputError, match=r"nowhere.*bound"):
        find(tmp_path / "nowhere")
    with pytest.raises(NotBidsError, match="no sub-"):
        find(tree.root)
    tree.image("sub-01_task-x_bold.nii.gz", noise("raw", *SHAPE, 5))
    with pytest.raises(NoMatchError, match="Run fMRIPrep"):
        find(tree.root)
    with pytest.raises(NotBidsError, match="one participant"):
        find(tree.root / "sub-01")
    with pytest.raises(NoMatchError, match=r"no participant 1 .*It has: 01"):
        find(tree.root, ["1"])


def test_only_the_selected_participant_is_listed(tree, monkeypatch):
    for name in ("01", "02", "03"):
        tree.run(f"sub-{name}_task-x")
    seen, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: seen.append(str(folder)) or listdir(folder))
    assert tree.open(["sub-02"]).names == ("02",)
    assert any("sub-02" in folder for folder in seen)
    assert not any("sub-01" in folder or "sub-03" in folder for folder in seen)


def test_minimal_outputs_say_how_to_get_the_bold(real_data):
    with pytest.raises(NoMatchError, match=r"no preprocessed BOLD.*--level full"):
        find(real_data / "trees/no-preprocessed-bold")


@pytest.mark.parametrize(
    ("space", "count", "ending"),
    [
        ("native", 11, "run-11_desc-preproc_bold.nii.gz"),
        ("MNI152NLin2009cAsym", 11, "res-2_desc-preproc_bold.nii.gz"),
        ("fsLR", 11, ".dtseries.nii"),
        ("fsaverage5", 22, "run-11_hemi-R_space-fsaverage5_bold.func.gii"),
    ],
)
def test_a_real_fmriprep_tree(real_data, space, count, ending):
    with pytest.raises(UsageError, match=f"several spaces.*{space}"):
        find(real_data / "trees/ds105")
    found = names(find(real_data / "trees/ds105", ["5"], space=space), "5")
    assert len(found) == count
    assert found[-1].endswith(ending)


def test_names_and_inheritance_agree_with_pybids(real_data):
    from bids import BIDSLayout
    from bids.layout import parse_file_entities

    for path in (real_data / "trees/ds105/derivatives/fmriprep/sub-5/func").glob("*run-10_*"):
        ours, theirs = parse_name(path), parse_file_entities(path)
        assert (ours.suffix, ours.extension) == (theirs["suffix"], theirs["extension"])
        assert all(
            ours.entities.get(key) == theirs.get(key) for key in ("task", "space", "desc", "res", "hemi")
        )
    layout = BIDSLayout(real_data / "haxby", validate=False)
    for file in find(real_data / "haxby").load("02").files:
        [events] = layout.get(subject="02", run=int(file.entities["run"]), suffix="events")
        assert str(file.sources[1]) == events.path


@pytest.mark.parametrize("place", ["sourcedata/raw", "rawdata", "sourcedata/ds000001"])
def test_a_study_folder_that_holds_the_raw_set_beside_the_derivatives(tree, tmp_path, place):
    tree.run()
    whole = tmp_path / "whole"
    shutil.move(tree.root / "derivatives", whole / "derivatives")
    shutil.move(tree.root, whole / place)
    (whole / "dataset_description.json").write_text('{"DatasetType": "study"}')
    for start in (whole, whole / PIPELINE):
        assert find(start).raw == whole / place and len(find(start).describe("01").classes) == 3


def test_the_raw_set_is_found_through_source_datasets(tree, tmp_path):
    tree.run()
    out = shutil.move(tree.root / PIPELINE, tmp_path / "out")
    (out / "dataset_description.json").write_text('{"SourceDatasets": [{"URL": "../study/"}]}')
    assert find(out).raw == tree.root

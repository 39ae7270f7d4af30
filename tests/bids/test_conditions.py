"""Estimates that other tools wrote are read as they are."""

from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from ocl_cli.errors import DataError, NoMatchError, UsageError
from tests.bids.builder import AFFINE, EVENTS, PIPELINE, SHAPE, columns, noise

CLASSES = ("cat", "face", "house")
VOXELS = int(np.prod(SHAPE))


def effect(tree, stem, name, stat="effect", pipeline=PIPELINE, shape=SHAPE):
    values = noise(stem + name + stat, *shape)
    tree.image(f"{stem}_contrast-{name}_stat-{stat}_statmap.nii.gz", values, pipeline)
    return values.ravel(order="F")


def effects(tree, names=CLASSES, **options):
    return [effect(tree, f"sub-01_task-x_run-{run}", name, **options) for run in (1, 2) for name in names]


@pytest.mark.filterwarnings("ignore")
def test_what_nilearn_saves(tree, caplog):
    from nilearn import glm
    from nilearn.glm.first_level import FirstLevelModel

    save = (
        getattr(glm, "save_glm_to_bids", None)
        or pytest.importorskip("nilearn.interfaces.bids").save_glm_to_bids
    )
    events, expected = pd.DataFrame(EVENTS, columns=["onset", "duration", "trial_type"]), []
    for run in (1, 2):
        model = FirstLevelModel(t_r=2, mask_img=False, minimize_memory=False)
        model.fit(nib.Nifti1Image(noise(str(run), *SHAPE, 40), AFFINE), events)
        with (  # Its report and figures take many seconds.
            mock.patch.object(FirstLevelModel, "generate_report", autospec=True),
            mock.patch(f"{save.__module__}.is_matplotlib_installed", return_value=False),
        ):
            save(
                model,
                [*CLASSES, "face - house"],
                out_dir=tree.root / "derivatives/nilearn",
                prefix=f"sub-01_task-x_run-{run}",
            )
        expected += [model.compute_contrast(name, output_type="effect_size").get_fdata() for name in CLASSES]
    recording = tree.load()
    assert recording.labels.tolist() == [*CLASSES] * 2
    assert recording.participant.runs.tolist() == [0, 0, 0, 1, 1, 1]
    np.testing.assert_allclose(recording.participant.samples, columns(np.stack(expected, -1)), atol=1e-5)
    assert recording.files[1].entities == {"sub": "01", "task": "x", "run": "2"}
    assert "faceMinusHouse" in caplog.text and "--conditions" in caplog.text


@pytest.mark.parametrize("start", ["", "level-run_name-first_"])
def test_fitlins_s_run_level_comes_before_its_higher_ones(tree, start):
    expected = []
    for run, name in ((run, name) for run in (1, 2) for name in CLASSES):
        expected.append(
            effect(
                tree, f"sub-01/{start}sub-01_task-x_run-{run}", name, pipeline="derivatives/fitlins/node-run"
            )
        )
        effect(tree, f"sub-01/{start}sub-01_task-x_run-{run}", name, "t", "derivatives/fitlins/node-run")
        effect(tree, "sub-01/sub-01", name, pipeline="derivatives/fitlins/node-subject")
    recording = tree.load()
    np.testing.assert_array_equal(recording.participant.samples, expected)
    assert list(recording.files[0].entities) == ["sub", "task", "run"]


def test_contrasts_are_listed_and_conditions_overrule(tree, caplog):
    expected = effects(tree)
    effects(tree, ["facegthouse", "animateVsRest", "transX", "all", "csPlus"])
    effect(tree, "sub-01_task-x_run-1", "all", "F")
    assert set(tree.load().labels) == {*CLASSES, "csPlus"}
    assert "all, animateVsRest, facegthouse, transX look like" in caplog.text
    np.testing.assert_array_equal(tree.load(conditions=CLASSES).participant.samples, expected)
    assert set(tree.load(conditions=("A", "animateVsRest"), condition_map="cat=A").labels) == {
        "A",
        "animateVsRest",
    }
    with pytest.raises(NoMatchError, match="only all, animateVsRest"):
        tree.open(conditions="dog")
    with pytest.raises(UsageError, match="in its name"):
        tree.open(label_column="sound")


def test_contrasts_alone_are_refused(tree):
    effects(tree, ["faceMinusHouse", "faceMinusCat"])
    with pytest.raises(UsageError, match=r"faceMinusCat, faceMinusHouse.*--conditions"):
        tree.open()


def test_maps_of_all_runs_together_are_pointed_out(tree, caplog):
    for name in CLASSES:
        effect(tree, "sub-01_task-x", name)
    assert len(tree.load().labels) == 3 and "names no run" in caplog.text


def test_effect_maps_beside_bold_are_read_only_on_request(tree, caplog):
    tree.run("sub-01_task-other")
    effects(tree, pipeline="derivatives/nilearn")
    assert tree.load().participant.kind == "volumes" and not caplog.text
    assert tree.load(input="betaseries").participant.kind == "estimates"


def test_a_map_on_another_grid_is_named(tree):
    effects(tree)
    effect(tree, "sub-01_task-x_run-2", "face", shape=(4, 3, 3))
    with pytest.raises(DataError, match=r"run-2_contrast-face.*another grid"):
        tree.open()


def test_nibetaseries_s_file_for_each_condition(tree):
    expected = []
    for run, name, trials in ((1, "cat", 3), (1, "face", 2), (2, "face", 4)):
        expected.append(noise(f"{run}{name}", *SHAPE, trials))
        ending = "nii" if name == "cat" else "nii.gz"
        tree.image(
            f"sub-01_task-x_run-{run}_space-MNI_desc-{name}_betaseries.{ending}", expected[-1], PIPELINE
        )
    recording = tree.load()
    assert recording.labels.tolist() == ["cat"] * 3 + ["face"] * 6
    assert recording.participant.runs.tolist() == [0] * 5 + [1] * 4
    np.testing.assert_array_equal(recording.participant.samples, columns(np.concatenate(expected, -1)))


def test_a_desc_is_no_class_where_it_names_a_version(tree):
    tree.image("sub-01_task-x_desc-lss_betaseries.nii.gz", noise("a", *SHAPE, 2), PIPELINE)
    assert set(tree.load().labels) == {"n/a"}
    for desc in ("lss", "lsa"):
        tree.estimates(f"sub-01_task-x_desc-{desc}", [["face"], ["cat"]])
    with pytest.raises(UsageError, match="several versions"):
        tree.open()


def write_surface(tree, stem, ending, values):
    if ending.endswith(".nii"):
        brain = nib.cifti2.BrainModelAxis.from_mask(np.ones(VOXELS, bool), "CortexLeft")
        names = nib.cifti2.ScalarAxis([str(row) for row in range(len(values))])
        nib.Cifti2Image(values, (names, brain)).to_filename(tree.path(f"{stem}_{ending}", PIPELINE))
        return
    for side, half in zip("LR", np.split(values, 2, axis=1), strict=True):
        image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(row.copy()) for row in half])
        image.to_filename(tree.path(f"{stem}_hemi-{side}_{ending}", PIPELINE))


@pytest.mark.parametrize("extension", ["dscalar.nii", "func.gii", "gii"])
@pytest.mark.parametrize("has_table", [True, False])
def test_estimates_on_surfaces(tree, extension, has_table):
    stem, values = "sub-01_task-x_run-1_space-fsLR", noise("surface", 3, VOXELS)
    if has_table:
        tree.table(f"{stem}_betaseries.tsv", ["trial_type"], [[name] for name in CLASSES], PIPELINE)
        write_surface(tree, stem, f"betaseries.{extension}", values)
    for name, row in zip(CLASSES, values, strict=True) if not has_table else ():
        write_surface(tree, stem, f"contrast-{name}_stat-effect_statmap.{extension}", row[None])
    recording = tree.load()
    assert recording.labels.tolist() == list(CLASSES)
    np.testing.assert_array_equal(recording.participant.samples, values)


def test_a_design_s_other_columns_are_no_classes(tree, caplog):
    others = ["faceDerivative", "cat_dispersion", "csf", "white_matter", "framewiseDisplacement", "drift1"]
    others += ["transXDerivative1Power2", "a_comp_cor_00", "nonSteadyStateOutlier00", "constant"]
    kept = ["face", "cat", "big_house", "highDispersion", "motion"]
    effects(tree, kept + others)
    assert set(tree.load().labels) == set(kept) and all(name in caplog.text for name in others)
    assert set(tree.load(conditions=("face", "constant")).labels) == {"face", "constant"}


@pytest.mark.parametrize("nodes", [("", "", ""), ("node-runLevel", "node-session", "node-subject")])
def test_sessions_without_runs_come_before_the_subject_level(tree, nodes):
    first, second, third = (f"derivatives/fitlins/{node}" for node in nodes)
    expected = []
    for session, name in ((session, name) for session in (1, 2) for name in CLASSES):
        stem = f"sub-01/ses-{session}/sub-01_ses-{session}_task-x"
        effect(tree, stem, name, pipeline=second)
        expected.append(effect(tree, stem, name, pipeline=first))
        effect(tree, "sub-01/sub-01" + "_task-x" * (session - 1), name, pipeline=third)
    recording = tree.load()
    np.testing.assert_array_equal(recording.participant.samples, expected)
    assert recording.participant.runs.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("scales", "usable"),
    [([1, 1e-15, 1], "101"), ([1e-15, 1e-15, 1], "001"), ([1e-15] * 3, "111"), ([1] * 7 + [1e9], "1" * 8)],
)
def test_an_estimate_is_blank_beside_the_others(tree, scales, usable):
    values = noise("a", *SHAPE, len(scales)) * np.array(scales, "f4")
    tree.image("sub-01_task-x_betaseries.nii.gz", values, PIPELINE)
    assert tree.load().participant.usable.tolist() == [one == "1" for one in usable]

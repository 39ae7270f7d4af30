"""Files that pipelines put beside a run: which are runs, and which belong to one."""

import logging

import numpy as np
import pytest

from ocl_cli.bids.query.roots import local_path
from ocl_cli.errors import DataError, MissingInputError, UsageError
from tests.bids.builder import PIPELINE, SHAPE, noise

STEM = "sub-01_task-x_run-1"
REMOVED = np.isin(np.arange(40), [0, 8, 9, 10, 39])
XCPD = "derivatives/xcp_d"


def denoised(tree, values, flags=REMOVED, stem=STEM):
    tree.events(stem)
    tree.bold(f"{stem}_space-MNI", values, XCPD, "desc-denoised_bold.nii.gz")
    if flags is not None:
        tree.table(f"{stem}_outliers.tsv", ["framewise_displacement"], flags.astype(int)[:, None], XCPD)


@pytest.mark.parametrize("samples", ["volumes", "events"])
def test_removed_volumes_give_what_censoring_them_gives(tree, samples):
    values = noise("a", *SHAPE, 40)
    for stem in (STEM, "sub-01_task-film"):
        values = values[::-1]
        tree.run(stem, values, space="MNI")
        tree.confounds(stem, framewise_displacement=REMOVED.astype(int))
        denoised(tree, values[..., ~REMOVED], stem=stem)
    settings = {"samples": samples, "shared_task": "film", "confounds": "none", "high_pass": 0.02}
    expected = tree.load(censor_fd=0.5, **settings)
    found = tree.load(space="MNI:desc-denoised", **settings)
    rows = ~REMOVED if samples == "volumes" else slice(None)
    np.testing.assert_allclose(found.participant.samples, expected.participant.samples[rows], atol=1e-5)
    np.testing.assert_array_equal(found.labels, expected.labels[rows])
    np.testing.assert_array_equal(found.files[0].table.onset, expected.files[0].table.onset[rows])
    np.testing.assert_array_equal(found.participant.shared.moments, expected.participant.shared.moments)
    assert found.participant.usable.all()


def test_volumes_that_were_filled_in_are_unusable(tree):
    denoised(tree, noise("a", *SHAPE, 40))
    np.testing.assert_array_equal(tree.load(space="MNI:desc-denoised").participant.usable, ~REMOVED)


@pytest.mark.parametrize("rows", [40, 35])
def test_confounds_may_have_the_removed_rows_or_not(tree, rows):
    tree.run(STEM, noise("a", *SHAPE, 35))
    tree.table(f"{STEM}_outliers.tsv", ["framewise_displacement"], REMOVED.astype(int)[:, None], PIPELINE)
    motion = np.loadtxt(tree.confounds(STEM, rows), skiprows=1)[~REMOVED if rows == 40 else slice(None)]
    assert np.abs(motion.T @ tree.load().participant.samples).max() < 1e-2


@pytest.mark.parametrize(
    "witness",
    [
        lambda tree: tree.image(f"{STEM}_bold.nii.gz", noise("raw", *SHAPE, 40)),
        lambda tree: tree.confounds(STEM),
        lambda tree: tree.table(f"{STEM}_desc-filtered_motion.tsv", ["trans_x"], [[0.1]] * 40, XCPD),
        lambda tree: tree.table(f"{STEM}_outliers.tsv", ["framewise_displacement"], [[0]] * 40, XCPD),
    ],
)
def test_another_length_that_no_table_explains_is_refused(tree, witness):
    denoised(tree, noise("a", *SHAPE, 35), None)
    path = witness(tree)
    with pytest.raises(DataError, match=f"{path.name} has 40 .* has 35 volumes"):
        tree.open(space="MNI:desc-denoised")
    denoised(tree, noise("a", *SHAPE, 35))
    assert tree.open(space="MNI:desc-denoised").describe("01").samples == 35


def test_a_raw_image_that_was_never_fetched_is_no_witness(tree):
    tree.run(STEM)
    tree.path(f"{STEM}_bold.nii.gz").symlink_to("nowhere")
    tree.image("sub-01_task-x_bold.nii.gz", noise("another run", *SHAPE, 9))
    assert tree.open().describe("01").volumes == 40


@pytest.mark.parametrize("desc", ["preproc", "denoised"])
def test_what_pipelines_put_beside_the_runs_is_no_run(tree, desc):
    ending, stems = f"desc-{desc}_bold.nii.gz", [f"sub-01_task-x_run-{run}" for run in (1, 2)]
    runs = tuple(tree.bold(f"{stem}_space-MNI", ending=ending) for stem in stems)
    tree.bold("sub-01_task-x_space-MNI", noise("joined", *SHAPE, 80), ending=ending)
    for name in (
        *(f"space-MNI_{extra}_{ending}" for extra in ("seg-Gordon", "stat-mean", "fwhm-6", "label-V1")),
        *(f"space-MNI_desc-{other}_bold.nii.gz" for other in ("interpolated", "denoisedSmoothed", "optcom")),
        *(f"space-MNI_stat-{name}_boldmap.nii.gz" for name in ("alff", "reho")),
        *("space-MNI_boldref.nii.gz", "space-MNI_seg-Gordon_stat-mean_timeseries.tsv"),
        *("space-fsLR_seg-Gordon_den-91k_stat-mean_timeseries.ptseries.nii", "desc-MELODIC_mixing.tsv"),
        *("desc-ocl_timeseries.tsv", "desc-ICA_timeseries.tsv", f"space-MNI_{ending}.bak"),
    ):
        tree.path(f"{stems[0]}_{name}", PIPELINE).touch()
    runs[0].with_name(f"._{runs[0].name}").touch()
    recording = tree.load(space=f"MNI:desc-{desc}")
    assert [file.sources for file in recording.files] == [(run,) for run in runs]


def test_a_run_without_a_number_is_a_run_and_keeps_its_files_to_itself(tree, caplog):
    tree.run("sub-01_task-x")
    table = tree.confounds("sub-01_task-x")
    mask = tree.image("sub-01_task-x_desc-brain_mask.nii.gz", np.ones(SHAPE, np.uint8), PIPELINE)
    second, _ = tree.run("sub-01_task-x_run-2"), tree.run("sub-01_task-x_run-3")
    assert [table in file.sources for file in tree.load().files] == [True, False, False]
    assert f"{second.name}, " in caplog.text and "no confounds table of its own" in caplog.text
    with pytest.raises(MissingInputError, match=r"run-2.* of its own"):
        tree.open(confounds="motion")
    only = tree.json("code/filter.json", {"bold": {"run": 2}})
    assert mask not in tree.load(bids_filter_file=only).files[0].sources


def test_a_shorter_name_serves_where_it_fits_nothing_else(tree):
    tree.run(STEM)
    table = tree.confounds("sub-01_task-x")
    mask = tree.image("sub-01_desc-brain_mask.nii.gz", np.ones(SHAPE, np.uint8), PIPELINE)
    assert tree.load().files[0].sources[-2:] == (table, mask)


def test_parcellations_alone_are_versions_not_runs(tree):
    for atlas in "AB":
        tree.bold(f"{STEM}_space-MNI_seg-{atlas}")
    with pytest.raises(UsageError, match=r"seg-A.*seg-B"):
        tree.open()


@pytest.mark.parametrize("stem", ["sub-01_task-x_acq-1.5T", "sub-01_ses-1.5T_task-x", "sub-01_task-st.Louis"])
def test_labels_with_dots_keep_their_runs_apart(tree, stem):
    for run in (1, 2):
        tree.run(f"{stem}_run-{run}")
        tree.json(f"{stem}_run-{run}_desc-preproc_bold.json", {"StartTime": run / 2}, PIPELINE)
    assert [file.start_time for file in tree.load().files] == [0.5, 1]


def test_the_start_time_is_logged_and_its_absence_after_slice_timing_named(tree, caplog):
    caplog.set_level(logging.INFO)
    tree.run(STEM)
    tree.json(f"{STEM}_desc-preproc_bold.json", {"SliceTimingCorrected": True}, PIPELINE)
    tree.open()
    assert "StartTime of 0 s" in caplog.text and 'add "StartTime": 1 ' in caplog.text


@pytest.mark.parametrize(
    ("link", "path"),
    [("file:///C:/my%20data", "C:/my data"), ("file://localhost/D:/x", "D:/x"), ("file://C:/x", "C:/x"),
     ("file:///data/raw", "/data/raw"), ("file:/data", "/data"), ("file://host/share", "//host/share"),
     ("file://../raw", "../raw"), ("../..", "../..")],
)  # fmt: skip
def test_links_give_the_path_that_they_mean(link, path):
    assert local_path(link) == path

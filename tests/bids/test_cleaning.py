import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_cli.bids.metadata.confounds import MOTION, read_confounds, select_confounds
from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.signal.cleaning import make_cleaner
from tests.bids.builder import PIPELINE, SHAPE, noise

STEM = "sub-01_task-x"


def chosen(path, strategy):
    inputs = InputSettings(confounds=strategy)
    table = read_confounds(path, inputs)
    return select_confounds(table, np.ones(len(table), bool), inputs)


@given(st.integers(0, 1000), st.integers(30, 90), st.integers(0, 6), st.sampled_from([None, 0.02]))
def test_residuals_are_orthogonal_to_all_regressors_at_once(seed, count, width, high_pass):
    rng = np.random.default_rng(seed)
    regressors = rng.standard_normal((count, width)).cumsum(axis=0) * 10.0 ** rng.integers(-4, 4, width)
    regressors = np.column_stack([regressors, regressors[:, :1], np.ones(count)])
    usable, values = rng.random(count) > 0.15, rng.normal(1000, 10, (count, 5))
    phase = (np.arange(count) + 0.5) / count
    cosines = [np.cos(np.pi * order * phase) for order in range(1, int(4 * count * (high_pass or 0)) + 1)]
    design = np.column_stack([phase, *cosines, regressors])
    design /= np.abs(design).max(axis=0)
    expected = values - design @ np.linalg.lstsq(design[usable], values[usable])[0]
    cleaned = make_cleaner(regressors, usable, 2, high_pass).clean(values)
    np.testing.assert_allclose(cleaned, expected, atol=1e-5)


@pytest.mark.parametrize("suffix", ["timeseries", "regressors"])
def test_motion_is_removed_by_default_and_voxels_are_scaled_once(tree, suffix):
    tables = []
    for run, gain in ((1, 1), (2, 3)):
        tree.run(f"{STEM}_run-{run}", gain * noise(str(run), *SHAPE, 40))
        tables.append(pd.read_table(tree.confounds(f"{STEM}_run-{run}", suffix=suffix)))
    samples = tree.load().participant.samples
    assert np.abs(tables[1].to_numpy().T @ samples[40:]).max() < 1e-2
    np.testing.assert_allclose(samples.std(axis=0), 1, rtol=1e-4)
    assert 2.5 < samples[40:].std() / samples[:40].std() < 3.5
    assert np.abs(tables[0].to_numpy().T @ tree.load(confounds="none").participant.samples[:40]).max() > 1


def test_unusable_volumes_keep_their_rows_and_change_no_other(tree):
    flags = {f"non_steady_state_outlier{row:02d}": np.arange(40) == row for row in range(3)}
    flags = {name: column.astype(int) for name, column in flags.items()}
    tree.confounds(STEM, framewise_displacement=["n/a", *[0.1] * 19, 2.0, *[0.1] * 19], **flags)
    values = noise("a", *SHAPE, 40)
    tree.run(values=values)
    before = tree.load(censor_fd=0.5)
    values[..., [0, 1, 2, 20]] *= 50
    tree.run(values=values)
    after, usable = tree.load(censor_fd=0.5).participant, before.participant.usable
    assert np.flatnonzero(~usable).tolist() == [0, 1, 2, 20]
    assert len(after) == len(before.files[0].table) == 40
    assert not before.scored[~usable].any()
    np.testing.assert_allclose(after.samples[usable], before.participant.samples[usable], atol=1e-4)
    assert np.flatnonzero(~tree.load(dummy_scans=4).participant.usable).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("filler", [0, np.nan, noise("pattern", *SHAPE, 1)])
def test_volumes_that_were_not_acquired_stay_out_of_the_statistics(tree, filler):
    values = noise("a", *SHAPE, 46)
    tree.run(values=values[..., :40])
    expected = tree.load().participant.samples
    values[..., 40:] = filler
    tree.run(values=values)
    participant = tree.load().participant
    assert participant.usable.tolist() == [True] * 40 + [False] * 6
    np.testing.assert_allclose(participant.samples[:40], expected, atol=1e-4)
    assert not participant.samples[40:].any()


@pytest.mark.parametrize("confounds", [(), "none"])
def test_a_wrong_row_count_gives_the_file_and_both_counts(tree, confounds):
    tree.run()
    path = tree.confounds(STEM, count=41)
    with pytest.raises(DataError, match=f"{path.name} has 41 rows.*40 volumes"):
        tree.open(confounds=confounds)


def test_a_family_may_be_empty_but_a_named_column_may_not(tree):
    tree.run()
    with pytest.raises(MissingInputError, match="--confounds none"):
        tree.open(confounds="motion")
    tree.confounds(STEM, csf=noise("c", 40), white_matter=noise("w", 40), gappy=[1, 2, "n/a", *range(37)])
    assert tree.load(confounds=["simple", "cosine*"]).participant.usable.all()
    with pytest.raises(DataError, match="lacks the confounds cosine00"):
        tree.open(confounds="cosine00")
    with pytest.raises(DataError, match="line 4: the confound gappy"):
        tree.open(confounds="gappy")


def test_a_row_that_lost_a_cell_is_not_shifted_silently(tree):
    tree.run()
    path = tree.confounds(STEM, last=range(40))
    lines = path.read_text().splitlines()
    lines[5] = lines[5].partition("\t")[2]
    path.write_text("\n".join(lines))
    with pytest.raises(DataError, match="line 6: 6 cells"):
        tree.open()


def test_old_column_names(tree):
    tree.run()
    path = tree.confounds(STEM, non_steady_state_outlier00=[1] + [0] * 39)
    expected = tree.load().participant
    old = ("X", "Y", "Z", "RotX", "RotY", "RotZ", "NonSteadyStateOutlier00")
    path.write_text("\t".join(old) + "\n" + path.read_text().partition("\n")[2])
    np.testing.assert_array_equal(tree.load().participant.samples, expected.samples)


def test_a_run_that_censoring_empties_is_unusable_and_all_runs_an_error(tree):
    for run, displacement in ((1, 0.2), (2, 0.9)):
        tree.run(f"{STEM}_run-{run}")
        tree.confounds(f"{STEM}_run-{run}", framewise_displacement=[0] * 5 + [displacement] * 35)
    participant = tree.load(censor_fd=0.5).participant
    assert participant.usable.tolist() == [True] * 40 + [False] * 40
    assert np.isfinite(participant.samples).all()
    with pytest.raises(DataError, match=r"no usable sample.*--censor-fd"):
        tree.open(censor_fd=0.1)


@pytest.mark.parametrize("strategy", ["simple", "scrubbing", "compcor"])
@pytest.mark.parametrize(
    "name", ["test-v21_desc-confounds_timeseries", "sub-03_task-flocBLOCKED_desc-confounds_regressors"]
)
@pytest.mark.filterwarnings("ignore")
def test_strategies_equal_nilearns_on_real_tables(tree, real_data, name, strategy):
    from nilearn.interfaces.fmriprep import load_confounds_strategy

    image = tree.bold(f"{STEM}_space-MNI")
    for extension in (".json", ".tsv"):
        path = tree.path(f"{STEM}_desc-confounds_timeseries{extension}", PIPELINE)
        shutil.copyfile(real_data / "trees/confounds" / (name + extension), path)
    limits = {"fd_threshold": 0.5, "std_dvars_threshold": 1.5} if strategy == "scrubbing" else {}
    theirs, kept = load_confounds_strategy(str(image), strategy, demean=False, **limits)
    regressors, usable = chosen(path, strategy)
    assert np.flatnonzero(usable).tolist() == list(range(len(theirs)) if kept is None else kept)
    assert regressors.shape == theirs.shape
    distances = np.abs(regressors[:, :, None] - theirs.to_numpy()[:, None]).max(axis=0)
    assert (distances.min(axis=0) <= 1e-9 * theirs.abs().max()).all()


def test_derivatives_and_squares_are_computed_where_a_table_lacks_them(tree, real_data):
    real = real_data / "trees/confounds/no_nonsteady_desc-confounds_regressors.tsv"
    pd.read_table(real)[[*MOTION, "csf", "white_matter"]].to_csv(short := tree.path("short.tsv"), sep="\t")
    full, computed = (chosen(path, "simple")[0] for path in (real, short))
    np.testing.assert_allclose(computed, full[:, 4:], atol=1e-7)

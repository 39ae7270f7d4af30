import logging

import nibabel as nib
import numpy as np
import pytest

from ocl_cli import limits
from ocl_cli.errors import DataError, MissingInputError, UsageError
from ocl_cli.imaging.grids import SurfaceGrid, images
from tests.bids.builder import PIPELINE, SHAPE, noise

LEFT, RIGHT = "CortexLeft", "CortexRight"


def volume(values, dtype=np.float32):
    """An image whose first voxels have these values."""
    return np.pad(np.array(values, dtype), (0, 24 - len(values))).reshape(SHAPE, order="F")


def voxels(tree, name="01", **settings):
    return tree.load(name, **settings).participant.voxels.tolist()


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        ([0, 255, np.nan, 255], {}, [1, 3]),
        ([0.2, 0.6, 0.9, 1], {}, [1, 2, 3]),
        ([0.2, 0.6, 0.9, 1], {"mask_threshold": 0.7}, [2, 3]),
        ([1, 2, 2.99999, 2, 7], {"mask_label": [2, 3]}, [1, 2, 3]),
        ([1, 2, 3, 2, 7], {"mask_label": ["Left V1", 7]}, [1, 3, 4]),
        ([1, 2, 0, 2], {}, [0, 1, 3]),
    ],
)
def test_masks_probability_maps_and_atlases(tree, values, settings, expected):
    tree.run(space="MNI")
    tree.table("atlas_dseg.tsv", ("index", "name"), [(2, "Left V1")])
    assert (
        voxels(tree, mask=tree.image("atlas_dseg.nii.gz", volume(values)[..., None]), **settings) == expected
    )


@pytest.mark.parametrize(
    ("values", "settings", "error", "message"),
    [
        (volume([]), {}, DataError, "is empty"),
        (volume([1, 2]), {"mask_label": 5}, DataError, "labels are: 1, 2"),
        (volume([1.5, 6.2]), {}, UsageError, "--mask-threshold"),
        (np.ones((*SHAPE, 2), np.uint8), {}, DataError, "2 maps"),
    ],
)
def test_masks_that_cannot_be_used(tree, values, settings, error, message):
    tree.run()
    with pytest.raises(error, match=message):
        tree.open(mask=tree.image("roi.nii.gz", values), **settings)


def test_a_mask_on_another_grid_is_resampled_as_nilearn_does(tree):
    from nilearn.image import resample_to_img

    bold = tree.run(values=noise("a", 6, 6, 6, 40), space="MNI")
    affine = nib.affines.from_matvec(np.diag([-1.3, 1.3, 1.3]), [14.1, -2.2, -1.7])
    mask = tree.image("roi.nii.gz", (noise("m", 14, 14, 14) > 1000).astype(np.uint8), affine=affine)
    expected = resample_to_img(mask, bold, interpolation="nearest", force_resample=True, copy_header=True)
    assert voxels(tree, mask=mask) == np.flatnonzero(expected.get_fdata().ravel(order="F")).tolist()


def test_the_overlap_is_reported_and_none_is_an_error(tree, caplog):
    tree.run(space="MNI")

    def shifted(by):
        affine = nib.affines.from_matvec(2 * np.eye(3), [by, 0, 0])
        return tree.image("space-T1w_mask.nii.gz", np.ones(SHAPE, np.uint8), affine=affine)

    assert len(voxels(tree, mask=shifted(4))) == 12
    assert "50% of the mask" in caplog.text
    assert "named for space T1w" in caplog.text
    with pytest.raises(DataError, match=r"does not overlap.*0%"):
        tree.open(mask=shifted(100))


@pytest.mark.parametrize("pattern", ["masks/sub-{subject}.nii.gz", "masks/{subject}.nii.gz"])
def test_one_mask_each_means_that_columns_do_not_correspond(tree, pattern):
    for name in ("01", "02"):
        tree.run(f"sub-{name}_task-x", space="MNI")
    tree.image("masks/sub-01.nii.gz", volume([0, 1, 1]))
    with pytest.raises(MissingInputError, match=r"02\.nii\.gz"):
        tree.open(mask=tree.root / pattern)
    tree.image("masks/sub-02.nii.gz", volume([1, 1, 0, 1]))
    assert [voxels(tree, name, mask=tree.root / pattern) for name in ("01", "02")] == [[1, 2], [0, 1, 3]]
    assert tree.load(mask=tree.root / pattern).participant.space is None


def test_the_brain_masks_of_the_right_space_are_intersected(tree):
    for run, values in ((1, [1, 1, 1, 0]), (2, [0, 1, 1, 1])):
        tree.run(f"sub-01_task-x_run-{run}", space="MNI")
        tree.image(f"sub-01_task-x_run-{run}_space-MNI_desc-brain_mask.nii.gz", volume(values), PIPELINE)
        tree.image(f"sub-01_task-x_run-{run}_desc-brain_mask.nii.gz", volume([1]), PIPELINE)
    assert voxels(tree) == [1, 2]


def test_voxels_constant_or_nan_in_one_run_are_dropped_with_a_count(tree, caplog):
    caplog.set_level(logging.INFO)
    first, second, film = (noise(name, *SHAPE, 40) for name in "abc")
    first[0, 0, 0], second[1, 0, 0, 7], film[2, 0, 0, 3] = 5, np.nan, np.inf
    tree.run("sub-01_task-x_run-1", first)
    tree.run("sub-01_task-x_run-2", second)
    tree.bold("sub-01_task-film", film)
    participant = tree.load(shared_task="film").participant
    assert participant.voxels.tolist() == list(range(3, 24))
    assert np.isfinite(participant.samples).all()
    assert participant.shared.samples.shape == (40, 21)
    assert "Dropped 3 of the 24 voxels" in caplog.text


def test_a_region_without_signal_is_refused(tree):
    tree.run(values=np.ones((*SHAPE, 40), np.float32))
    with pytest.raises(DataError, match="constant or NaN"):
        tree.load()


def test_the_empty_part_of_a_large_image_does_not_count_towards_the_limit(tree, monkeypatch):
    values = np.zeros((50, 50, 50, 10), np.float32)
    values[:3, 0, 0] = noise("a", 3, 10)
    tree.bold("sub-01_task-x", values)
    monkeypatch.setattr(limits, "MAX_VOXELS", 10)
    assert voxels(tree) == [0, 1, 2]


def test_values_go_back_to_their_place(tree):
    tree.run(space="MNI")
    mask = tree.image("roi.nii.gz", volume([0, 1, 0, 0, 0, 1]))
    recording = tree.load(mask=mask)
    image = recording.grid.image(np.array([[3, 4], [5, 6]]), recording.participant.voxels)
    assert image.get_fdata()[1, 1, 0].tolist() == [5, 6]
    np.testing.assert_array_equal(image.affine, nib.load(mask).affine)


def gifti(path, arrays, names=None):
    image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(array) for array in arrays])
    for key, name in (names or {}).items():
        image.labeltable.labels.append(label := nib.gifti.GiftiLabel(key))
        label.label = name
    image.to_filename(path)
    return path


def cifti_run(tree):
    """Left vertices 1, 2 and 4 of 6, right vertices 0 and 5 of 6, and two voxels."""
    model = nib.cifti2.BrainModelAxis
    axis = model.from_surface([1, 2, 4], 6, LEFT) + model.from_surface([0, 5], 6, RIGHT)
    axis += model.from_mask(volume([0, 1, 1]), "ThalamusLeft", np.diag([2.0, 2, 2, 1]))
    values = noise("cifti", 40, 7)
    path = tree.path("sub-01_task-x_space-fsLR_den-91k_bold.dtseries.nii", PIPELINE)
    nib.Cifti2Image(values, (nib.cifti2.SeriesAxis(0, 2, 40), axis)).to_filename(path)
    tree.events("sub-01_task-x")
    return values


def dense_labels(tree):
    model = nib.cifti2.BrainModelAxis
    axis = model.from_surface(np.arange(6), 6, LEFT) + model.from_surface(np.arange(6), 6, RIGHT)
    names = nib.cifti2.LabelAxis(["atlas"], [{key: (f"V{key}", (0, 0, 0, 1)) for key in range(3)}])
    values = np.array([[1, 0, 1, 2, 1, 0, 2, 0, 0, 0, 0, 1]], np.float32)
    nib.Cifti2Image(values, (names, axis)).to_filename(path := tree.path("atlas.dlabel.nii"))
    return path


def detrended(values):
    from scipy.signal import detrend

    residuals = detrend(values.astype(float), axis=0)
    return residuals / residuals.std(axis=0)


def test_cifti_with_labels_on_other_brain_models(tree):
    values = cifti_run(tree)
    tree.run(space="MNI")
    recording = tree.load(mask=dense_labels(tree), mask_label="V1")
    assert recording.participant.voxels.tolist() == [1, 2, 4]
    np.testing.assert_allclose(recording.participant.samples, detrended(values[:, [1, 2, 4]]), atol=1e-4)
    image = recording.grid.image(np.array([7, 8, 9]), recording.participant.voxels)
    assert image.get_fdata().tolist() == [[0, 7, 8, 0, 9, 0, 0]]
    assert voxels(tree, space="fsLR", mask=tree.image("roi.nii.gz", volume([1, 1, 1]))) == [5, 6]
    left = gifti(tree.path("roi.L.shape.gii"), [np.array([1, 1, 1, 0, 0, 0], np.float32)])
    assert voxels(tree, mask=left) == [0, 1]


@pytest.mark.parametrize("name", ["hemi-{}_space-fsaverage5_bold", "space-fsaverage5_hemi-{}"])
def test_gifti_pairs_with_label_files(tree, name):
    values = noise("gifti", 40, 12)
    for side, half, labels in (
        ("L", values[:, :6], [0, 1, 1, 0, 0, 2]),
        ("R", values[:, 6:], [3, 0, 0, 0, 0, 0]),
    ):
        gifti(tree.path(f"sub-01_task-x_{name.format(side)}.func.gii", PIPELINE), list(half.copy()))
        gifti(tree.path(f"hemi-{side}_dseg.label.gii"), [np.array(labels, np.int32)], {labels[0] or 1: "V1"})
    tree.confounds("sub-01_task-x")
    recording = tree.load(mask=tree.root / "hemi-{hemi}_dseg.label.gii", mask_label="V1", confounds="none")
    assert recording.participant.voxels.tolist() == [1, 2, 6]
    assert "hemi" not in recording.files[0].entities
    np.testing.assert_allclose(recording.participant.samples, detrended(values[:, [1, 2, 6]]), atol=1e-4)
    [_, (entities, right)] = images(recording.grid, np.array([7, 8, 9]), recording.participant.voxels)
    assert (entities, right.darrays[0].data.tolist()) == ({"hemi": "R"}, [9, 0, 0, 0, 0, 0])
    assert voxels(tree, mask=dense_labels(tree), mask_label=2) == [3, 6]
    assert len(voxels(tree)) == 12


def test_surface_problems(tree):
    path = gifti(tree.path("sub-01_task-x_hemi-L_space-fsaverage_bold.func.gii", PIPELINE), noise("a", 40, 6))
    with pytest.raises(DataError, match=r"9 vertices.*have 6"):
        tree.open(mask=gifti(tree.path("lh.roi.gii"), [np.ones(9, np.float32)]))
    with pytest.raises(UsageError, match="which hemisphere"):
        tree.open(mask=gifti(tree.path("roi.gii"), [np.ones(6, np.float32)]))
    with pytest.raises(UsageError, match="for volumes"):
        tree.open(smooth=4)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(DataError, match="truncated"):
        tree.open()


def test_places_on_surfaces_name_their_own_vertices(tree):
    places = SurfaceGrid({"L": 3, "R": 4}).places(np.array([2, 3, 6]))
    assert (list(places["hemi"]), list(places["vertex"])) == (["L", "R", "R"], [2, 0, 3])
    cifti_run(tree)
    grid = tree.load().grid
    places = grid.places(np.array([0, grid.size - 1]))
    assert places["structure"][0].endswith("CORTEX_LEFT") and places["vertex"][0] >= 0
    assert places["i"][0] == -1

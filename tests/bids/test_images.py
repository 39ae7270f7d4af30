import gzip
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.imaging import images
from ocl_cli.imaging.grids import VolumeGrid
from ocl_cli.imaging.images import open_series
from ocl_cli.imaging.sampling import Sampler, lattice
from tests.bids.builder import AFFINE, SHAPE, columns, noise


def read(path, voxels=None, fwhm=None):
    series = open_series(path)
    voxels = np.arange(series.grid.size) if voxels is None else voxels
    return series.read(Sampler(series.grid, series.grid, voxels, fwhm))


@given(
    shape=st.tuples(*[st.integers(1, 5)] * 4),
    dtype=st.sampled_from(["u1", "i2", "i4", "f4", "f8"]),
    order=st.sampled_from("<>"),
    kind=st.sampled_from([nib.Nifti1Image, nib.Nifti2Image]),
    extension=st.sampled_from([".nii", ".nii.gz"]),
    piece=st.integers(1, 2000),
)
def test_reading_in_pieces_equals_nibabel(tmp_path, monkeypatch, shape, dtype, order, kind, extension, piece):
    monkeypatch.setattr(images, "_PIECE_BYTES", piece)
    image = kind(noise("a", *shape), AFFINE, kind.header_class(endianness=order))
    image.set_data_dtype(dtype)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"moves the data's offset"))
    image.to_filename(path := tmp_path / f"sub-01_bold{extension}")
    voxels = np.arange(0, np.prod(shape[:3]), 2)
    np.testing.assert_allclose(read(path, voxels), columns(nib.load(path).get_fdata())[:, voxels], rtol=1e-6)


def test_one_pass_that_holds_little_of_the_image(tree, monkeypatch):
    path = tree.bold("sub-01_task-x", np.zeros((64, 64, 64, 40), np.float32))
    opened, open_gzip = [], images._open
    monkeypatch.setattr(images, "_open", lambda path: opened.append(path) or open_gzip(path))
    tracemalloc.start()
    read(path, np.arange(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert opened == [path]
    assert peak < 64**3 * 40 * 4 / 3


def test_a_gzip_file_of_several_members(tree):
    path = tree.run()
    expected, content = read(path), gzip.decompress(path.read_bytes())
    path.write_bytes(gzip.compress(content[:1000]) + gzip.compress(content[1000:]))
    np.testing.assert_array_equal(read(path), expected)


def test_all_broken_images_are_named_before_any_is_read(tree):
    paths = [tree.run(f"sub-0{number}_task-x") for number in range(1, 5)]
    paths.append(tree.bold("sub-04_task-x_run-2", ending="desc-preproc_bold.nii"))
    paths[0].write_bytes(b"")
    paths[1].write_bytes(b"not an image")
    paths[2].write_bytes(gzip.compress(gzip.decompress(paths[2].read_bytes())[:-8]))
    for path in paths[3:]:
        path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(DataError, match="5 problems") as error:
        tree.open()
    assert all(str(path) in str(error.value) for path in paths)


def test_a_changed_byte_is_caught_by_the_checksum(tree):
    path = tree.bold("sub-01_task-x", noise("a", 20, 20, 20, 40))
    content = bytearray(gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=0))
    content[-1000] ^= 1
    path.write_bytes(content)
    with pytest.raises(DataError, match="damaged"):
        tree.load()


def test_annexed_files_are_read_under_their_names_or_reported(tree):
    path = tree.run()
    expected = tree.load().participant.samples
    content = path.rename(tree.path(".git/annex/objects/MD5E-s1--0"))
    path.symlink_to(content)
    np.testing.assert_array_equal(tree.load().participant.samples, expected)
    content.unlink()
    with pytest.raises(MissingInputError, match=f"{path.name}.*datalad get"):
        tree.open()


@pytest.mark.parametrize(
    ("values", "message"),
    [(noise("a", *SHAPE), "single volume"), (noise("a", *SHAPE, 40, 2), "one axis beyond"),
     (noise("a", *SHAPE, 40).astype(np.complex64), "real numbers")],
)  # fmt: skip
def test_images_that_are_no_series(tree, values, message):
    tree.bold("sub-01_task-x", values)
    with pytest.raises(DataError, match=message):
        tree.open()


def test_smoothing_equals_nilearn(tree):
    from nilearn.image import smooth_img

    path = tree.bold("sub-01_task-x", noise("a", 30, 14, 9, 3), affine=np.diag([2.0, 3.0, 4.0, 1.0]))
    voxels = np.array([1, 2, 33, 455])
    expected = columns(smooth_img(path, 6).get_fdata())[:, voxels]
    np.testing.assert_allclose(read(path, voxels, fwhm=6), expected, rtol=1e-6)


@given(st.sampled_from([1.5, 3.0, 4.0]), st.sampled_from([-2.0, 2.0, 2.5]), st.floats(-30, 30))
def test_resampling_keeps_a_ramp_in_place(spacing, size, shift):
    source = VolumeGrid((12, 12, 12), nib.affines.from_matvec(np.diag([size, 2, 2]), [shift, 1, -3]))
    target = lattice(source, spacing, "T1w")

    def ramp(grid, voxels):
        return nib.affines.apply_affine(grid.affine, grid.indices(voxels)) @ [1, 2, 3]

    middle = np.array([np.ravel_multi_index(tuple(np.array(target.shape) // 2), target.shape, order="F")])
    values = Sampler(source, target, middle)(ramp(source, np.arange(source.size))[None])
    np.testing.assert_allclose(values[0], ramp(target, middle), atol=0.01)


def test_large_voxels_average_the_small_ones():
    source = VolumeGrid((20, 20, 20), AFFINE)
    target = lattice(source, 4, "T1w")
    values = Sampler(source, target, np.arange(target.size))(columns(noise("a", 20, 20, 20, 4)))
    assert values.std() < 10 / 2.5


def test_resampling_gives_one_grid_in_an_mni_space(tree, caplog):
    tree.run("sub-01_task-x", noise("a", 8, 8, 8, 40), space="MNI152NLin6Asym")
    tree.bold("sub-02_task-x_space-MNI152NLin6Asym", noise("b", 5, 5, 5, 40), affine=np.diag([3.0, 3, 3, 1]))
    assert len({tree.load(name).participant.space for name in ("01", "02")}) == 2
    assert "different grids" in caplog.text
    first, second = (tree.load(name, resample=4).participant for name in ("01", "02"))
    assert first.space == second.space
    assert len(np.intersect1d(first.voxels, second.voxels)) == 4**3


def test_a_run_on_a_shifted_grid_is_brought_onto_the_first(tree):
    values = noise("a", 6, 3, 2, 40)
    tree.bold("sub-01_task-x_run-1_space-T1w", -values[1:5])  # An equal run would be left out as a copy.
    tree.bold(
        "sub-01_task-x_run-2_space-T1w", values, affine=nib.affines.from_matvec(2 * np.eye(3), [-2, 0, 0])
    )
    samples = tree.load().participant.samples
    np.testing.assert_allclose(-samples[:40], samples[40:], atol=1e-5)

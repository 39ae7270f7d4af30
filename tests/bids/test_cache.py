"""Changed inputs and damaged files of the work folder are never trusted."""

import gzip
import hashlib
import os

import numpy as np
import pytest

from ocl_cli.bids.loading import cache, digests
from ocl_cli.errors import DataError
from ocl_cli.imaging.images import ImageSeries
from ocl_cli.participant import StoredMatrix
from tests.bids.builder import SHAPE, noise


@pytest.fixture
def large(tree, monkeypatch):
    """An image that counts as large: two pieces of it are sampled, and its digest is remembered at once."""
    for name, value in {"_PROBE_BYTES": 400, "_PROBES": 2, "_CLOCK_TICK_NS": 0}.items():
        monkeypatch.setattr(digests, name, value)
    tree.events("sub-01_task-x")
    return tree.bold("sub-01_task-x", ending="desc-preproc_bold.nii")


def flip(path, position):
    """Change one bit, and leave the size and the modification time as they were."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_the_cache_serves_until_an_input_or_the_region_changes(tree, tmp_path, monkeypatch):
    tree.run()
    reads, read = [], ImageSeries.read
    monkeypatch.setattr(ImageSeries, "read", lambda *given: reads.append(1) or read(*given))

    def load(**settings):
        return tree.load(work_dir=tmp_path / "work", **settings).participant.samples

    first = load()
    np.testing.assert_array_equal(load(onset_shift=3), first)
    assert len(reads) == 1
    assert not np.allclose(load(smooth=4), first)
    tree.run(values=noise("new", *SHAPE, 40))
    assert not np.allclose(load(), first)
    assert len(reads) == 3


def test_an_edit_between_the_sampled_pieces_is_noticed(tree, large, tmp_path):
    study = tree.open(work_dir=tmp_path / "work")
    known_by, stored, samples = digests.content_digest(large), study.fingerprint("01"), study.load("01")
    assert study.fingerprint("01") == stored
    flip(large, 2002)
    assert digests.content_digest(large) == known_by
    assert study.fingerprint("01") != stored
    assert not np.array_equal(study.load("01").participant.samples, samples.participant.samples)


def test_an_unchanged_file_is_hashed_once_for_a_work_folder(tree, large, tmp_path, monkeypatch):
    stored = tree.open(work_dir=tmp_path / "work").fingerprint("01")
    digests._remembered.cache_clear()
    monkeypatch.delattr(hashlib, "file_digest")
    assert tree.open(work_dir=tmp_path / "work").fingerprint("01") == stored


def test_a_gzip_file_that_was_damaged_in_place_is_read_again(tree, large, tmp_path):
    (packed := large.with_suffix(".nii.gz")).write_bytes(gzip.compress(large.read_bytes()))
    tree.load(work_dir=tmp_path / "work")
    flip(packed, 1500)
    with pytest.raises(DataError, match="damaged"):
        tree.load(work_dir=tmp_path / "work")


@pytest.mark.parametrize(
    "damage",
    [lambda path: flip(path, -3), lambda path: flip(path, 12), lambda path: path.write_bytes(b""),
     lambda path: path.write_bytes(path.read_bytes()[:-9]),
     lambda path: path.write_bytes(bytes(path.stat().st_size))],
)  # fmt: skip
def test_every_damaged_file_of_the_work_folder_is_made_again(tree, large, tmp_path, monkeypatch, damage):
    monkeypatch.setattr(cache, "STORE_FROM_BYTES", 100)
    study = tree.open(work_dir=tmp_path / "work")
    expected, stored = tree.load().participant.samples, study.fingerprint("01")
    assert isinstance(study.load("01").participant.samples, StoredMatrix)
    files = {path: path.read_bytes() for path in (tmp_path / "work").rglob("*") if path.is_file()}
    assert len(files) == 3
    for path in files:
        damage(path)
    digests._remembered.cache_clear()
    np.testing.assert_array_equal(np.asarray(study.load("01").participant.samples), expected)
    assert study.fingerprint("01") == stored
    assert {path: path.read_bytes() for path in files} == files

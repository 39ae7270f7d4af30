"""Changed inputs and damaged files of the work folder are never trusted."""

import gzip
import hashlib
import os
import pickle

import numpy as np
import pytest

from ocl_cli.bids.loading import cache, digests, regions
from ocl_cli.bids.loading.memo import Memo
from ocl_cli.errors import DataError
from ocl_cli.imaging.images import ImageSeries
from ocl_cli.participant import StoredMatrix
from tests.bids.builder import SHAPE, noise


@pytest.fixture
def settled(monkeypatch):
    """Files count as old enough for their stamps to be trusted."""
    monkeypatch.setattr("ocl_cli.imaging.files._CLOCK_TICK_NS", 0)


@pytest.fixture
def large(tree, settled, monkeypatch):
    """An image that counts as large: two pieces of it are sampled, and its digest is remembered at once."""
    for name, value in {"_PROBE_BYTES": 400, "_PROBES": 2}.items():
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


@pytest.fixture
def atlas(tree):
    """Two regions, in a study of two participants."""
    for name in ("01", "02"):
        tree.run(f"sub-{name}_task-x", space="MNI")
    tree.table("atlas.tsv", ("index", "name"), [(1, "front"), (2, "back")])
    return tree.image("atlas.nii", np.int16(np.arange(24).reshape(SHAPE) // 12 + 1))


def test_an_atlas_is_read_once_for_a_grid_and_an_inventory_taken_once(tree, atlas, settled, monkeypatch):
    reads, read = [], regions.read_mask
    monkeypatch.setattr(regions, "read_mask", lambda paths: reads.append(1) or read(paths))
    study = tree.open(regions=atlas)
    first, second = map(study.inventory, study.names)
    assert first is study.inventory("01") and first.region.voxels is second.region.voxels
    study.load("01").labels[:] = "changed"
    assert "changed" not in study.load("01").labels
    assert list(study.with_settings(onset_shift=2).load("02").regions) == ["front", "back"]
    assert len(reads) == 1
    assert list(study.with_settings(mask_label="back").load("02").regions) == ["back"]


@pytest.mark.parametrize("is_settled", [True, False])
def test_an_open_study_notices_every_kind_of_changed_file(tree, atlas, request, is_settled):
    if is_settled:
        request.getfixturevalue("settled")
    study = tree.open(regions=atlas)
    seen = {study.fingerprint("02")}
    for change in (
        lambda: tree.events("sub-02_task-x", [(4, 10, "face"), (30, 10, "house")]),
        lambda: tree.json("bold.json", {"RepetitionTime": 2, "StartTime": 1}),
        lambda: tree.table("atlas.tsv", ("index", "name"), [(1, "anterior"), (2, "back")]),
        lambda: tree.image("atlas.nii", np.int32(np.arange(24).reshape(SHAPE) // 13 + 1)),
    ):
        change()
        assert study.fingerprint("02") == tree.open(regions=atlas).fingerprint("02") not in seen
        seen.add(study.fingerprint("02"))


def test_a_memo_keeps_what_fits_and_counts_a_shared_array_once():
    memo, common, computed = Memo(30_000), np.zeros(1000), []

    def ask(memo, keys):
        for key in keys:
            memo.get(key, lambda key=key: computed.append(key) or (common, np.zeros(1000)))

    ask(memo, "abcddabc")
    ask(pickle.loads(pickle.dumps(memo)), "a")
    assert "".join(computed) == "abcdca"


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

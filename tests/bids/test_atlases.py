"""Label tables, and the formats in which atlases come."""

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_cli.bids.metadata.label_tables import read_label_table
from ocl_cli.errors import DataError, MissingInputError
from ocl_cli.imaging.atlases import by_number_too
from tests.bids.builder import AFFINE, PIPELINE, noise
from tests.bids.test_regions import cifti_run, dense_labels, gifti, volume

VALUES = volume([1, 1, 2, 3, 0, 3], np.int16)
TABLE = "index\tname\n1\tA\n2\tB\n3\tC\n"
NAMED = {"A": [0, 1], "B": [2], "C": [3, 5]}
NUMBERED = {"1": [0, 1], "2": [2], "3": [3, 5]}
LOOKUP = (
    "#No. Label Name:   R G B A\n\n0  Unknown  0 0 0 0\n  1  A  7 8 9 0\n2\tB\t1 2 3 0 2\n3  C  4 5 6 0\n"
)


def region(tree, **settings):
    return tree.open(**settings).inventory("01").region


def regions(tree, atlas, **settings):
    found = region(tree, regions=atlas, **settings)
    return {name: found.voxels[part.columns].tolist() for name, part in found.parts.items()}


def atlas_with(tree, table, name="dseg.nii.gz", table_name="dseg.tsv"):
    tree.run(space="MNI")
    tree.path(table_name).write_text(table)
    return tree.image(name, VALUES)


@pytest.mark.parametrize(
    ("name", "table_name", "table"),
    [
        ("tpl-MNI_res-02_atlas-X_desc-th0_dseg.nii.gz", "tpl-MNI_atlas-X_dseg.tsv", TABLE),
        ("tpl-MNI/tpl-MNI_atlas-X_dseg.nii.gz", "atlas-X_dseg.tsv", TABLE.replace("name", "label")),
        ("prep/sub-01/anat/sub-01_desc-aseg_dseg.nii.gz", "prep/desc-aseg_dseg.tsv", TABLE),
        ("atlas_dseg.nii", "dseg.tsv", "label\tname\n0\tBackground\n1\tA\n2\tB\n3\tC\n4\tAbsent\n"),
        ("atlas.nii.gz", "atlas.csv", "Name;ID\nC;3\nB;2\nA;1\nA;1\n"),
        ("atlas.nii.gz", "atlas.ctab", LOOKUP),
        ("atlas.nii.gz", "atlas.nii.txt", "1 A\n2 B\n3 C\n"),
        ("aparc+aseg.nii.gz", "FreeSurferColorLUT.txt", LOOKUP),
        ("aparc+aseg.nii.gz", "home/FreeSurferColorLUT.txt", LOOKUP),
    ],
)
def test_a_table_is_found_and_read_as_pipelines_write_it(tree, caplog, monkeypatch, name, table_name, table):
    monkeypatch.setenv("FREESURFER_HOME", str(tree.root / "home"))
    atlas = atlas_with(tree, table, name, table_name)
    assert regions(tree, atlas) == NAMED
    assert region(tree, mask=atlas, mask_label="C").voxels.tolist() == [3, 5]
    assert "label table" not in caplog.text


@pytest.mark.parametrize(
    "other", ["tpl-MNI_dseg.tsv", "tpl-MNI_atlas-Y_dseg.tsv", "atlas-X_probseg.tsv", "../atlas-X_dseg.tsv"]
)
def test_the_table_of_something_else_names_nothing(tree, other):
    assert regions(tree, atlas_with(tree, TABLE, "tpl-MNI_atlas-X_dseg.nii.gz", other)) == NUMBERED


def test_the_closest_table_wins_and_a_tie_is_refused(tree):
    atlas = atlas_with(tree, TABLE, "tpl-MNI_res-2_atlas-X_dseg.nii.gz", "tpl-MNI_atlas-X_dseg.tsv")
    tree.path("atlas-X_dseg.tsv").write_text(TABLE.lower())
    assert regions(tree, atlas) == NAMED
    tree.path("res-2_atlas-X_dseg.tsv").write_text(TABLE)
    with pytest.raises(DataError, match="Several label tables"):
        regions(tree, atlas)


@given(st.dictionaries(st.integers(0, 15000), st.text("Lx3_*+.-", min_size=1), max_size=8))
def test_a_lookup_table_gives_back_its_names(tmp_path, names):
    lines = [f"{number:4}  {name:30} 25 5 125 0" for number, name in names.items()]
    (path := tmp_path / "atlas.ctab").write_text("\n".join(["# 1 comment", *lines]))
    assert read_label_table(path) == names


def test_a_repeated_name_is_all_its_values(tree):
    atlas = atlas_with(tree, TABLE.replace("C", "A"))
    assert region(tree, mask=atlas, mask_label="A").voxels.tolist() == [0, 1, 3, 5]
    assert regions(tree, atlas) == {"A": [0, 1, 3, 5], "B": [2]}
    assert regions(tree, atlas, mask_label=3) == {"A": [3, 5]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("index\tname\n0\tA\n1\tB\n2\tC\n", "counts from 0"),
        ("index\tname\n1\tBackground\n2\tA\n3\tB\n4\tC\n", "off by one"),
        (TABLE + "2\tD\n", "index 2 twice"),
        (TABLE + "3.5\tD\n", "whole number"),
        ("name\tcolor\nA\t#fff\n", "columns index and name"),
    ],
)
def test_a_table_that_would_give_wrong_names_is_refused(tree, table, message):
    atlas = atlas_with(tree, table)
    for settings in ({"regions": atlas}, {"mask": atlas, "mask_label": "A"}):
        with pytest.raises(DataError, match=rf"dseg\.tsv.*{message}"):
            tree.open(**settings)
    assert region(tree, mask=atlas, mask_label=2).voxels.tolist() == [2]


def test_what_has_no_name_or_no_voxel_is_named(tree, caplog):
    atlas = atlas_with(tree, "index\tname\n0\tInsula\n1\tA\n2\tn/a\n3\tC\n")
    assert list(regions(tree, atlas, mask_label=["A", 2, "D"])) == ["A", "2"]
    for message in ("no name for the values 2,", "gives 0 the name Insula", "--mask-label D picks no"):
        assert message in caplog.text


def test_a_model_that_knows_regions_by_number_finds_them(tree):
    parts = by_number_too(region(tree, regions=atlas_with(tree, TABLE)).parts)
    assert (parts["3"].label, parts["3"].columns.tolist()) == ("3", parts["C"].columns.tolist())


def surface_run(tree):
    for side in "LR":
        name = f"sub-01_task-x_hemi-{side}_space-fsaverage_bold.func.gii"
        gifti(tree.path(name, PIPELINE), noise(side, 40, 6))


def annotation(path, labels, names=("unknown", "cuneus", "insula")):
    colours = np.array([[25, 5, 25, 0], [25, 100, 40, 0], [5, 10, 16, 0]])
    nib.freesurfer.write_annot(path, np.array(labels), colours, names)
    return path


def test_annotations_of_one_hemisphere_or_both(tree):
    surface_run(tree)
    annotation(tree.path("lh.aparc.annot"), [0, 1, 1, 2, -1, 2])
    right = annotation(tree.path("rh.aparc.annot"), [2, 0, 1, -1, 0, 0], ("V1", "cuneus", "V2"))
    both = tree.root / "{hemi}.aparc.annot"
    assert regions(tree, both) == {"cuneus": [1, 2, 8], "insula": [3, 5], "V2": [6], "V1": [7, 10, 11]}
    assert region(tree, mask=right, mask_label="cuneus").voxels.tolist() == [8]
    right.write_bytes(right.read_bytes()[:-30])
    with pytest.raises(DataError, match="truncated"):
        tree.open(mask=right)


def test_an_annotation_whose_table_skips_rows(tree):
    surface_run(tree)
    path = annotation(tree.path("lh.aparc.annot"), [0, 1, 1, 2, -1, 2])
    content = bytearray(path.read_bytes())
    content[63] = 9  # The table's length
    content[content.index(b"insula") - 5] = 8  # Its row
    path.write_bytes(content)
    assert regions(tree, path, mask_label=8) == {"insula": [3, 5]}


def test_surface_values_take_names_from_a_table_and_keep_their_side(tree):
    surface_run(tree)
    values = np.array([1, 1, 2, 3, 0, 3], np.int32)
    tree.path("atlas-X_dseg.tsv").write_text(TABLE)
    path = gifti(tree.path("hemi-L_atlas-X_dseg.label.gii"), [values])
    assert regions(tree, path) == NAMED
    nib.MGHImage(values[:, None, None], np.eye(4)).to_filename(overlay := tree.path("rh.roi.mgz"))
    assert region(tree, mask=overlay, mask_label=3).voxels.tolist() == [9, 11]
    image = nib.load(path)
    image.meta["AnatomicalStructurePrimary"] = "CortexRight"
    image.to_filename(path)
    with pytest.raises(DataError, match="hemisphere L, but is CortexRight"):
        tree.open(mask=path)


def test_cifti_without_voxel_sizes_as_hcp_writes_it(tree):
    values, path = cifti_run(tree), dense_labels(tree)
    for one in (path, next(tree.root.rglob("*.dtseries.nii"))):
        one.write_bytes(one.read_bytes()[:104] + bytes(64) + one.read_bytes()[168:])
    samples = tree.load(mask=path, mask_label="V1").participant.samples
    assert samples.shape == (40, 3) and np.corrcoef(samples[:, 0], values[:, 1])[0, 1] > 0.9
    path.write_bytes(path.read_bytes().replace(b'Version="2.0"', b'Version="1.0"'))
    with pytest.raises(DataError, match=r"CIFTI-1.*wb_command -file-convert -cifti-version-convert"):
        tree.open(regions=path)


@pytest.mark.parametrize(
    ("kind", "name"),
    [(nib.MGHImage, "a.mgz"), (nib.Nifti1Pair, "a.hdr"), (nib.Nifti2Image, "a.nii.gz"),
     (nib.Spm2AnalyzeImage, "a.img"), (nib.Spm2AnalyzeImage, "a.hdr")],
)  # fmt: skip
def test_other_formats_of_volumes(tree, kind, name):
    tree.run(space="MNI")
    kind(VALUES, AFFINE).to_filename(path := tree.path(name))
    assert regions(tree, path) == NUMBERED


@pytest.mark.parametrize(("given", "lost"), [("a.img", "a.hdr"), ("a.hdr", "a.img")])
def test_half_of_a_pair_names_the_other(tree, given, lost):
    tree.run()
    nib.Nifti1Pair(VALUES, AFFINE).to_filename(tree.path("a.img"))
    tree.path(lost).unlink()
    with pytest.raises(MissingInputError, match=lost):
        tree.open(mask=tree.path(given))


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("a.nrrd", "c3d"),
        ("a.mif.gz", "mrconvert"),
        ("lh.V1.label", "mris_label2annot"),
        ("a.voi", "as NIfTI"),
    ],
)
def test_a_format_that_is_not_read_is_not_called_damaged(tree, name, remedy):
    tree.run()
    tree.path(name).write_text("content")
    with pytest.raises(DataError, match=f"does not read.*{remedy}"):
        tree.open(mask=tree.path(name))


def test_a_series_is_no_mask(tree):
    cifti_run(tree)
    with pytest.raises(DataError, match=r"40 maps.*wb_command -cifti-merge"):
        tree.open(mask=next(tree.root.rglob("*.dtseries.nii")))

"""Images keep what their input's header said, and other people's tools accept them."""

import json

import nibabel as nib
import numpy as np
import pytest
from bids import BIDSLayout

from tests.bids.builder import AFFINE, PIPELINE, Tree
from tests.cli import QUICK, change_labels, copy_study, succeed, table, tables
from tests.workflows.test_standards import validator_errors
from tests.workflows.test_transfer import NAMES, TASKS, responses, volumes

SCANNER = AFFINE + np.eye(4, k=3)
CLASSES = ["+/+", "-/-", "a <b>"]
ENDINGS = {
    "volume": "_space-MNI152NLin6Asym_res-2_desc-preproc_{}.nii.gz",
    "cohort": "_space-MNIPediatricAsym_cohort-1_res-2_desc-preproc_{}.nii.gz",
    "anatomical": "_space-T1w_desc-preproc_{}.nii.gz",
    "cifti": "_space-fsLR_den-91k_{}.dtseries.nii",
    "gifti": "_space-fsaverage5_{}.func.gii",
}


def write(tree, kind, stem, values, suffix="bold", codes=(4, 1)):
    ending, values = ENDINGS[kind].format(suffix), values.astype(np.float32)
    if kind == "cifti":
        axes = (
            nib.cifti2.SeriesAxis(0, 2, len(values)),
            nib.cifti2.BrainModelAxis.from_mask(np.ones(24), "CortexLeft"),
        )
        images = {"": nib.Cifti2Image(values, axes)}
    elif kind == "gifti":
        images = {
            f"_hemi-{side}": nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(row.copy()) for row in half])
            for side, half in zip("LR", np.split(values, 2, axis=1), strict=True)
        }
    else:
        images = {"": (image := nib.Nifti1Image(volumes(values), None))}
        image.set_sform(AFFINE, codes[0])
        image.set_qform(SCANNER, codes[1])
    for side, image in images.items():
        image.to_filename(tree.path(stem + side + ending, PIPELINE))


def transferred(folder, kind, out, *words, **header):
    tree = Tree(folder)
    for name, tasks in zip(NAMES[:2], responses(), strict=False):
        for task, values in zip(("film", "test"), tasks, strict=True):
            write(tree, kind, f"sub-{name}_task-{task}", 100 + values, **header)
    succeed("transfer", tree.root, out, "participant", *TASKS, *words)
    return [nib.load(path) for path in sorted(out.glob("sub-01/func/*_bold.*")) if path.suffix != ".json"]


def test_the_validator_accepts_what_transfer_writes(tmp_path):
    for kind in ENDINGS:
        assert transferred(tmp_path / kind, kind, tmp_path / "out", "--name", kind, "--reference", "02")
    assert validator_errors(tmp_path / "out", tmp_path) == []
    assert "volume" not in (tmp_path / "out/.bidsignore").read_text()


@pytest.mark.parametrize("codes", [(4, 1), (1, 1), (3, 0), (0, 1)])
def test_series_keep_the_codes_and_both_affines(tmp_path, codes):
    for image in transferred(tmp_path / "data", "volume", tmp_path / "out", codes=codes):
        assert (image.header["sform_code"], image.header["qform_code"]) == codes
        assert np.allclose(image.affine, AFFINE if codes[0] else SCANNER)
        assert not codes[1] or np.allclose(image.get_qform(), SCANNER)


def test_resampled_series_keep_the_codes_on_their_own_grid(tmp_path):
    for image in transferred(tmp_path / "data", "anatomical", tmp_path / "out", "--resample", 1.5):
        assert (image.header["sform_code"], image.header["qform_code"]) == (4, 1)
        assert np.allclose(image.get_qform(), image.affine) and image.header.get_zooms() == (1.5, 1.5, 1.5, 2)


def test_gifti_series_have_their_intent_and_time_step(tmp_path):
    images = transferred(tmp_path / "data", "gifti", tmp_path / "out")
    arrays = {(array.intent, float(array.meta["TimeStep"])) for image in images for array in image.darrays}
    assert arrays == {(nib.nifti1.intent_codes.code["time series"], 2000)}


@pytest.mark.parametrize("kind", ["volume", "cifti", "gifti"])
def test_maps_are_named_and_described(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("ocl_cli.outputs.evaluation.render_report", lambda *_: "")
    tree, out, generator = Tree(tmp_path / "data"), tmp_path / "out", np.random.default_rng(0)
    patterns = np.tile(generator.standard_normal((3, 24)), (3, 1))
    for stem in (f"sub-{name}_task-x_run-{run}" for name in NAMES[:3] for run in (1, 2)):
        write(tree, kind, stem, patterns + generator.standard_normal(patterns.shape), "betaseries")
        tree.path(f"{stem}_betaseries.tsv", PIPELINE).write_text("\n".join(["trial_type", *CLASSES * 3]))
    write(tree, kind, "atlas", np.ones((1, 24)), "dseg")
    atlas = (
        str(next(tree.root.rglob("atlas*"))).replace("hemi-L", "hemi-{hemi}").replace("hemi-R", "hemi-{hemi}")
    )
    command = ("evaluate", tree.root, out, "group", "--search", "off", "--controls", "none", *QUICK)
    if kind == "cifti":
        succeed(*command, "--baselines", "none", "--nprocs", 1, "--name", "mask")
    succeed(*command, "--baselines", "none", "--nprocs", 1, "--regions", atlas)

    found = BIDSLayout(out, validate=False, is_derivative=True).get(suffix="statmap")
    found = [file for file in found if not file.path.endswith(".json")]
    assert len(found) == (3 if kind == "volume" else 6)
    for file in found:
        image, metadata = nib.load(file.path), file.get_metadata()
        own = json.loads((out / file.relpath).with_name(file.filename.split(".")[0] + ".json").read_text())
        assert {key: metadata[key] for key in own} == own and metadata["Classes"] == CLASSES
        names = ["corrected p"] if "stat-p_" in file.path else CLASSES
        names = ["balanced accuracy"] if "stat-accuracy" in file.path else names
        if kind == "volume":
            assert (image.header["sform_code"], image.header["qform_code"]) == (4, 1)
        elif kind == "cifti":
            assert list(image.header.get_axis(0).name) == names
            assert image.nifti_header.get_intent()[0] == "ConnDenseScalar"
        else:
            assert [array.meta["Name"] for array in image.darrays] == names


@pytest.mark.parametrize("classes", [("+/+", "-/-", "+"), ("-1", "+ve", "+/-")])
def test_signs_in_class_names_survive(estimates_study, tmp_path, classes):
    study = copy_study(estimates_study, tmp_path / "study")
    for name in NAMES:
        change_labels(
            study, name, lambda labels: np.array(classes)[np.unique(labels, return_inverse=True)[1]]
        )
    arguments = (study, tmp_path / "out", "participant", "--participant-label", "01", *QUICK)
    (path,) = succeed("suggest", *arguments, "--count", 3)["tables"]
    table(path).assign(trial_type=classes).to_csv(path, sep="\t", index=False)
    assert succeed("classify", *arguments, "--calibration-labels", path)["scores"][0]["n_samples"] == 15
    rows = tables(tmp_path / "out", "01", "predictions").astype(str)
    assert set(rows.trial_type) == set(classes) >= set(rows.predicted)
    assert {f"probability_{name}" for name in classes} <= set(rows)

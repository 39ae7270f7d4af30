"""`ocl import`: the same estimates in every form, and sources that cannot be right."""

import shlex
import subprocess
import sys
import tracemalloc

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from ocl_cli.bids import open_study
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.workflows.import_estimates import import_estimates
from tests.cli import QUICK, contents, refuse, run, succeed, tables

SHAPE, AFFINE = (4, 3, 2), np.diag([3.0, 3, 3, 1])
CLASSES = ["face", "house", "cat"]
LABELS, RUNS = ["house", "face", "cat", "cat", "house", "face"], [1, 1, 1, 2, 2, 2]
VALUES = {name: np.random.default_rng(int(name)).normal(size=(6, 24)).astype("f4") for name in ("01", "02")}


def volumes(values):
    return values.T.reshape(*SHAPE, -1, order="F")


def save_v73(path, content):
    """As MATLAB's -v7.3: HDF5 behind a header, with reversed axes, text as UTF-16 and cells as references."""

    def put(group, name, value):
        if isinstance(value, dict):
            item = group.create_group(name)
            for key in value:
                put(item, key, value[key])
        elif isinstance(value, str):
            item = group.create_dataset(name, data=np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None])
            item.attrs["MATLAB_class"] = np.bytes_("char")
        elif np.asarray(value).dtype == object:
            cells = group.file.require_group("#refs#")
            references = [[put(cells, str(len(cells)), text).ref] for text in value]
            item = group.create_dataset(name, data=references, dtype=h5py.ref_dtype)
        else:
            item = group.create_dataset(name, data=np.atleast_2d(value).T)
            item.attrs["MATLAB_class"] = np.bytes_("double")
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in content.items():
            put(file, name, value)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")


def save_cifti(path, values):
    brain = nib.cifti2.BrainModelAxis.from_mask(np.ones(24, bool), "CortexLeft")
    nib.Cifti2Image(values, (nib.cifti2.ScalarAxis(LABELS), brain)).to_filename(path)


def save_gifti(path, values):
    for side, half in zip("LR", np.split(values, 2, axis=1), strict=True):
        image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(row.copy()) for row in half])
        image.to_filename(str(path).format(hemi=side))


FORMS = {
    "a.npy": np.save,
    "columns.npy": lambda path, values: np.save(path, np.asfortranarray(values.astype(">f8"))),
    "volumes.npy": lambda path, values: np.save(path, volumes(values).copy("C")),
    "a.npz": lambda path, values: np.savez(path, betas=values, runs=RUNS, notes=np.array([{}])),
    "a.mat": lambda path, values: savemat(path, {"betas": values, "runs": RUNS, "note": "text"}),
    "v73.mat": lambda path, values: save_v73(path, {"betas": values, "runs": RUNS, "note": "text"}),
    "a.nii.gz": lambda path, values: nib.Nifti1Image(volumes(values), AFFINE).to_filename(path),
    "a.hdr": lambda path, values: nib.Nifti1Pair(volumes(values), AFFINE).to_filename(path),
    "a.dscalar.nii": save_cifti,
    "{hemi}.func.gii": save_gifti,
}


def write_table(folder, form="a.npy", **columns):
    rows = []
    for name, values in VALUES.items():
        FORMS[form](folder / f"{name}-{form}", values)
        rows.append(
            pd.DataFrame(
                {"participant_id": f"sub-{name}", "file": f"{name}-{form}", "run": RUNS, "trial_type": LABELS}
                | columns
            )
        )
    pd.concat(rows).to_csv(folder / "table.tsv", sep="\t", index=False)
    return folder / "table.tsv"


def check_imported(root, labels=LABELS):
    study = open_study(root, InputSettings())
    assert study.names == ("01", "02")
    for name, values in VALUES.items():
        recording = study.load(name)
        np.testing.assert_array_equal(recording.participant.samples, values)
        assert recording.labels.tolist() == labels and (recording.participant.runs + 1).tolist() == RUNS
    return recording


def refused(code, source, *flags):
    out = source.parent / "never"
    message = refuse(code, "import", source, out, *flags)
    assert not list(source.parent.glob("*never*"))
    return message


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(tmp_path, form):
    summary = succeed("import", write_table(tmp_path, form, sound=list("abcabc")), tmp_path / "out")
    assert [(row["samples"], row["voxels"], row["runs"]) for row in summary["images"]] == [(6, 24, 2)] * 2
    recording = check_imported(tmp_path / "out")
    assert (
        recording.files[0].table["sound"].tolist() == list("abcabc") and recording.participant.space is None
    )


def test_imported_estimates_get_the_predictions_of_the_originals(estimates_study, tmp_path):
    study, rows = open_study(estimates_study, InputSettings()), []
    recordings = [study.load(name) for name in study.names]
    for one in recordings:
        for row, sample in enumerate(np.asarray(one.participant.samples)):
            np.save(tmp_path / f"{len(rows)}.npy", sample)
            rows.append(
                (one.participant.name, f"{len(rows)}.npy", one.participant.runs[row], one.labels[row])
            )
    pd.DataFrame(rows, columns=["participant_id", "file", "run", "trial_type"]).to_csv(
        tmp_path / "t.csv", index=False
    )
    succeed("import", tmp_path / "t.csv", tmp_path / "study/derivatives/imported")
    for data, out in ((estimates_study, "a"), (tmp_path / "study", "b")):
        succeed("classify", data, tmp_path / out, "participant", "--participant-label", "01", *QUICK)
    first, second = (tables(tmp_path / out, "01", "predictions") for out in "ab")
    assert first[["predicted", "confidence"]].equals(second[["predicted", "confidence"]])


def test_one_matrix_may_hold_everybody_in_a_common_space(tmp_path):
    table = write_table(tmp_path, file="all.npz", space="MNI152NLin6Asym", variable="b")
    np.savez(tmp_path / "all.npz", a=np.eye(12), b=np.concatenate(list(VALUES.values())).T)
    succeed("import", table, tmp_path / "out", "--transpose")
    assert check_imported(tmp_path / "out").participant.space


def test_the_table_reads_alike_however_it_was_saved(tmp_path):
    table = write_table(tmp_path)
    succeed("import", table, tmp_path / "out")
    before, text = contents(tmp_path / "out"), table.read_text()
    text = text.replace("participant_id", "Participant ID").replace("trial_type", "Trial Type")
    text = text.replace("\t01-", "\t.\\01-").replace("\t2\t", "\t2.0\t").replace("\t", " ; ")
    table.write_bytes(f"My estimates\n\n{text}\n".replace("\n", "\r\n").encode("utf-16"))
    succeed("import", table, tmp_path / "out")
    assert contents(tmp_path / "out") == before


def image(path, shape):
    nib.Nifti1Image(np.ones(shape, "f4"), AFFINE).to_filename(path)


@pytest.mark.parametrize(
    ("form", "spoil", "code", "cause"),
    [
        ("a.npy", lambda path: np.save(path, VALUES["02"].T), 65, "transposed: give --transpose"),
        ("a.npy", lambda path: np.save(path, VALUES["02"][1:]), 65, "holds 5 samples, but 6 rows"),
        ("a.npy", lambda path: np.save(path, {"betas": 1}), 65, "pickled"),
        ("a.npy", lambda path: path.write_bytes(path.read_bytes()[:-9]), 65, "truncated"),
        ("a.npy", lambda path: path.unlink(), 66, "does not exist"),
        ("a.npz", lambda path: np.savez(path, a=VALUES["02"], b=VALUES["02"]), 64, "a, b. Choose one"),
        ("a.mat", lambda path: savemat(path, {"a": VALUES["02"] * 1j}), 65, "real numbers"),
        ("a.mat", lambda path: path.write_text("text"), 65, "no .mat file"),
        ("a.nii.gz", lambda path: image(path, (*SHAPE, 7)), 65, "7 volumes, but 6 rows"),
    ],
)
def test_a_file_that_cannot_be_right_is_named_and_nothing_written(tmp_path, form, spoil, code, cause):
    table = write_table(tmp_path, form)
    spoil(tmp_path / f"02-{form}")
    message = refused(code, table)
    assert f"02-{form}" in message and cause in message


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"run": [1, 1, 1, 2, 2, "n/a"]}, "has no run"),
        ({"participant_id": ["01", "1"] * 3}, "both '01' and '1'"),
        ({"participant_id": ["01"] * 5 + [""]}, "line 7: participant_id or file is missing"),
        ({"participant_id": "../.."}, "cannot be a sub- label"),
        ({"file": "table.tsv"}, "no NIfTI"),
    ],
)
def test_a_table_that_cannot_be_right(tmp_path, columns, cause):
    assert cause in refused(65, write_table(tmp_path, **columns))


def test_mixed_grids(tmp_path):
    table = write_table(tmp_path, space="MNI")
    np.save(tmp_path / "02-a.npy", VALUES["02"][:, 1:])
    assert "02-a.npy has another grid" in refused(65, table)
    image(tmp_path / "a.nii", SHAPE)
    image(tmp_path / "b.nii", (4, 3, 3))
    table.write_text("participant_id,file,run\n01,a.nii,1\n01,b.nii,2\n")
    assert "b.nii has another grid" in refused(65, table)


def test_only_an_earlier_import_is_replaced(tmp_path):
    table, out = write_table(tmp_path), tmp_path / "out"
    assert "not an import" in refuse(73, "import", table, tmp_path, "--overwrite")
    assert succeed("import", table, out, "--dry-run")["dry_run"] and not out.exists()
    succeed("import", table, out, "--task", "old")
    (out / "README").write_text("mine")
    before = contents(out)
    assert "--overwrite" in refuse(73, "import", table, out) and contents(out) == before
    succeed("import", table, out, "--overwrite")
    assert (out / "README").exists() and not list(out.rglob("*task-old*"))
    check_imported(out)


def test_memory_holds_one_participant(tmp_path):
    people, each, shape = 10, 20, (30, 30, 30)
    for number in range(people * each):
        image(tmp_path / f"{number}.nii", shape)
    rows = [f"{number // each},{number}.nii,{number % 2}\n" for number in range(people * each)]
    (tmp_path / "t.csv").write_text("".join(["participant_id,file,run\n", *rows]))
    tracemalloc.start()
    import_estimates(tmp_path / "t.csv", tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * 4 * each * np.prod(shape)


def write_spm(folder, values, save=savemat, basis="hrf (with time derivative)"):
    """Two sessions with derivatives, a parametric modulator, a Volterra term and nuisance regressors."""
    folder.mkdir(parents=True)
    betas = {}
    for row, (label, session) in enumerate(zip(LABELS, RUNS, strict=True)):
        betas[f"Sn({session}) {label}*bf(1)"] = values[row]
        others = [f"{label}*bf(2)", f"{label}xrt^1*bf(1)", f"{label}*bf(1)x{label}*bf(1)", f"R{row}"]
        betas |= {f"Sn({session}) {name}": 0 * values[row] for name in others}
    betas |= {f"Sn({session}) constant": 0 * values[0] for session in (1, 2)}
    for number, beta in enumerate(betas.values(), 1):
        nib.Nifti1Image(volumes(beta)[..., 0], AFFINE).to_filename(folder / f"beta_{number:04d}.nii")
    save(folder / "SPM.mat", {"SPM": {"xX": {"name": np.array(list(betas), object)}, "xBF": {"name": basis}}})


def follow_hint(code, folder):
    """Run the line that the error shows, and return the data set that it wrote."""
    words = shlex.split(
        refuse(code, "classify", folder, folder.parent / "out", "participant").split("Run: ocl ")[1]
    )
    finished = run(*words)
    assert finished.code == 0, finished.err
    return words[-1]


@pytest.mark.parametrize(
    ("place", "save", "code"), [("sub-{}/stats", savemat, 18), ("first/{}", save_v73, 16)]
)
def test_spm(tmp_path, place, save, code):
    root = tmp_path / "my models"
    for name, values in VALUES.items():
        write_spm(root / place.format(name), values, save)
    savemat(root / "SPM.mat", {"SPM": {"xX": {"name": np.array(["mean"], object)}}})
    assert np.array_equal(check_imported(follow_hint(code, root)).grid.affine, AFFINE)


def test_spm_models_that_cannot_be_imported(tmp_path):
    root = tmp_path / "models"
    write_spm(root / "sub-01/a", VALUES["01"])
    write_spm(root / "sub-01/b", VALUES["02"])
    assert "both models of 01" in refused(64, root)
    (root / "t.csv").write_text("participant_id,file,run\n01,sub-01/a,1\n01,sub-01/b/SPM.mat,2\n")
    assert succeed("import", root / "t.csv", tmp_path / "out")["images"][0]["runs"] == 4
    (root / "sub-01/a/beta_0001.nii").unlink()
    assert "beta_0001.nii does not exist" in refused(66, root / "sub-01/a")
    write_spm(tmp_path / "fir", VALUES["01"], basis="Finite Impulse Response")
    assert "Finite Impulse Response" in refused(65, tmp_path / "fir")


def write_glmsingle(root, language, counts=(3, 3)):
    order = np.array([CLASSES.index(label) for label in LABELS])
    for name, values in VALUES.items():
        (folder := root / f"sub-{name}").mkdir(parents=True, exist_ok=True)
        if language == "matlab":
            save_v73(folder / "TYPEB_FITHRF.mat", {"modelmd": volumes(values), "R2": np.ones(SHAPE)})
            save_v73(folder / "TYPED_FITHRF_GLMDENOISE_RR.mat", {"modelmd": -volumes(values)})
            save_v73(folder / "DESIGNINFO.mat", {"stimorder": order + 1.0, "numtrialrun": counts})
        else:
            np.save(
                folder / "TYPED_FITHRF_GLMDENOISE_RR.npy", {"betasmd": values.T[:, None, None], "pcnum": None}
            )
            np.save(
                folder / "DESIGNINFO.npy", {"stimorder": list(order), "numtrialrun": counts, "params": {}}
            )


def test_glmsingle_from_matlab(tmp_path):
    root = tmp_path / "glmsingle"
    write_glmsingle(root, "matlab")
    check_imported(follow_hint(18, root), list("213321"))
    image(tmp_path / "bold.nii", SHAPE)
    succeed(
        "import",
        root,
        tmp_path / "named",
        "--condition-names",
        *CLASSES,
        "--reference",
        tmp_path / "bold.nii",
    )
    assert np.array_equal(check_imported(tmp_path / "named").grid.affine, AFFINE)
    assert "has 3 conditions" in refused(64, root, "--condition-names", "face")
    write_glmsingle(root, "matlab", counts=(3, 4))
    assert "6 trials in stimorder and 7" in refused(65, root)


def test_glmsingle_s_tuned_types_come_with_a_warning(tmp_path, caplog):
    root, out = tmp_path / "glmsingle", tmp_path / "out"
    write_glmsingle(root, "matlab")
    assert "Warning" not in run("import", root, out).err
    assert "no estimates of type C" in refused(66, root, "--glmsingle-type", "C")
    assert "type D, which it tuned" in run("import", root, out, "--glmsingle-type", "D", "--overwrite").err
    caplog.clear()
    np.testing.assert_array_equal(
        open_study(out, InputSettings()).load("01").participant.samples, -VALUES["01"]
    )
    assert "type D, which it tuned" in caplog.text
    (root / "sub-02/TYPEB_FITHRF.mat").unlink()
    assert "type D, which it tuned" in run("import", root, tmp_path / "other").err


def test_flags_without_effect_are_named(tmp_path):
    flags = ("--transpose", "--glmsingle-type", "D")
    finished = run("import", write_table(tmp_path, "a.nii.gz"), tmp_path / "out", *flags)
    assert finished.code == 0 and "--transpose has no effect on images" in finished.err
    assert "--glmsingle-type has no effect" in finished.err


@pytest.mark.parametrize("labels", [["+/+", "+/-", "-/-"], ["=a", "@b", "'=a"], ['"a" b', "NA", "a,b;c"]])
def test_labels_read_back_as_given(tmp_path, labels):
    succeed("import", write_table(tmp_path, trial_type=labels * 2), tmp_path / "out")
    check_imported(tmp_path / "out", labels * 2)


def save_hemisphere(path, values, structure, in_array=False):
    meta = nib.gifti.GiftiMetaData({"AnatomicalStructurePrimary": structure})
    arrays = [nib.gifti.GiftiDataArray(row, meta=meta if in_array else None) for row in values]
    nib.GiftiImage(darrays=arrays, meta=None if in_array else meta).to_filename(path)


@pytest.mark.parametrize("in_array", [False, True])
def test_a_gifti_s_own_hemisphere(tmp_path, in_array):
    table = write_table(tmp_path, file="a.gii", participant_id="01", run=1)
    both = np.concatenate(list(VALUES.values()))
    for name in ("a.gii", "lh.a.gii"):
        save_hemisphere(tmp_path / name, both, "CortexRight", in_array)
    succeed("import", table, tmp_path / "out")
    (written,) = (tmp_path / "out").rglob("*_hemi-R_*.gii")
    written.rename(str(written).replace("_hemi-R", ""))
    assert open_study(tmp_path / "out", InputSettings()).load("01").grid.vertices == {"R": 24}
    table.write_text(table.read_text().replace("a.gii", "lh.a.gii"))
    assert "is CortexRight by its metadata" in refused(65, table)


def test_a_gifti_pair_may_have_freesurfer_s_names_and_a_side_in_its_condition(tmp_path):
    table = write_table(tmp_path, file="{hemi}/press_L_hand.gii", participant_id="01", run=1)
    for folder, structure in (("lh", "CortexLeft"), ("rh", "CortexRight")):
        (tmp_path / folder).mkdir()
        values = np.concatenate(list(VALUES.values()))
        save_hemisphere(tmp_path / folder / "press_L_hand.gii", values, structure, False)
    succeed("import", table, tmp_path / "out")
    assert open_study(tmp_path / "out", InputSettings()).load("01").grid.vertices == {"L": 24, "R": 24}


def test_glmsingle_s_pickles_are_refused_with_a_line_that_converts_them(tmp_path):
    root = tmp_path / "glmsingle"
    write_glmsingle(root, "python")
    for line in refused(65, root).splitlines():
        if line.startswith("python "):
            subprocess.run([sys.executable, *shlex.split(line)[1:]], check=True)
    succeed("import", root, tmp_path / "out", "--condition-names", *CLASSES)
    check_imported(tmp_path / "out")


def test_loose_files_and_tables_get_the_line_to_run(tmp_path):
    table = write_table(tmp_path)
    assert "ocl import TABLE.tsv" in refuse(16, "classify", tmp_path, tmp_path / "out", "participant")
    assert f"ocl import {table} " in refuse(16, "classify", table, tmp_path / "out", "participant")

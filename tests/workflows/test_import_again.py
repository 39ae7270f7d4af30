"""Importing into a folder that holds an import, or the remains of one, loses nothing."""

import json
import os
import shutil
from functools import partial

import nibabel as nib
import pytest

from ocl_cli.bids import open_study
from ocl_cli.bids.derivatives.ownership import checksum
from ocl_cli.errors import OclError
from ocl_cli.settings.commands import ImportSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.workflows.import_estimates import import_estimates
from tests.cli import contents, refuse, run, succeed
from tests.workflows.test_import import LABELS, check_imported, write_table

STEM = "sub-01/func/sub-01_task-imported_betaseries"
OTHERS = LABELS[::-1]


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path)


@pytest.fixture
def out(table):
    import_estimates(table, table.parent / "out")
    return table.parent / "out"


def edit(out):
    edits = {
        f"{STEM}.tsv": (out / f"{STEM}.tsv").read_bytes().replace(b"cat", b"dog"),
        "dataset_description.json": b'{"Name": "mine", "DatasetType": "derivative"}',
        "participants.tsv": b"participant_id\nsub-01\n",
    }
    for name, content in edits.items():
        (out / name).write_bytes(content)
    return edits


def test_a_repeat_keeps_edits_and_deletions(table, out):
    edit(out)
    shutil.rmtree(out / "sub-02")
    before, finished = contents(out), run("import", table, out)
    assert finished.code == 0 and "edited or deleted" in finished.err and contents(out) == before


def test_overwrite_sets_edited_data_aside_and_keeps_the_rest(table, out):
    for number in (1, 2):
        edits = edit(out)
        succeed("import", table, out, "--overwrite")
        check_imported(out)
        edits[f"code/edited-{number}/{STEM}.tsv"] = edits.pop(f"{STEM}.tsv")
        assert edits.items() <= contents(out).items()


def test_another_version_s_import_of_the_same_data_is_the_same(table, out):
    image, record = nib.load(out / f"{STEM}.nii.gz"), json.loads((out / "code/import.json").read_text())
    nib.Nifti1Image(image.get_fdata(), image.affine).to_filename(out / f"{STEM}.nii.gz")
    (out / "dataset_description.json").write_text('{"GeneratedBy": [{"Name": "ocl import", "Version": "0"}]}')
    record["Files"] = {name: checksum(out / name) for name in record["Files"]}
    (out / "code/import.json").write_text(json.dumps(record))
    before = contents(out)
    succeed("import", table, out)
    assert contents(out) == before


@pytest.mark.parametrize("way", ["out", "link", "file"])
def test_an_input_is_never_replaced(tmp_path, table, out, way):
    (tmp_path / "link").symlink_to(out)
    (tmp_path / "file.nii.gz").symlink_to(out / f"{STEM}.nii.gz")
    path = "file.nii.gz" if way == "file" else f"{way}/{STEM}.nii.gz"
    table.write_text("participant_id,file\n" + f"03,{path}\n" * 6)
    before = contents(out)
    assert "destroy the input" in refuse(73, "import", table, out, "--overwrite") and contents(out) == before


def test_inputs_may_lie_beside_the_import(out):
    (out / "sourcedata").mkdir()
    table = write_table(out / "sourcedata", trial_type=OTHERS)
    before = contents(out / "sourcedata")
    succeed("import", table, out, "--overwrite")
    check_imported(out, OTHERS)
    assert contents(out / "sourcedata") == before


def test_a_file_of_the_user_s_is_in_the_way(table, out):
    (out / f"{STEM}.tsv".replace("imported", "new")).write_text("mine")
    before = contents(out)
    assert "did not write" in refuse(73, "import", table, out, "--task", "new", "--overwrite")
    assert contents(out) == before


def visible(root):
    return {name: content for name, content in contents(root).items() if "import" not in name.split("/")[0]}


def before_each_change(monkeypatch, action):
    """Call `action` whenever a file or folder is about to be renamed or deleted."""

    def changed(original, path, *others, **options):
        action(path)
        return original(path, *others, **options)

    for name in ("rename", "replace", "unlink", "rmdir"):
        monkeypatch.setattr(os, name, partial(changed, getattr(os, name)))


@pytest.mark.parametrize("replaces", [False, True])
def test_a_kill_at_any_point_leaves_no_part_and_a_rerun_cleans_up(tmp_path, table, monkeypatch, replaces):
    out, states = tmp_path / "out", {}
    if replaces:
        import_estimates(table, out, ImportSettings(task="old"))
        (out / f"{STEM}.tsv".replace("imported", "old")).write_text("trial_type\n" + "mine\nown\n" * 3)
    before = visible(out)

    def copy_state(_):
        state = repr(sorted(visible(out).items())), (out / ".importing").exists(), any(out.glob(".tmp-*"))
        if state not in states:
            copy = tmp_path / f"killed-{len(states)}/out"
            states[state] = shutil.copytree(out, copy, ignore=shutil.ignore_patterns("*.lock"))

    with monkeypatch.context() as patch:
        before_each_change(patch, copy_state)
        import_estimates(table, out, running=RunSettings(overwrite=True))
    assert len(states) > 10
    for killed in states.values():
        if not before or visible(killed) not in (before, visible(out)):
            try:
                open_study(killed, InputSettings())
            except OclError as error:
                assert "incomplete" in str(error) or not visible(killed)
            else:
                assert visible(killed) == visible(out)
        import_estimates(table, killed, running=RunSettings(overwrite=replaces))
        assert contents(killed) == contents(out) and not list(killed.glob(".*import*"))


@pytest.mark.parametrize(("at", "labels"), [(".tmp-", LABELS), (".importing/sub-02", OTHERS)])
def test_a_terminated_import_leaves_one_whole_data_set(tmp_path, out, monkeypatch, at, labels):
    signals = [SystemExit(143)]

    def terminate(path):
        if signals and str(path).startswith(str(out / at)):
            raise signals.pop()

    table = write_table(tmp_path, trial_type=OTHERS)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        before_each_change(patch, terminate)
        import_estimates(table, out, running=RunSettings(overwrite=True))
    check_imported(out, labels)
    assert not list(out.glob(".*import*"))


def test_the_temporary_copy_of_an_earlier_version_is_removed(tmp_path, table):
    (left := tmp_path / f".tmp-{'0' * 12}-out" / "sub-01").mkdir(parents=True)
    succeed("import", table, tmp_path / "out")
    assert not left.parent.exists()

import json

import pandas as pd
import pytest

from ocl_cli.bids.derivatives import Derivatives, is_unchanged, read_table, write_table
from ocl_cli.errors import OutputError


def test_names_keep_the_entities(tmp_path):
    entities = {"sub": "01", "ses": "a", "task": "x", "run": "02", "space": "T1w", "desc": "preproc"}
    path = Derivatives(tmp_path, "B").participant_file(entities, "timeseries")
    assert (
        path == tmp_path / "sub-01/ses-a/func/sub-01_ses-a_task-x_run-02_space-T1w_desc-oclB_timeseries.tsv"
    )


def test_sources_are_named_by_the_innermost_data_set(tmp_path):
    raw = tmp_path / "raw"
    out = Derivatives(tmp_path / "out", links={"raw": raw, "prep": raw / "derivatives/prep"})
    paths = [raw / "derivatives/prep/sub-1/a.nii", raw / "events.tsv", tmp_path / "elsewhere.nii"]
    assert out.uris(paths) == ["bids:prep:sub-1/a.nii", "bids:raw:events.tsv"]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "+1+1", "-2+cmd|x", "-SUM(A1)", "+(1)", "--1*2", " =1", "+x!A1"]
    plain = ["face", "-1.5", "-1e-05", "+", "-left", "a\tb", 'say "hi"', "<script>", "n/a"]
    plain += ["+/+", "-/-", "+/-", "+/+ (wild type)", "++", "--", "-1", "+ve", "-CS+"]
    path = write_table(tmp_path / "a.tsv", pd.DataFrame({"=label": formulas + plain, "x": -1.5}), {})
    written = read_table(path)
    assert list(written["'=label"]) == [f"'{text}" for text in formulas] + plain
    assert set(written["x"]) == {"-1.5"}


def test_an_edit_is_noticed(tmp_path):
    path = write_table(tmp_path / "a.tsv", pd.DataFrame({"x": [None]}), {})
    assert is_unchanged(path) and path.read_text() == "x\nn/a\n"
    path.write_text("x\nface\n")
    assert not is_unchanged(path)


def test_other_settings_need_overwrite_or_a_name(tmp_path):
    Derivatives(tmp_path).record("align", {"onset_shift": 0.0, "task": ["a"]})
    Derivatives(tmp_path).check("align", {"onset_shift": 0.0, "task": ("a",), "added_later": 1})
    with pytest.raises(OutputError, match=r"--onset-shift was 0\.0, now -5\.0"):
        Derivatives(tmp_path).check("align", {"onset_shift": -5.0})
    Derivatives(tmp_path).check("align", {"onset_shift": -5.0}, overwrite=True)
    Derivatives(tmp_path, "other").check("align", {"onset_shift": -5.0})


def test_another_data_set_is_never_written_into(tmp_path):
    (tmp_path / "dataset_description.json").write_text('{"GeneratedBy": [{"Name": "fMRIPrep"}]}')
    with pytest.raises(OutputError, match="another data set"):
        Derivatives(tmp_path).check("align", {}, overwrite=True)


def test_what_a_user_added_is_kept(tmp_path):
    out, description = (
        Derivatives(tmp_path, links={"raw": tmp_path / "raw"}),
        tmp_path / "dataset_description.json",
    )
    out.start()
    description.write_text(json.dumps(json.loads(description.read_text()) | {"Authors": ["A lab"]}))
    (tmp_path / ".bidsignore").write_text("notes.txt")
    out.start()
    assert json.loads(description.read_text())["Authors"] == ["A lab"]
    assert {"notes.txt", "*_timeseries.*"} <= set((tmp_path / ".bidsignore").read_text().split())


def test_the_hemisphere_comes_before_the_space(tmp_path):
    path = Derivatives(tmp_path).participant_file(
        {"sub": "01", "space": "fsaverage5", "hemi": "L"}, "statmap", ".gii"
    )
    assert path.name == "sub-01_hemi-L_space-fsaverage5_desc-ocl_statmap.gii"

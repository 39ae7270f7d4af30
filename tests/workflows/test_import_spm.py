"""Which columns of an SPM design become samples, and of which run."""

import nibabel as nib
import numpy as np
import pytest
from scipy import signal, stats
from scipy.io import savemat

from tests.cli import refuse, run, tables
from tests.workflows.test_import import save_hemisphere, save_v73

SCANS = 80
"""Of two sessions of equal length."""
CONSTANTS = {
    "Sn(1) constant": 1.0 * (np.arange(SCANS) < 40),
    "Sn(2) constant": 1.0 * (np.arange(SCANS) >= 40),
}


def trials(*onsets):
    return signal.lfilter(stats.gamma.pdf(np.arange(0, 32, 2), 6), 1, np.isin(np.arange(SCANS), onsets))


def write_model(root, columns, save=savemat, with_design=True, extension="nii"):
    (folder := root / "sub-01").mkdir()
    design = np.column_stack(list(columns.values()))
    betas = np.linalg.pinv(design, 1e-12) @ np.random.default_rng(0).normal(size=(SCANS, 8))
    for number, beta in enumerate((betas + 1e-15 * np.arange(8)).astype("f4"), 1):
        path = folder / f"beta_{number:04}.{extension}"
        if extension == "gii":
            save_hemisphere(path, [beta], "CortexRight")
        else:
            nib.Nifti1Image(beta.reshape(2, 2, 2), np.eye(4)).to_filename(path)
    fields = {"name": np.array(list(columns), object)} | ({"X": design} if with_design else {})
    save(folder / "SPM.mat", {"SPM": {"xX": fields, "xY": {"RT": 2.0}}})
    return folder


def imported(root, columns, **options):
    """Each sample's run and class, and the messages."""
    finished = run("import", write_model(root, columns, **options), root / "out")
    assert finished.code == 0, finished.err
    rows = tables(root / "out", "01", "betaseries")
    return list(zip(rows.run, rows.trial_type, strict=True)), finished.err


def conditions(session, **onsets):
    return {f"Sn({session}) {name}*bf(1)": trials(*scans) for name, scans in onsets.items()}


@pytest.mark.parametrize("options", [{}, {"save": save_v73}, {"with_design": False}, {"extension": "gii"}])
def test_a_condition_without_trials_is_left_out(tmp_path, options):
    columns = conditions(1, a=[2], b=[12]) | conditions(2, a=[], b=[50]) | CONSTANTS
    samples, messages = imported(tmp_path, columns, **options)
    assert samples == [(1, "a"), (1, "b"), (2, "b")] and "a in session 2. These cannot" in messages


def test_collinear_conditions_are_left_out(tmp_path):
    columns = conditions(1, a=[2], b=[12], both=[2, 12], c=[20]) | conditions(2, a=[42], b=[50])
    columns |= {"Sn(2) R1": 1e4 * trials(42), "Sn(2) R2": trials(), "Sn(2) R3": 1e-5 * trials(60)}
    assert imported(tmp_path, columns | CONSTANTS)[0] == [(1, "c"), (2, "b")]


def test_a_model_without_an_estimable_condition_is_refused(tmp_path):
    model = write_model(tmp_path, conditions(1, a=[2], b=[2]) | CONSTANTS)
    assert "No condition" in refuse(65, "import", model, tmp_path / "out")


def test_odd_names_are_conditions(tmp_path):
    named = {"big\nface": [2], "house\r\n": [8], "10^2": [14], "10^2xrt^1": [20]}
    samples, _ = imported(tmp_path, conditions(1, **named) | conditions(2, a=[50]) | CONSTANTS)
    assert [name for _, name in samples] == ["big face", "house", "10^2", "a"]


BY_HAND = {
    "Sn(1) R1": CONSTANTS["Sn(1) constant"] - 0.5,
    "Sn(1) R2": 1.0 * (np.arange(SCANS) == 25),
    "Sn(1) constant": np.ones(SCANS),
}


@pytest.mark.parametrize("blocks", [CONSTANTS, BY_HAND])
def test_concatenated_sessions_become_runs(tmp_path, blocks):
    columns = conditions(1, a1=[2, 20], b1=[38], a2=[40, 60], b2=[50], cue=[10, 70])
    samples, messages = imported(tmp_path, columns | blocks)
    assert samples == [(1, "a1"), (1, "b1"), (2, "a2"), (2, "b2")] and "span several sessions" in messages


def test_conditions_that_span_concatenated_sessions_are_one_run(tmp_path):
    samples, messages = imported(tmp_path, conditions(1, a=[2, 60], b=[20, 66], c=[10]) | CONSTANTS)
    assert samples == [(1, "a"), (1, "b"), (1, "c")] and "imported as one run" in messages

from types import SimpleNamespace

import pandas as pd
import pytest

from ocl_cli.report.verdict import better_shift, verdict


def results(low=0.5, expected=0.25, p=0.01, **details):
    ours = {"method": "ocl", "control": "none", "balanced_accuracy": 0.6, "low": low, "high": 0.7}
    summary = pd.DataFrame([ours | {"balanced_chance": 0.25, "participants": 12}])
    return SimpleNamespace(
        scores=summary,
        summary=summary,
        comparisons=pd.DataFrame({"method": ["srm", "own"], "difference": [0.1, -0.2], "p_t_holm": [p, p]}),
        controls=pd.DataFrame({"control": ["permuted"], "expected": [expected], "flagged": [False]}),
        predictions={
            str(name): SimpleNamespace(details={"ambiguous": False} | details) for name in range(12)
        },
        onsets=pd.DataFrame(),
    )


def test_wins_and_losses_are_both_stated():
    assert verdict(results())[1:] == [
        "It is better than srm (+0.10).",
        "It is worse than own (-0.20).",
        "No method lies above chance in the permuted control.",
    ]


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"low": 0.2}, "not shown to be above"),
        ({"p": 0.2}, "cannot tell"),
        ({"expected": 0.5}, "weak control"),
    ],
)
def test_weak_evidence_is_called_weak(changes, phrase):
    assert phrase in " ".join(verdict(results(**changes)))


@pytest.mark.parametrize("lacking", [True, False])
def test_calibration_is_advised_only_where_it_is_lacking(lacking):
    caveat = verdict(results(ambiguous=True, lacks_calibration=lacking))[-1]
    assert "each other's names" in caveat and ("calibration" in caveat) == lacking


@pytest.mark.parametrize(("shifted", "advice"), [([0.6, 0.6, 0.6], -5), ([0.9, 0.5, 0.45], None)])
def test_another_onset_shift_is_named_only_if_participants_agree(shifted, advice):
    onsets = pd.DataFrame({"participant_id": list("abcabc"), "onset_shift": [0] * 3 + [-5] * 3})
    onsets = onsets.assign(given=onsets.onset_shift == 0, balanced_accuracy=[0.5] * 3 + shifted)
    assert better_shift(SimpleNamespace(onsets=onsets)) == advice

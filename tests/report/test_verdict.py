from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ocl_cli.evaluation.results import Results
from ocl_cli.report.verdict import better_shift, verdict


def results(
    group=0.001, design=np.nan, smallest=0.001, p_t=0.01, p_flips=0.01, control=(), low=0.5, **details
):
    ours = {"region": "all", "method": "ocl", "balanced_accuracy": 0.6, "low": low, "high": 0.7}
    ours |= {
        "chance": 0.25,
        "balanced_chance": 0.25,
        "participants": 12,
        "p_group": group,
        "p_design": design,
    }
    ours |= {"p": np.nanmax([group, design]), "evidence": details.pop("evidence", "geometry")}
    tests = pd.DataFrame({"test": ["group", "design"], "p": [group, design], "smallest_p": [smallest, 0.04]})
    permuted = {"method": "ocl", "control": "permuted", "expected": 0.25, "collapsed": 0, "flagged": False}
    compared = {
        "method": ["srm", "own"],
        "difference": [0.1, -0.2],
        "p_t_holm": p_t,
        "p_permutation_holm": p_flips,
    }
    tables = {
        "tests": tests.dropna().assign(method="ocl", draws=24),
        "design": pd.DataFrame({"cue": ["motion"], "confounded": [details.pop("confounded", False)]}),
        "comparisons": pd.DataFrame(compared),
        "controls": pd.DataFrame([permuted | dict(control)]),
        "onsets": pd.DataFrame(),
    }
    predictions = {str(name): SimpleNamespace(details={"ambiguous": False} | details) for name in range(12)}
    return Results("mask", pd.DataFrame([ours]), tables, predictions)


def test_the_evidence_wins_and_losses_are_all_stated():
    headline, basis, *rest = verdict(results())
    assert headline.endswith("which is above the chance level of 0.25 (p = 0.001).")
    assert "share the distances between classes, and not that they share the patterns" in basis
    assert rest == [
        "It is better than srm (+0.10).",
        "It is worse than own (-0.20).",
        "No method lies above chance in the permuted control.",
    ]


@pytest.mark.parametrize(
    ("changes", "p", "above"),
    [
        ({"design": 0.04}, 0.04, True),
        ({"design": 0.08}, 0.08, False),
        ({"group": 0.05, "design": 0.04}, 0.05, False),
        ({"control": {"flagged": True}}, 0.001, False),
        ({"control": {"flagged": True, "method": "srm"}}, 0.001, True),
    ],
)
def test_the_verdict_follows_the_larger_p_and_the_alarms_about_ocl(changes, p, above):
    found = results(**changes)
    text = " ".join(verdict(found))
    assert (found.p, found.above_chance) == (p, above)
    assert (
        ("which is above" in text)
        == ("better than" in text)
        == ("not shown to be above" not in text)
        == above
    )


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"group": 0.125, "smallest": 0.125}, "too small to reach p < 0.05"),
        ({"low": 0.0}, "still includes chance"),
        ({"p_t": 0.2}, "not differ significantly, after correction, from srm"),
        ({"p_flips": 0.2}, "not differ significantly, after correction, from srm"),
        ({"control": {"expected": 0.5}}, "weak control"),
        ({"control": {"collapsed": 9}}, "collapsed to a single class for 9 of 12"),
        ({"evidence": "geometry, labels"}, "not show that people share their patterns"),
        ({"confounded": True}, "head motion, and no design test"),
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
    assert better_shift(onsets) == advice

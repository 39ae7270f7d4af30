"""The tutorial's shell blocks run as they are written, and what its text says of them is true."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli import table

TUTORIAL = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"
THIS_CHECKOUT = 'python() { "$PYTHON" "$@"; }; ocl() { python -m ocl_cli "$@"; }\n'


@pytest.mark.skipif(not shutil.which("sh"), reason="Needs a POSIX shell.")
def test_the_tutorial(tmp_path):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", TUTORIAL.read_text(encoding="utf-8"))
    surroundings = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(TUTORIAL.parents[1])}
    command = ["sh", "-ec", THIS_CHECKOUT + "".join(blocks)]
    finished = subprocess.run(command, cwd=tmp_path, env=surroundings, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert "ALARM" not in finished.stderr and (tmp_path / "out/report-calibrated.html").is_file()

    sentence = re.search(r"With one labelled calibration run.*", finished.stdout)[0]
    score, low, high, chance, p, _, noise = map(float, re.findall(r"\d\.\d\d", sentence))
    assert "(n = 6)" in sentence and max(chance, noise) < low <= score <= high and p < 0.05
    scores = table(tmp_path / "out/group/classification.tsv")
    assert all("geometry" in evidence for evidence in scores["evidence"]) and "ambiguous" in scores
    methods = set(table(tmp_path / "out/group/desc-oclcalibrated_summary.tsv")["method"])
    assert {"voxels", "srm", "procrustes", "own"} <= methods
    assert "unlabelled samples entered their alignment" in finished.stdout

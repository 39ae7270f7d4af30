"""The parts of a shared task are paired by their sessions, or not at all."""

import json

import numpy as np
import pytest

from ocl_cli.errors import DataError
from ocl_cli.participant import NO_MOMENT
from ocl_cli.signal.timing import parts_in
from tests.bids.builder import Tree
from tests.cli import QUICK, refuse, succeed


def write(tree, *people, first=1):
    """Each person is the entities of their scans of the film."""
    for number, scans in enumerate(people, first):
        tree.run(f"sub-0{number}_ses-9_task-x")
        for scan in scans.split():
            session, _, rest = scan.partition("_")
            tree.bold(f"sub-0{number}_ses-{session}_task-film" + f"_{rest}" * bool(rest))


def parts(tree, name, **settings):
    """As a job sees them that selects this participant alone."""
    study = tree.open([name], task="x", shared_task="film", **settings)
    return parts_in(study.load(name).participant.shared.moments)


@pytest.mark.parametrize(
    ("people", "expected"),
    [
        (("1 2", "1 2", "2"), [1001]),
        (("1 2", "2", "02"), [1001]),
        (("pre post", "pre post", "pre"), [1001]),
        (("1 2 3", "1 2", "1 3"), [1000, 1002]),
        (("1_run-1 1_run-2 2_run-1 2_run-2", "1_run-1 2_run-1 2_run-2"), [1000, 1001, 2001]),
        (("1_dir-AP 1_dir-PA", "2_dir-PA"), [1001]),
        (("1_acq-a 2_acq-a", "2_acq-b"), [1001]),
        (("1", "1", "2"), [1000]),
        (("20200101", "20200305"), [1000]),
        (("20200101 20200108", "20200108 20200115"), [1000, 1001]),
        (("a1 a2", "a1 a2", "b1 b2"), [1000, 1001]),
    ],
)
def test_sessions_are_paired(tree, people, expected):
    write(tree, *people)
    assert parts(tree, f"0{len(people)}") == expected


@pytest.mark.parametrize(
    "people", [("1 2", "1 2", "2 3"), ("1 2", "1 2", "3"), ("20200101 20200108", "20200108")]
)
def test_sessions_whose_labels_cannot_tell_are_refused(tree, people):
    write(tree, *people)
    with pytest.raises(DataError, match="cannot be paired"):
        parts(tree, f"0{len(people)}")


def test_a_session_that_was_not_selected_stands_in_for_no_other(tree):
    write(tree, "1 9", "1")
    assert parts(tree, "01", session_label=("9",)) == [1000]
    with pytest.raises(DataError, match="not selected"):
        parts(tree, "02", session_label=("9",))


def test_carried_runs_are_paired_by_session_too(tree):
    write(tree, "1 2", "1 2", "2", "3")
    study = tree.open(task="film")
    np.testing.assert_array_equal(study.moments("03"), study.moments("01")[40:])
    assert (study.moments("04") == NO_MOMENT).all()


@pytest.mark.parametrize("has_record", [True, False])
def test_a_saved_model_takes_no_other_session_for_its_first(tree, tmp_path_factory, has_record):
    write(tree, "1 2", "1 2")
    out, flags = tmp_path_factory.mktemp("out"), ("--task", "x", "--shared-task", "film")
    succeed("align", tree.root, out / "fit", "group", *flags, *QUICK)
    if not has_record:
        path = out / "fit/model/model.json"
        path.write_text(json.dumps(json.loads(path.read_text())).replace('"shared_scans"', '"other"'))
    for sessions in ("1", "2"):
        write(other := Tree(tmp_path_factory.mktemp("other")), sessions, first=3)
        command = "classify", other.root, out / sessions, "participant", "--model", out / "fit", *flags
        if sessions == "1":
            assert succeed(*command)["scores"]
        else:
            assert "cannot be paired with the model's" in refuse(65, *command)

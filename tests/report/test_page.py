"""The report, the maps and the onset check, from whole evaluations."""

import base64
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
import pytest

from ocl_cli.evaluation import tables
from ocl_cli.synthetic.study import planted_mask
from tests.bids.builder import PIPELINE, Tree, noise
from tests.cli import QUICK, change_labels, copy_study, rename_data_set, succeed, table

NAMES = {"class01": "<script>alert(1)</script>", "class02": "=1+1", "class03": "$\\x$ 顔"}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    @property
    def figures(self):
        return [
            ElementTree.fromstring(base64.b64decode(link.split(",")[1])) for link in self.links if "," in link
        ]


@pytest.fixture(scope="module")
def evaluated(simulated, tmp_path_factory):
    """A study with awkward names, events that are 5 s late, and a control test that always alarms."""
    folder = tmp_path_factory.mktemp("report")
    study = copy_study(simulated(participants=3, anatomy="common", signal=2), folder / "study")
    rename_data_set(study, "<b>Faces</b>")
    for participant in ("01", "02", "03"):
        change_labels(study, participant, lambda labels: [NAMES[label] for label in labels])
    flags = ("--search", "off", "--controls", "noise", "--baselines", "srm", "smoothing", "--onset-shift", 5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "above_chance", lambda *_: (0.1, 1e-9))
        succeed("evaluate", study, folder / "out", "group", *QUICK, *flags, "--nprocs", 1)
    return study, folder / "out"


def test_alarms_come_first_then_the_verdict_and_every_part_follows(evaluated):
    text = Page(evaluated[1] / "report.html").text
    parts = [
        "A control raised an alarm",
        "Verdict",
        "served as a prior for ocl and smoothing.",
        "Could not run",
        "What the design alone tells",
        "Ambiguous labelling",
        "confidence can be",
    ]
    parts += ["Embeddings before and after", "Class geometry", "Training curves", "Attention over time"]
    parts += ["Onset check", "Voxels that carry", "Yousefnezhad, 2025"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_the_report_needs_nothing_else(evaluated):
    page = Page(evaluated[1] / "report.html")
    assert len(page.figures) >= 9
    assert all(link.startswith(("data:", "#")) for link in page.links)


def test_every_figure_is_also_a_file(evaluated):
    files = sorted((evaluated[1] / "group" / "figures").glob("*.svg"))
    shown = [link.split(",")[1] for link in Page(evaluated[1] / "report.html").links if "," in link]
    assert sorted(path.read_bytes() for path in files) == sorted(map(base64.b64decode, shown))


def test_the_methods_name_the_region_the_evidence_the_prior_and_the_start(evaluated):
    text = (evaluated[1] / "logs" / "CITATION.md").read_text(encoding="utf-8")
    for phrase in (
        "region was the brain mask",
        "common space",
        "as a prior",
        "OCL_zero",
        "not trained further",
    ):
        assert phrase in text


def test_users_names_stay_text(evaluated):
    page = Page(evaluated[1] / "report.html")
    assert "script" not in page.tags and "Evaluation of <b>Faces</b>" in page.text
    elements = [element for figure in page.figures for element in figure.iter()]
    assert not any(element.tag.endswith("script") for element in elements)
    assert {"=1+1", "$\\x$ 顔"} <= {element.text for element in elements}
    assert "'=1+1" in set(table(evaluated[1] / "group" / "confusions.tsv").trial_type)


def test_the_onset_check_finds_the_offset_but_changes_no_score(evaluated):
    out = evaluated[1]
    assert "peaks at a shift of 0 s" in Page(out / "report.html").text
    assert json.loads((out / "group" / "scores.json").read_text())["Settings"]["onset_shift"] == 5


def test_the_maps_find_the_planted_region(evaluated):
    study, out = evaluated
    for participant in ("01", "02", "03"):
        (path,) = out.glob(f"sub-{participant}/func/*_desc-ocl_statmap.nii.gz")
        maps, planted = nib.load(path).get_fdata(), nib.load(planted_mask(study, participant)).get_fdata() > 0
        assert maps.shape == (*planted.shape, 3)
        assert planted[maps.any(axis=3)].mean() < 0.6
        for index in range(3):
            strongest = np.argsort(-np.abs(maps[..., index]), axis=None)[:8]
            assert planted.ravel()[strongest].mean() > 0.85


def test_a_film_without_labels_is_evaluated_by_matching_segments(simulated, tmp_path):
    study = simulated(participants=3, runs=1, film=160, signal=2)
    flags = ("--task", "film", "--shared-task", "film", "--nprocs", 1)
    summary = succeed("evaluate", study, tmp_path, "group", *QUICK, *flags)
    rows = table(tmp_path / "group" / "studies.tsv")
    means = rows.groupby(["control", "method"])[["accuracy", "correlation"]].mean()
    assert (means.loc["none"].drop("voxels") > 0.2).all(axis=None)
    assert (means.loc["noise"] < 0.15).all(axis=None)
    assert summary["verdict"][0] in Page(tmp_path / "report.html").text


def test_the_published_method_on_surfaces_gets_a_report_and_a_map_for_each_hemisphere(tmp_path):
    tree = Tree(tmp_path / "study")
    for stem in (f"sub-{participant}_task-x" for participant in "123"):
        tree.events(stem)
        for side in "LR":
            volumes = [nib.gifti.GiftiDataArray(row) for row in noise(stem + side, 40, 9)]
            path = tree.path(f"{stem}_hemi-{side}_space-fsaverage5_bold.func.gii", PIPELINE)
            nib.GiftiImage(darrays=volumes).to_filename(path)
    flags = (
        "--preset",
        "paper",
        "--dimensions",
        4,
        "--iterations",
        2,
        "--search",
        "off",
        "--controls",
        "none",
    )
    summary = succeed("evaluate", tree.root, tmp_path / "out", "group", *flags, "--nprocs", 1)
    assert any("row numbers" in warning for warning in summary["warnings"])
    assert "started from random weights" in (tmp_path / "out" / "logs" / "CITATION.md").read_text("utf-8")
    assert "No control was run" in Page(tmp_path / "out" / "report.html").text
    maps = [
        nib.load(path).agg_data() for path in (tmp_path / "out" / "sub-1" / "func").glob("*_statmap.func.gii")
    ]
    assert np.shape(maps) == (2, 3, 9)

import json

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_cli.method.alignment.transfer import Responses, Transfer
from ocl_cli.participant import Stimulus
from tests.bids.builder import AFFINE, PIPELINE, SHAPE, Tree, columns
from tests.cli import contents, refuse, run, succeed, table

NAMES, SPACE = ("01", "02", "03", "04"), "_space-MNI152NLin6Asym"
TASKS = ("--task", "test", "--shared-task", "film")


def responses(counts=(80, 30), width=24, seed=0):
    """For each person and task, (T, V) mixtures of four sources. Half of each mixture is everybody's."""
    generator = np.random.default_rng(seed)
    sources, common = (
        [generator.standard_normal((count, 4)) for count in counts],
        generator.standard_normal((4, width)),
    )
    brains = common + generator.standard_normal((len(NAMES), 4, width))
    return [
        [rows @ brain + generator.standard_normal((len(rows), width)) for rows in sources] for brain in brains
    ]


def volumes(values):
    return values.T.reshape(*SHAPE, -1, order="F").astype(np.float32)


def films(root, space=SPACE):
    tree, data = Tree(root), responses()
    for name, tasks in zip(NAMES, data, strict=True):
        for task, values in zip(("film", "test"), tasks, strict=True):
            tree.bold(f"sub-{name}_task-{task}{space}", volumes(100 + values))
    return tree, [tasks[1] for tasks in data]


def written(out, name, desc):
    return nib.load(next((out / f"sub-{name}").rglob(f"*_desc-{desc}_*.nii*")))


def values(out, name, desc):
    return columns(written(out, name, desc).get_fdata())


def correlation(first, second):
    return np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(first.T, second.T, strict=True)])


def transfer(tree, out, *words):
    return succeed("transfer", tree.root, out, "participant", *TASKS, *words)


def test_runs_are_predicted_better_than_by_anatomy_and_never_from_their_own_data(tmp_path):
    (tree, real), out = films(tmp_path / "data"), tmp_path / "a"
    transfer(tree, out)
    image, predicted = written(out, "01", "predicted"), values(out, "01", "predicted")
    assert image.shape == (*SHAPE, 30) and (image.affine == AFFINE).all() and image.header.get_zooms()[3] == 2
    assert correlation(predicted, real[0]) > max(0.75, correlation(sum(real[1:]), real[0]) + 0.15)
    assert correlation(*(values(out, name, "aligned") for name in NAMES[:2])) > correlation(*real[:2]) + 0.25

    transfer(tree, tmp_path / "alone", "--participant-label", "02")
    assert contents(tmp_path / "alone/sub-02") == contents(out / "sub-02")
    assert "--reference" in refuse(73, "transfer", tree.root, out, "participant", *TASKS, "--reference", "02")

    noise = 1000 * np.random.default_rng(1).standard_normal((30, 24))
    noise[:, 3] = noise[-2:] = 0
    tree.bold(f"sub-01_task-test{SPACE}", volumes(noise))
    transfer(tree, tmp_path / "b")
    assert (values(tmp_path / "b", "01", "predicted") == predicted).all()


def test_in_native_space_the_template_is_components_or_a_reference(tmp_path):
    tree, real = films(tmp_path / "data", space="")
    for task, own in zip(("film", "test"), responses()[1], strict=True):
        tree.bold(f"sub-02_task-{task}", volumes(100 + own)[:, :, :1])
    transfer(tree, tmp_path / "a", "--components", "3")
    first, second = (
        table(next((tmp_path / "a").rglob(f"sub-{n}*aligned_timeseries.tsv"))) for n in NAMES[:2]
    )
    assert first.shape == (30, 3) and correlation(first.to_numpy(), second.to_numpy()) > 0.8
    transfer(tree, tmp_path / "b", "--reference", "sub-02")
    assert correlation(values(tmp_path / "b", "01", "aligned"), real[1][:, :12]) > 0.7
    assert correlation(values(tmp_path / "b", "01", "predicted"), real[0]) > 0.7


def test_a_region_is_carried_as_it_would_be_alone(tmp_path):
    tree, _ = films(tmp_path / "data")
    labels = np.arange(24) % 3
    atlas = tree.image("atlas_dseg.nii.gz", labels.reshape(SHAPE, order="F").astype(np.int16))
    transfer(tree, tmp_path / "a", "--regions", atlas)
    transfer(tree, tmp_path / "b", "--mask", atlas, "--mask-label", "2")
    for desc in ("aligned", "predicted"):
        pieces, alone = (values(tmp_path / out, "03", desc) for out in "ab")
        assert pieces[:, labels == 2] == pytest.approx(alone[:, labels == 2], abs=1e-4)
        assert (pieces.any(axis=0) == (labels > 0)).all()


def test_estimates_are_matched_by_label_in_any_order(tmp_path):
    tree, data, orders = Tree(tmp_path / "data"), responses((20, 6)), {}
    for name, tasks in zip(NAMES, data, strict=True):
        for task, own in zip(("film", "test"), tasks, strict=True):
            order = orders[name] = np.random.default_rng(int(name)).permutation(len(own))[name == "02" :]
            rows = [("mine" if (name, task, row) == ("01", "test", 0) else f"{task}{row}",) for row in order]
            tree.estimates(f"sub-{name}_task-{task}{SPACE}", rows, values=volumes(own[order]))
    finished = run("transfer", tree.root, tmp_path / "out", "participant", *TASKS)
    assert finished.code == 0 and "1 of sub-01" in finished.err
    predicted, shared = values(tmp_path / "out", "01", "predicted"), orders["01"] > 0
    assert correlation(predicted[shared].T, data[0][1][orders["01"]][shared].T) > 0.7
    path = next((tmp_path / "out/sub-01").rglob("*desc-predicted_betaseries.tsv"))
    (lone,) = json.loads(path.with_suffix(".json").read_text())["SamplesWithoutSource"]
    assert table(path).trial_type[lone] == "mine" and not predicted[lone].any()


@pytest.mark.parametrize("kind", ["cifti", "gifti"])
def test_surfaces_keep_their_format(tmp_path, kind):
    tree, data = Tree(tmp_path / "data"), responses()
    cortex = nib.cifti2.BrainModelAxis.from_mask(np.ones(24), "CortexLeft")
    for name, tasks in zip(NAMES, data, strict=True):
        for task, own in zip(("film", "test"), np.array(tasks, object), strict=True):
            stem, own = f"sub-{name}_task-{task}", (100 + own).astype(np.float32)
            if kind == "cifti":
                image = nib.Cifti2Image(own, (nib.cifti2.SeriesAxis(0, 2, len(own)), cortex))
                image.to_filename(tree.path(f"{stem}_space-fsLR_den-91k_bold.dtseries.nii", PIPELINE))
                continue
            for side, half in zip("LR", np.split(own, 2, axis=1), strict=True):
                image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(row.copy()) for row in half])
                image.to_filename(tree.path(f"{stem}_hemi-{side}_space-fsaverage5_bold.func.gii", PIPELINE))
    transfer(tree, tmp_path / "out")
    ending = "dtseries.nii" if kind == "cifti" else "func.gii"
    images = [nib.load(path) for path in sorted((tmp_path / "out/sub-01").rglob(f"*predicted_bold.{ending}"))]
    predicted = np.hstack([one.get_fdata() if kind == "cifti" else one.agg_data().T for one in images])
    assert correlation(predicted, data[0][1]) > 0.75


def test_what_cannot_be_carried_is_refused(tmp_path):
    tree, _ = films(tmp_path / "data")
    words = "transfer", tree.root, tmp_path / "out", "participant"
    assert "--shared-task" in refuse(64, *words, "--task", "test")
    assert "pure noise" in refuse(64, *words, "--task", "film", "--shared-task", "film")
    assert "sub-09" in refuse(18, *words, *TASKS, "--reference", "09")
    assert not (tmp_path / "out").exists()


@given(st.integers(0, 1000), st.sampled_from([6, 40]), st.booleans())
def test_a_prediction_is_the_mean_of_the_pairwise_maps(seed, count, common_space):
    people = [
        Responses(Stimulus(film, np.arange(count)), test, np.arange(3), np.arange(24))
        for film, test in responses((count, 3), seed=seed)
    ]
    maps, (target, *others) = Transfer(people, common_space), people
    (penalty, anatomy, function), mixtures = maps.weights, []
    for one in others:
        own = one.shared.samples / one.scale
        mixtures.append(
            one.samples / one.scale @ own.T @ np.linalg.inv(own @ own.T + 24 * penalty * np.eye(count))
        )
    expected = function * np.mean(mixtures, 0) @ target.shared.samples / target.scale
    expected += anatomy * np.mean([one.samples / one.scale for one in others], 0)
    assert maps.predicted(target, target.moments) == pytest.approx(expected * target.scale, abs=2e-3)
    assert common_space or anatomy == 0

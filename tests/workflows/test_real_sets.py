import numpy as np
import pytest

from ocl_cli.bids import open_study
from ocl_cli.method import fit
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from tests.cli import succeed, table


def test_haxby_needs_no_flag_and_gets_a_row_for_each_volume(real_data, tmp_path):
    succeed("align", real_data / "haxby", tmp_path, "participant")
    assert [len(table(path)) for path in tmp_path.rglob("*_timeseries.tsv")] == [121] * 12


@pytest.mark.parametrize(("name", "blind", "calibrated"), [("fingers", 0.73, 0.96), ("hands", 0.77, 0.79)])
def test_the_published_figures_in_native_space(real_data, tmp_path, name, blind, calibrated):
    words = "classify", real_data / name, tmp_path, "participant"
    assert succeed(*words)["mean_accuracy"] > blind - 0.02
    found = succeed(*words, "--calibration-run", 1, "--overwrite")
    assert found["mean_accuracy"] > calibrated - 0.02


@pytest.mark.parametrize(("name", "least"), [("cerebellum", 0.8), ("episodes", 0.355)])
def test_the_layers_across_runs_on_real_estimates(real_data, name, least):
    study = open_study(real_data / name, InputSettings())
    people, right = [study.load(one).labelled for one in study.names], []
    for fold in range(4):
        model = fit([one for index, one in enumerate(people) if index % 4 != fold], MethodSettings())
        right += [(model.decode(one.participant).predicted == one.labels).mean() for one in people[fold::4]]
    assert np.mean(right) > least


def test_the_published_figure_for_film_scenes(real_data, tmp_path):
    flags = ("--task", "part2", "--shared-task", "part1", "--samples", "events", "--hrf", "none")
    summary = succeed("classify", real_data / "sherlock", tmp_path, "participant", *flags)
    assert [len(table(path)) for path in tmp_path.rglob("*_predictions.tsv")] == [23] * 9
    assert summary["mean_accuracy"] > 0.62


def test_the_published_figure_from_film_to_recall(real_data, tmp_path):
    flags = "--task", "film", "--test-task", "recall"
    summary = succeed("classify", real_data / "recall", tmp_path, "participant", *flags)
    assert summary["mean_rank_accuracy"] > 0.61

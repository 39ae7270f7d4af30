import numpy as np
import pytest

from benchmarks.confounded import Confounded
from ocl_cli.bids import open_study
from ocl_cli.evaluation.design.check import check_design
from ocl_cli.evaluation.reading import read_cohort
from ocl_cli.progress import silent
from ocl_cli.settings.inputs import InputSettings


def confounded_cues(folder, **settings):
    study = open_study(folder, InputSettings(**settings))
    table = check_design((name, study.inventory(name).runs) for name in study.names)
    return set(table.cue[table.confounded])


@pytest.mark.parametrize(
    ("kind", "cues"),
    [
        ("unequal-durations", {"duration"}),
        ("back-to-back", {"time", "neighbours"}),
        ("always-first", {"time", "neighbours"}),
        ("moving-head", {"motion"}),
        ("private-patterns", set()),
    ],
)
def test_the_check_names_the_cues_that_go_with_the_class(tmp_path, kind, cues):
    assert confounded_cues(Confounded(kind, 1).write(tmp_path), confounds="none") == cues


def test_blocks_of_many_stimuli_are_no_confound(real_data):
    assert confounded_cues(real_data / "haxby") == set()


def contrast_across_runs(one):
    """How much more alike samples of different runs are within classes than between, for unit variance."""
    samples, runs = np.asarray(one.participant.samples)[one.scored], one.participant.runs[one.scored]
    products, same = samples @ samples.T / samples.shape[1], one.truth[:, None] == one.truth
    apart = runs[:, None] != runs
    return products[same & apart].mean() - products[~same & apart].mean()


@pytest.mark.parametrize(
    ("study", "settings", "least", "most"),
    [
        (Confounded("unequal-durations", 3), {"samples": "events"}, 0.7, 1.3),
        (Confounded("back-to-back", 3), {"dummy_scans": 2}, 0.8, 1.2),
        (Confounded("always-first", 3), {"confounds": "none"}, 0.8, 1.2),
        (Confounded("moving-head", 3), {"samples": "events", "event_estimates": "mean"}, 0.8, 1.2),
        (Confounded("clean", 1, patterns=0.3), {"confounds": "none"}, -0.1, 0.35),
    ],
)
def test_surrogates_keep_the_confound_and_the_noise_but_not_class_patterns(
    tmp_path, study, settings, least, most
):
    opened = open_study(study.write(tmp_path / "study"), InputSettings(**settings))
    real = list(read_cohort(opened, opened.names[:4], silent, volumes=tmp_path)[1].values())
    drawn = [one.surrogate(0) for one in real]
    assert least < sum(map(contrast_across_runs, drawn)) / sum(map(contrast_across_runs, real)) < most
    first, again, other = (
        one.participant.samples for one in (drawn[0], real[0].surrogate(0), real[0].surrogate(1))
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    usable = real[0].participant.usable
    assert first[usable].std() == pytest.approx(real[0].participant.samples[usable].std(), rel=0.1)

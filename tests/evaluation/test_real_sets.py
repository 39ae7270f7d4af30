import numpy as np
import pytest

from ocl_cli.bids import open_study
from ocl_cli.evaluation.analyses.onsets import onset_scores
from ocl_cli.evaluation.baselines.linear import Linear
from ocl_cli.evaluation.baselines.srm import SharedResponse
from ocl_cli.evaluation.reading import as_scorable
from ocl_cli.settings.evaluation import TrialSettings
from ocl_cli.settings.inputs import InputSettings


def people(folder, **settings):
    study = open_study(folder, InputSettings(**settings))
    return [as_scorable(study.load(name)) for name in study.names]


def test_the_onset_check_shows_that_haxby_responds_early(real_data):
    given, early = (onset_scores(people(real_data / "haxby", onset_shift=shift), "own") for shift in (0, -5))
    assert np.mean(early) > np.mean(given) + 0.05


def test_srm_is_a_strong_baseline_on_calibrated_fingers(real_data):
    everybody, scores = people(real_data / "fingers", calibration_run="1"), []
    for one in everybody:
        srm = SharedResponse([other for other in everybody if other is not one], TrialSettings(), True)
        scores.append(np.mean(srm.predict(one.participant, one.known)[one.scored] == one.truth))
    assert np.mean(scores) > 0.68


@pytest.mark.parametrize(("name", "least"), [("cerebellum", 0.765), ("episodes", 0.375)])
def test_linear_is_strong_in_a_common_space(real_data, name, least):
    everybody, scores = people(real_data / name), []
    for one in everybody:
        predicted = Linear([other for other in everybody if other is not one], TrialSettings()).predict(
            one.participant
        )
        scores.append(np.mean(predicted[one.scored] == one.truth))
    assert np.mean(scores) > least


def test_linear_is_strong_on_calibrated_memory(real_data):
    mask = real_data / "memory/masks/sub-{subject}_dseg.nii.gz"
    first, *others = people(
        real_data / "memory", task="one", mask=mask, mask_label="V3AB", calibration_run=("1", "2")
    )
    linear = Linear([first], TrialSettings())
    right = [linear.predict(one.participant, one.known)[one.scored] == one.truth for one in others]
    assert np.mean([one.mean() for one in right]) > 0.55

import numpy as np

from ocl_cli.bids import open_study
from ocl_cli.evaluation.baselines.across import SharedResponse
from ocl_cli.evaluation.interpretation import onset_scores
from ocl_cli.settings.evaluation import TrialSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.workflows.support.evaluate_inputs import as_member


def members(folder, **settings):
    study = open_study(folder, InputSettings(**settings))
    return [as_member(study.load(name)) for name in study.names]


def test_the_onset_check_shows_that_haxby_responds_early(real_data):
    given, early = (onset_scores(members(real_data / "haxby", onset_shift=shift), "own") for shift in (0, -5))
    assert np.mean(early) > np.mean(given) + 0.05


def test_srm_is_a_strong_baseline_on_calibrated_fingers(real_data):
    everybody, scores = members(real_data / "fingers", calibration_run="1"), []
    for one in everybody:
        srm = SharedResponse(
            [other.labelled for other in everybody if other is not one], TrialSettings(), True
        )
        scores.append(np.mean(srm.predict(one.participant, one.known, [0.5])[0, one.scored] == one.truth))
    assert np.mean(scores) > 0.68

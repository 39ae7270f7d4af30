import numpy as np
import torch
from nilearn.glm.first_level import compute_regressor

from ocl_cli.pretraining.generators.designs import _response
from ocl_cli.pretraining.generators.evidence import class_evidence
from ocl_cli.pretraining.generators.views import Draw


def test_the_response_is_the_canonical_one():
    times = np.arange(0, 60.0)
    for duration in (1.0, 20.0):
        expected = compute_regressor(np.array([[0], [duration], [1]]), "spm", times)[0][:, 0]
        ours = _response(torch.tensor(times), torch.tensor(duration))
        assert np.corrcoef(ours, expected)[0, 1] > 0.995


def test_a_key_decides_a_batch():
    first, again, other = (class_evidence(Draw((0, index), "cpu"), 2, 2, 64).values for index in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_evidence_runs_from_weak_to_strong_and_names_its_class():
    gains = []
    for index in range(8):
        views = class_evidence(Draw((index,), "cpu"), 4, 2, 256)
        assert views.values.isfinite().all()
        for values, labels, classes in zip(views.values, views.labels, views.class_counts, strict=True):
            assert not values[:, classes + 1 :].any()
            right = (values[:, :classes].argmax(1) == labels)[labels < classes].float().mean()
            gains.append(float((right - 1 / classes) / (1 - 1 / classes)))
    weak, usual, strong = np.quantile(gains, [0.1, 0.5, 0.9])
    assert weak < 0.15 < usual < 0.7 < strong

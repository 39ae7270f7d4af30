from types import SimpleNamespace

import numpy as np
import pytest

from ocl_cli.errors import UsageError
from ocl_cli.evaluation.cross_validation.grids import grid_for, points
from ocl_cli.evaluation.cross_validation.search import choose
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings

FILM = SimpleNamespace(has_shared=True, kind="volumes")
GIVEN = np.array([0.5, 0.6, 0.7, 0.4, 0.5])


def grid(method="ocl", given=None, **evaluation):
    return grid_for(
        method, TrialSettings(**given or {}), EvaluationSettings(**{"search": "quick"} | evaluation), [FILM]
    )


@pytest.mark.parametrize(
    ("gain", "chosen"),
    [([0.05, 0.04, 0.06, 0.05, 0.03], 1), ([0.5, 0, 0, 0, 0], 0), ([0.001] * 5, 0), ([-0.1] * 5, 0)],
    ids=["steady", "one lucky participant", "negligible", "worse"],
)
def test_the_given_settings_yield_only_to_clear_evidence(gain, chosen):
    assert choose([GIVEN, GIVEN + gain], given=0) == chosen


def test_without_the_given_settings_the_best_point_that_ran_wins():
    assert choose([None, GIVEN, GIVEN + np.array([0.1, 0, 0, 0, 0])], given=0) == 2


def test_the_quick_grid_covers_anchor_and_classifier_but_respects_the_user():
    assert {name for point in points(grid()) for name in point} == {
        "alpha",
        "nu",
        "kernel",
        "kernel_scale",
    }
    assert {name for point in points(grid(given={"nu": 0.3, "alpha": 0.9})) for name in point}.isdisjoint(
        {"nu", "alpha"}
    )
    assert points(grid())[0] == {} and len(points(grid())) == 6


def test_the_quick_search_does_not_try_estimates_without_fine_tuning():
    tried = grid_for(
        "ocl", TrialSettings(), EvaluationSettings(search="quick"), [SimpleNamespace(kind="estimates")]
    )
    assert [fit for fit, _ in tried] == [{}, {"alpha": 0.5}]


def test_baselines_are_searched_too():
    assert {name for point in points(grid("srm")) for name in point} == {"srm_features", "nu"}
    assert points(grid("srm", search="off")) == [{}]


def test_classifier_settings_cost_no_fit():
    own = grid(grid=("alpha=0.2,0.4", "nu=0.1,0.2,0.3"))
    assert (len(own), len(points(own))) == (2, 6)


def test_the_papers_grid_is_valid_and_can_be_sampled():
    full, sampled = grid(search="paper"), grid(search="paper", search_limit=5)
    assert len(full) == 5 * 5 * 5 * 4 * 4
    assert len(sampled) == 5 and sampled == grid(search="paper", search_limit=5)
    assert all(TrialSettings(**point).kernel == "rbf" for point in points(sampled))


def test_a_huge_grid_is_refused():
    values = ",".join(str(number / 100) for number in range(1, 100))
    with pytest.raises(UsageError, match="points"):
        grid(grid=tuple(f"{name}={values}" for name in ("alpha", "nu", "margin", "temperature")))

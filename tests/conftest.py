"""Fixtures for all tests: the real data sets, and small simulated studies."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Set before torch or NumPy load their thread pools, and inherited by subprocesses.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[variable] = "1"

settings.register_profile(
    "ocl",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("ocl")

SMALL_STUDY = {"participants": 4, "runs": 3, "classes": 3, "voxels": 64}


def pytest_collection_modifyitems(items):
    """Whole commands take longest, so they start first, and no worker waits for one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "workflows")


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds fingers, hands, haxby, sherlock and trees."""
    default = Path(__file__).resolve().parents[1] / "../shared/data"
    folder = Path(os.environ.get("OCL_TEST_DATA", default)).resolve()
    if not (folder / "fingers").is_dir():
        pytest.skip(f"The real data sets are not in {folder}; set OCL_TEST_DATA to their folder.")
    return folder


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """`simulated(**settings)` is a small study's folder. Tests share it: copy it before changing it."""
    from ocl_cli.settings.simulation import SimulationSettings
    from ocl_cli.synthetic.study import simulate_study

    folders = {}

    def folder(**changes):
        chosen = SimulationSettings(**SMALL_STUDY | changes)
        if chosen not in folders:
            path = tmp_path_factory.mktemp("simulated") / "study"
            simulate_study(path, chosen)
            folders[chosen] = path
        return folders[chosen]

    return folder


@pytest.fixture(scope="session")
def bold_study(simulated):
    """Participants 01 to 04 in native space, with three runs of blocks of three classes."""
    return simulated()


@pytest.fixture(scope="session")
def estimates_study(simulated):
    """The same design as response estimates."""
    return simulated(data="betaseries")


@pytest.fixture(scope="session")
def labelled():
    """`labelled(**settings)` is a list of `Labelled` participants: response estimates unless data="bold"."""
    from ocl_cli.settings.simulation import SimulationSettings
    from ocl_cli.synthetic.study import simulate_participants

    def participants(samples="volumes", **changes):
        return simulate_participants(
            SimulationSettings(**SMALL_STUDY | {"data": "betaseries"} | changes), samples
        )

    return participants

"""The whole method on a GPU: on a simulated one everywhere, and on a real one where there is one."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks import gpu as benchmark
from ocl_cli.errors import OclError, UsageError
from ocl_cli.method import fit, gpu_check, load_model, merge, resolve_device, save_model, suggest
from ocl_cli.method.alignment.anchor import kernel
from ocl_cli.method.constants import Constants
from ocl_cli.method.devices import enough_memory, resident
from ocl_cli.participant import UNKNOWN
from ocl_cli.settings.method import MethodSettings
from tests.method.simulated_gpu import SimulatedGpu

QUICK = MethodSettings(restarts=4, iterations=0)
STUDIES = {
    "estimates": {},
    "volumes": {"data": "bold", "signal": 2},
    "events": {"data": "bold", "signal": 2, "samples": "events"},
    "common space and film": {"data": "bold", "anatomy": "common", "film": 40},
}


def with_memory(monkeypatch, free, total=2**33):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, total))


@pytest.fixture
def simulated_gpu(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("There is a real GPU.")
    with_memory(monkeypatch, free=2**33)
    with SimulatedGpu() as gpu:
        yield gpu


@pytest.fixture
def gpu(request):
    return None if torch.cuda.is_available() else request.getfixturevalue("simulated_gpu")


def assert_alike(first, second):
    assert (first.predicted == second.predicted).mean() >= benchmark.LEAST_AGREEMENT
    assert benchmark.difference(first, second) <= benchmark.MOST_DIFFERENCE


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(3),
        lambda there: torch.ones(3, device=torch.device("cuda")) + there.cpu(),
        lambda there: torch.ones(3)[there.long()],
        lambda there: there[1:].numpy(),
        lambda there: there.long() @ there.long(),
        lambda there: torch.nn.Linear(3, 1)(there),
        lambda there: torch.rand(3, device=there.device, generator=torch.Generator()),
    ],
)
def test_the_simulated_gpu_refuses_what_a_real_one_does(simulated_gpu, mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"GPU|CUDA has no"):
        mistake(torch.ones(3).to("cuda"))


@pytest.mark.parametrize("study", STUDIES)
def test_a_model_from_the_gpu_decodes_alike_on_the_cpu(gpu, labelled, study, tmp_path):
    *training, new = labelled(**STUDIES[study])
    save_model(fit(training, QUICK, "cuda"), tmp_path)
    there, here = (load_model(tmp_path, device) for device in ("cuda", "cpu"))
    assert (there.device, here.device) == ("cuda", "cpu")
    person = new.participant
    for known in (None, np.where(person.runs == 0, new.labels, UNKNOWN)):
        assert_alike(there.decode(person, known), here.decode(person, known))
    maps = [model.voxel_map(person)[1] for model in (there, here)]
    assert np.linalg.norm(maps[0] - maps[1]) <= benchmark.MOST_DIFFERENCE * np.linalg.norm(maps[1])
    assert len(suggest(there, person, None, 2)) == 2


def test_long_and_gappy_recordings_decode_alike(gpu, labelled, monkeypatch):
    sketchy = Constants(exact_rank=20, sketch_rank=16)
    monkeypatch.setattr(kernel, "DENSE_BINS", 0)
    *training, new = labelled(classes=6, runs=6, trials=1, signal=3)
    gappy = new.participant.take(np.arange(len(new.participant)) % 5 > 0)
    assert_alike(
        *(fit(training, QUICK, device, constants=sketchy).decode(gappy) for device in ("cuda", "cpu"))
    )


def test_sites_merge_on_the_gpu(gpu, labelled):
    *training, new = labelled(participants=5, anatomy="common")
    models = [
        merge([fit(site, QUICK, device) for site in (training[:2], training[2:])])
        for device in ("cuda", "cpu")
    ]
    assert_alike(*(model.decode(new.participant) for model in models))


@pytest.mark.filterwarnings("ignore::ocl_cli.warnings.LeakageWarning")
def test_a_matrix_is_sent_once_unless_the_gpu_is_short_of_room(simulated_gpu, labelled, monkeypatch):
    study = labelled(anatomy="common", voxels=101)
    size = np.prod(study[0].participant.samples.shape)
    model = fit(study, QUICK, "cuda")
    kept = model.decode(study[0].participant)
    assert simulated_gpu.uploads.count(size) == len(study)

    with_memory(monkeypatch, free=2**32)
    person = replace(study[0].participant)
    np.testing.assert_array_equal(model.decode(person).embedding, kept.embedding)
    assert not isinstance(model.setup.pca(person).data.samples, torch.Tensor)


def test_the_gpu_benchmark_runs(simulated_gpu, monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "STUDIES", {"small": ({"data": "betaseries"}, QUICK.to_dict())})
    monkeypatch.setattr(benchmark, "TIMED", ((2, 190, 0),))
    monkeypatch.setattr(benchmark, "resolve_device", str)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "simulated")
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda: None)
    monkeypatch.setattr("logging.disable", lambda level: None)
    monkeypatch.setattr("sys.argv", ["gpu", "--skip-paper"])
    assert benchmark.main() == 0
    assert "cuda seconds" in capsys.readouterr().out


@pytest.mark.parametrize("fault", [{"same predictions": 0.9}, {"difference": np.nan}, {"accuracy, GPU": 0.5}])
def test_the_gpu_benchmark_names_what_disagrees(fault):
    sound = {"same predictions": 1, "difference": 1e-6, "accuracy, GPU": 0.9, "accuracy, CPU": 0.9}
    table = pd.DataFrame([sound | {"study": "sound"}, sound | fault | {"study": "faulty"}])
    assert benchmark.disagreeing(table) == ["faulty"]


@pytest.fixture
def visible(monkeypatch):
    """PyTorch says that there is a GPU, and this process has not tried it yet."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    gpu_check.gpu_fault.cache_clear()
    yield
    gpu_check.gpu_fault.cache_clear()


def test_a_sound_gpu_is_tried_once(simulated_gpu, visible):
    assert resolve_device("auto") == "cuda"
    uploads = len(simulated_gpu.uploads)
    assert resolve_device("cuda") == "cuda"
    assert len(simulated_gpu.uploads) == uploads > 0


def no_kernel(result):
    raise RuntimeError(
        "CUDA error: no kernel image is available for execution on the device\nFor debugging..."
    )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (no_kernel, "no kernel image"),
        (lambda result: result * torch.nan, ""),
        (torch.abs, "differ from the CPU"),
    ],
)
def test_a_faulty_gpu_is_not_used(simulated_gpu, visible, fault, cause, caplog):
    simulated_gpu.after_product = fault
    assert resolve_device("auto") == "cpu"
    assert "the GPU cannot be used" in caplog.text and cause in caplog.text
    with pytest.raises(UsageError, match=f"cannot be used: .*{cause}"):
        resolve_device("cuda")


def test_an_old_driver_is_named(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("driver is too old", stacklevel=1))
    assert resolve_device("auto") == "cpu"
    assert "driver is too old" in caplog.text


def test_the_cache_of_pytorch_counts_as_free(simulated_gpu, monkeypatch):
    matrix = np.ones((4, 4), np.float32)
    with_memory(monkeypatch, free=0)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 2**33)
    assert isinstance(resident(matrix, "cuda"), torch.Tensor)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda: 2**33)
    assert resident(matrix, "cuda") is matrix


def refuse_on_gpu(size):
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize(
    ("allocate", "message"),
    [(np.empty, "^Out of memory"), (torch.empty, "^Out of memory"), (refuse_on_gpu, "^The GPU ran out")],
)
def test_a_refused_allocation_is_explained(allocate, message):
    with pytest.raises(OclError, match=f"{message}.* while testing"), enough_memory("testing"):
        allocate(2**57)
    with pytest.raises(RuntimeError, match="negative"), enough_memory("testing"):
        torch.empty(-1)

"""`ocl demo`: the whole product on a small simulated study."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from ocl_cli.bids.derivatives import Derivatives
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.evaluation import EvaluationSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.settings.simulation import SimulationSettings
from ocl_cli.synthetic.files import TASK
from ocl_cli.workflows.align import align
from ocl_cli.workflows.classify import classify
from ocl_cli.workflows.evaluate import evaluate
from ocl_cli.workflows.simulate import simulate

logger = logging.getLogger(__name__)

STUDY = SimulationSettings(participants=5, runs=3, anatomy="common", film=100)
_ITERATIONS = 2
_RADIUS = 5.0


def demo(
    out_dir: Path, method: MethodSettings, running: RunSettings, progress: Progress = silent
) -> dict[str, Any]:
    """Simulate a small study, then align, classify, evaluate and map it, as `ocl demo` does.

    Parameters
    ----------
    out_dir : Path
        Takes the results, and the study in `sourcedata`.
    method : MethodSettings
        The method. `iterations` is 2 unless it is given.
    running : RunSettings
        The device, and how earlier outputs are treated.
    progress : callable, optional
        Called with a step's description, the units done and the units in all.

    Returns
    -------
    summary : dict
        That of `evaluate`, with the study's path as `data_set`, and a searchlight's report as `map`.

    Raises
    ------
    OutputError
        If the folder holds other data, or results of other settings and `overwrite` is off.
    """
    data = out_dir / "sourcedata"
    # The demo fits some twenty models, and should take a minute.
    if method.iterations is None and method.encoder == "ocl":
        method = replace(method, iterations=_ITERATIONS)
    study = replace(STUDY, random_seed=method.random_seed)
    Derivatives(out_dir, running.name).check("demo", {})
    if out_dir.is_dir() and any(out_dir.iterdir()):  # Every step's refusal comes before the first one writes.
        with tempfile.TemporaryDirectory(prefix="ocl-") as trial:
            simulate(Path(trial), study, RunSettings())
            _analyse(Path(trial), out_dir, method, replace(running, dry_run=True), silent)
    logger.info("Step 1 of 5: simulate a study in %s", data)
    simulated = simulate(data, study, running, progress)
    if running.dry_run:
        return simulated | {"steps": ["simulate", "align", "classify", "evaluate", "searchlight"]}
    evaluated, mapped = _analyse(data, out_dir, method, running, progress)
    return {"data_set": str(data), "map": mapped["report"], **evaluated}


def _analyse(
    data: Path, out_dir: Path, method: MethodSettings, running: RunSettings, progress: Progress
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The summaries of the evaluation and of the searchlight."""
    inputs, say = InputSettings(shared_task="film"), logger.debug if running.dry_run else logger.info
    say("Step 2 of 5: align the participants")
    align(data, out_dir, inputs, method, running, progress=progress)
    say("Step 3 of 5: classify each participant with a model of the others")
    classify(data, out_dir, inputs, method, running, progress=progress)
    say("Step 4 of 5: evaluate against baselines and controls")
    evaluated = evaluate(data, out_dir, inputs, method, EvaluationSettings(), running, progress=progress)
    say("Step 5 of 5: map where the classes can be decoded")
    mapping = replace(running, name=f"{running.name or ''}map")
    spheres = EvaluationSettings(searchlight=_RADIUS)
    plain = MethodSettings(random_seed=method.random_seed)
    mapped = evaluate(data, out_dir, InputSettings(task=(TASK,)), plain, spheres, mapping, progress=progress)
    return evaluated, mapped

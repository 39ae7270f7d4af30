"""`ocl suggest`: the samples whose labels would settle the most."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ocl_cli import method as ocl
from ocl_cli.bids.derivatives import is_unchanged, write_table
from ocl_cli.errors import UsageError
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.commands import SuggestSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.workflows.support.analysis import Analysis
from ocl_cli.workflows.support.held_out import held_out_models
from ocl_cli.workflows.support.outputs import Result, common_entities
from ocl_cli.workflows.support.provenance import without_calibration

logger = logging.getLogger(__name__)


def suggest(
    bids_dir: Path,
    out_dir: Path,
    inputs: InputSettings,
    method: MethodSettings,
    running: RunSettings,
    participants: Sequence[str] | None = None,
    options: SuggestSettings | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write each selected participant's questions, best first, with the model that `classify` would use."""
    options = options or SuggestSettings()
    job = Analysis(bids_dir, out_dir, inputs, method, running, participants, progress)
    models = held_out_models(job, "suggest", options.model, allow_in_sample=False)
    if models.settings["preset"] == "paper":
        raise UsageError("--preset paper cannot use a new participant's labels. Use --preset anchored.")
    if running.dry_run:
        return models.plan()
    models.check()
    job.out.start()
    job.out.record("suggest", without_calibration(models.settings))
    questions, tables = [], []
    for done, (name, recording) in enumerate(job.recordings.items()):
        progress("Ranking samples", done, len(job.recordings))
        model = models.model_for(name)
        decoding = model.decode(recording.participant, recording.known)
        result = Result(job.out, models.settings, recording, model, decoding, in_sample=False)
        result.log_notes()
        rows, gains = ocl.suggest(model, recording.participant, recording.known, options.count, decoding)
        table = recording.questions(rows).assign(rank=range(1, len(rows) + 1), gain=gains)
        sidecar = result.sidecar(
            "Samples to label, best first. Fill in trial_type and give the table to --calibration-labels.",
            recording.files,
        )
        tables.append(str(write_table(_free_path(result), table, sidecar)))
        questions += table.drop(columns="trial_type").to_dict("records")
    progress("Ranking samples", len(tables), len(tables))
    logger.info("Fill in trial_type, then run `ocl classify` with --calibration-labels %s", out_dir)
    return {"suggestions": questions, "tables": tables}


def _free_path(result: Result) -> Path:
    """A table that somebody has written answers into is never replaced: the next round gets its own."""
    entities = common_entities(result.recording)
    rounds = (entities | ({"round": str(number)} if number > 1 else {}) for number in itertools.count(1))
    paths = (result.out.participant_file(named, "suggestions") for named in rounds)
    return next(path for path in paths if not path.exists() or is_unchanged(path))

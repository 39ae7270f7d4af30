"""A simulated study whose truth is known: on disk in BIDS form, or in memory."""

from pathlib import Path
from typing import Literal

import numpy as np

from ocl_cli.atomic import writing
from ocl_cli.bids.loading.stimulus import at_moments
from ocl_cli.bids.metadata.timing import Timing
from ocl_cli.errors import MissingInputError, UsageError
from ocl_cli.limits import MAX_EVENTS
from ocl_cli.participant import BACKGROUND, Array, Labelled, Participant, Stimulus
from ocl_cli.progress import Progress, silent
from ocl_cli.settings.simulation import SimulationSettings
from ocl_cli.signal.cleaning import Cleaner, make_cleaner, scale_together
from ocl_cli.signal.responses import assign_volumes, estimate_events, event_responses
from ocl_cli.synthetic.study_brains import TEMPLATE, Brain, make_brain
from ocl_cli.synthetic.study_files import FILM, MASKS, TASK, ParticipantWriter, write_top_level
from ocl_cli.synthetic.study_runs import Bold, Design, estimates, film_bold, make_design, task_bold

Samples = Literal["volumes", "events"]
_VOLUMES_PER_EVENT = 10
_MOST_VALUES_PER_RUN = 2 * 10**8


def simulate_study(out_dir: Path, settings: SimulationSettings, progress: Progress = silent) -> None:
    """Write a raw data set into `out_dir`, with its derivatives below it."""
    _check_size(settings)
    sites = {}
    with writing(out_dir):
        for number in range(settings.participants):
            brain = make_brain(settings, number)
            _write_participant(ParticipantWriter(out_dir, brain), brain, settings)
            sites[brain.name] = brain.scanner.site
            progress("Simulating participants", number + 1, settings.participants)
        write_top_level(out_dir, settings, sites)


def planted_mask(study_dir: Path, name: str) -> Path:
    """The mask of the voxels that respond in a participant of a simulated study."""
    folder = study_dir / MASKS / f"sub-{name}" / "anat"
    if found := sorted(folder.glob("*_desc-planted_mask.nii.gz")):
        return found[0]
    raise MissingInputError(f"{folder} holds no planted region. Only `ocl simulate` writes one.")


def simulate_participants(settings: SimulationSettings, samples: Samples = "volumes") -> list[Labelled]:
    """What reading that study would give, with no files. `samples` applies to BOLD."""
    _check_size(settings)
    return [simulate_participant(settings, number, samples) for number in range(settings.participants)]


def simulate_participant(settings: SimulationSettings, number: int, samples: Samples = "volumes") -> Labelled:
    """One of those participants, counted from 0."""
    brain = make_brain(settings, number)
    designs = _designs(settings, brain)
    if settings.data == "bold":
        cleaned = _cleaned(
            [task_bold(settings, brain, design, run) for run, design in designs.items()], brain
        )
        runs = [
            _samples(*run, design, brain, samples)
            for run, design in zip(cleaned, designs.values(), strict=True)
        ]
    else:
        runs = [
            {
                "samples": estimates(settings, brain, design, run),
                "labels": design.labels,
                "usable": design.classes >= 0,
            }
            for run, design in designs.items()
        ]
    joined = {key: np.concatenate([run[key] for run in runs]) for key in runs[0]}
    participant = Participant(
        name=brain.name,
        samples=joined["samples"],
        runs=np.repeat(np.arange(len(runs)), [len(run["labels"]) for run in runs]),
        usable=joined["usable"],
        voxels=brain.voxels,
        kind=samples if settings.data == "bold" else "estimates",
        times=joined.get("times"),
        noise_scale=joined.get("noise_scale"),
        space=f"{TEMPLATE} {brain.grid.name}" if brain.space == TEMPLATE else None,
        shared=_film(settings, brain) if settings.film else None,
        site=brain.scanner.site if settings.sites > 1 else None,
    )
    return Labelled(participant, joined["labels"])


def _check_size(settings: SimulationSettings) -> None:
    events = settings.classes * settings.trials
    volumes = max(_VOLUMES_PER_EVENT * events, settings.film)
    if events > MAX_EVENTS or volumes * max(settings.voxels, events) > _MOST_VALUES_PER_RUN:
        raise UsageError(
            f"A run of {events:,} events and {settings.voxels:,} voxels is too large to simulate. "
            "Use fewer --trials, --classes or --voxels, or a shorter --film."
        )


def _designs(settings: SimulationSettings, brain: Brain) -> dict[int, Design]:
    return {run: make_design(settings, brain, run) for run in range(1, settings.runs + 1)}


def _write_participant(writer: ParticipantWriter, brain: Brain, settings: SimulationSettings) -> None:
    writer.planted_mask()
    for run, design in _designs(settings, brain).items():
        stem, bold = f"task-{TASK}_run-{run}", task_bold(settings, brain, design, run)
        writer.raw(stem, bold, design)
        if settings.data == "bold":
            writer.preprocessed(stem, bold)
        else:
            writer.estimates(stem, estimates(settings, brain, design, run), design)
    if settings.film:
        bold = film_bold(settings, brain)
        writer.raw(f"task-{FILM}", bold, None)
        writer.preprocessed(f"task-{FILM}", bold)


def _cleaned(runs: list[Bold], brain: Brain) -> list[tuple[Array, Cleaner]]:
    cleaners = [make_cleaner(run.motion, run.steady, brain.scanner.repetition_time, None) for run in runs]
    values = [cleaner.clean(run.values) for run, cleaner in zip(runs, cleaners, strict=True)]
    scale_together(values, [cleaner.usable for cleaner in cleaners])
    return list(zip(values, cleaners, strict=True))


def _samples(
    values: Array, cleaner: Cleaner, design: Design, brain: Brain, samples: Samples
) -> dict[str, Array]:
    timing = Timing(0.0, brain.scanner.repetition_time, len(values))
    responses = event_responses(timing.times, timing.step, design.onsets, design.durations, "spm")
    if samples == "events":
        values, usable, scale = estimate_events(values, responses, cleaner, "least-squares", "spm")
        return {"samples": values, "labels": design.labels, "usable": usable, "noise_scale": scale}
    events = assign_volumes(responses, timing.times, design.onsets, design.durations)
    labels = np.where(events < 0, BACKGROUND, design.labels[events])
    return {"samples": values, "labels": labels, "usable": cleaner.usable, "times": timing.times}


def _film(settings: SimulationSettings, brain: Brain) -> Stimulus:
    [(values, cleaner)] = _cleaned([film_bold(settings, brain)], brain)
    timing = Timing(0.0, brain.scanner.repetition_time, len(values))
    return Stimulus(*at_moments(values, cleaner.usable, timing, part=0, step=None))

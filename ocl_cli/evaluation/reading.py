"""What `ocl evaluate` reads: the real data, the noise control, and the data under other onset shifts."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ocl_cli.atomic import atomic_path
from ocl_cli.bids import Recording, Study
from ocl_cli.bids.loading.runs import Run
from ocl_cli.errors import DataError
from ocl_cli.evaluation.analyses.onsets import ONSET_OFFSETS, onset_decoder, onset_scores
from ocl_cli.evaluation.cohort import Cohort, Scorable, seed_for
from ocl_cli.evaluation.counterbalancing import Control
from ocl_cli.evaluation.cross_validation.runner import Runner
from ocl_cli.evaluation.design.check import has_timing, timing_of
from ocl_cli.evaluation.design.regressors import TRANSIENT_SECONDS, Regressors, transients
from ocl_cli.evaluation.design.surrogates import EstimatesModel, RunModel, with_patterns
from ocl_cli.evaluation.timeline import TimedRun
from ocl_cli.executors import caught_warnings
from ocl_cli.participant import Array, Stimulus, StoredMatrix
from ocl_cli.progress import Progress
from ocl_cli.signal.cleaning import Cleaner
from ocl_cli.signal.estimates import with_whole_responses
from ocl_cli.signal.timing import at_moments
from ocl_cli.targets import Target

_MOST_FOR_ONSETS = 6


class Questions(NamedTuple):
    """What the evaluation adds to the reading."""

    control_for: Sequence[str] = ()
    timelines: Path | None = None
    """A folder for the cleaned volumes."""
    seed: int = 0
    target: Target = None
    """The study's own or, where its classes are very many, those as items."""


def read_cohort(
    study: Study,
    names: Sequence[str],
    progress: Progress,
    noise_seed: int | None = None,
    volumes: Path | None = None,
    cues: Collection[str] = (),
    questions: Questions | None = None,
) -> tuple[dict[str, Recording], Cohort]:
    """The participants' recordings and their cohort. With a seed, noise takes the place of every volume.

    With a folder for their cleaned `volumes`, participants with BOLD can give surrogates. `cues` are those of
    the design check that go with the class. Response estimates give surrogates if their timing is among them.
    """
    description = "Reading participants" if noise_seed is None else "Reading the noise control"
    reader = _Reader(study, noise_seed, volumes, cues, questions or Questions())
    # As in `classify`, a localiser or answered questions serve only the participant who is held out.
    differs = study.inputs.calibration_task or study.inputs.calibration_labels
    plain = differs and replace(
        reader, study=study.with_settings(**vars(study.inputs.for_training(study.tasks)))
    )
    recordings, cohort = {}, {}
    for done, name in enumerate(names):
        progress(description, done, len(names))
        recordings[name], one = reader.read(name)
        fingerprint = " ".join([study.fingerprint(name), *reader.questions.control_for])
        cohort[name] = replace(
            one, fingerprint=fingerprint, without_calibration=plain.read(name)[1] if plain else None
        )
    progress(description, len(names), len(names))
    if study.describe(names[0]).classes and not any(one.scored.any() for one in cohort.values()):
        raise DataError(
            "Every labelled sample is used for calibration, so none is left to score.\nCalibrate on fewer."
        )
    return recordings, cohort


@dataclass(frozen=True)
class _Reader:
    study: Study
    noise_seed: int | None
    folder: Path | None
    cues: Collection[str]
    questions: Questions

    def read(self, name: str) -> tuple[Recording, Scorable]:
        models, study = [], self.study

        def model(run: Run, cleaner: Cleaner, volumes: Array, weights: Array | None) -> None:
            assert self.folder is not None
            regressors = Regressors.of(run, study.inputs.hrf, "motion" in self.cues)
            pattern = regressors.mean_pattern(volumes, cleaner)
            models.append(
                RunModel(_stored(volumes, self.folder), cleaner, regressors, run.stored, weights, pattern)
            )

        recording = study.load(name, self.noise_seed, model if self.folder else None)
        design: list[RunModel | EstimatesModel] = [*with_patterns(models)]
        participant, inventory = recording.participant, study.inventory(name)
        if has_timing(self.cues) and participant.kind == "estimates":
            timing = (_timing(inventory.runs, cue, self.cues) for cue in ("time", "duration"))
            design.append(EstimatesModel.of(participant, *timing))
        film, step = participant.shared, study.inputs.shared_step
        starts = _film_starts(film, inventory.shared, step) if film and film.in_time else None
        one = replace(
            as_scorable(recording, self.questions.target),
            design=tuple(design),
            film_starts=starts,
            in_time=self._in_time(name),
        )
        return recording, self._controlled(one, study)

    @cached_property
    def _by_event(self) -> Study:
        return self.study.with_settings(samples="events", event_estimates="mean", rest_as_class=False)

    def _in_time(self, name: str) -> Scorable | None:
        if (folder := self.questions.timelines) is None:
            return None
        timeline = []

        def keep(run: Run, cleaner: Cleaner, volumes: Array, _: Array | None) -> None:
            assert run.timing is not None
            onsets = run.schedule.onsets if run.schedule else np.full(len(run), np.nan)
            if run.schedule and run.design is not None:
                volumes = with_whole_responses(volumes, run.design, cleaner)
            timeline.append(TimedRun(_stored(volumes, folder), run.timing, cleaner.usable, onsets))

        one = as_scorable(self._by_event.load(name, self.noise_seed, keep), self.questions.target)
        return self._controlled(replace(one, timeline=tuple(timeline)), self._by_event)

    def _controlled(self, one: Scorable, study: Study) -> Scorable:
        if not self.questions.control_for:
            return one
        control = Control.of(study.inventory(one.name), self.questions.control_for)
        seed = seed_for(self.questions.seed, "counterbalancing", one.name)
        scored = control.counterbalanced(one.labels, one.scored, one.events, seed)
        one = replace(one, control=control, scored=scored)
        return one.with_samples(np.asarray(one.participant.samples), study.work_dir)


def _stored(volumes: Array, folder: Path) -> StoredMatrix:
    stored = StoredMatrix(folder / f"{uuid.uuid4().hex}.npy", volumes.shape)
    with atomic_path(stored.path) as temporary, temporary.open("wb") as stream:
        np.save(stream, volumes)
    return stored


def _timing(runs: Sequence[Run], cue: str, cues: Collection[str]) -> Array:
    """(T,) NaN where the tables lack it, or it does not go with the class."""
    found = [timing_of(run) if cue in cues else {} for run in runs]
    return np.concatenate(
        [own.get(cue, np.full(len(run), np.nan)) for own, run in zip(found, runs, strict=True)]
    )


def _film_starts(film: Stimulus, parts: Mapping[int, Run], step: float | None) -> Array:
    starts = np.zeros((len(film.moments), len(TRANSIENT_SECONDS)))
    for part, run in parts.items():
        assert run.timing is not None and run.cleaner is not None
        decays = run.cleaner.clean(transients(run.timing))
        decays, moments = at_moments(decays, run.cleaner.usable, run.timing, part, step)
        _, rows, places = np.intersect1d(moments, film.moments, return_indices=True)
        starts[places] = decays[rows]
    return starts


def check_onsets(study: Study, cohort: Cohort, runner: Runner) -> pd.DataFrame:
    """A quick decoder's balanced accuracy at shifts around the given one, on the first few participants."""
    people = [one for one in cohort.values() if one.scored.any()][:_MOST_FOR_ONSETS]
    if len(people) < 2 or people[0].participant.kind == "estimates":
        return pd.DataFrame()
    names, decoder = [one.name for one in people], onset_decoder(people)
    jobs = [partial(_at_shift, study, names, decoder, offset) for offset in ONSET_OFFSETS]
    rows = sorted(row for found in runner.compute(jobs, "Checking the onsets") for row in found)
    return pd.DataFrame(
        rows, columns=["onset_shift", "participant_id", "method", "balanced_accuracy", "given"]
    )


def _at_shift(study: Study, names: Sequence[str], decoder: str, offset: float) -> list[tuple[Any, ...]]:
    shift = study.inputs.onset_shift + offset
    with caught_warnings():
        try:
            shifted = study.with_settings(onset_shift=shift)
            people = [as_scorable(shifted.load(name)) for name in names]
            scores = onset_scores(people, decoder) if all(one.scored.any() for one in people) else []
        except DataError:  # The shift moves events out of their runs.
            return []
    return [
        (shift, f"sub-{name}", decoder, score, not offset) for name, score in zip(names, scores, strict=False)
    ]


def as_scorable(recording: Recording, target: Target = None) -> Scorable:
    """The recording as the evaluation sees it."""
    fields = recording.participant, recording.labels, recording.known, recording.scored, recording.events
    return Scorable(*fields, target=target)

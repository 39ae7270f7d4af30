"""Participants made from arrays."""

import numpy as np

from ocl_cli.evaluation.cohort import Scorable
from ocl_cli.participant import UNKNOWN, Participant, is_class


def scorable(labels, runs=None, events=None, name="01", kind="estimates", samples=None):
    labels = np.array(labels, dtype=object)
    count = len(labels)
    samples = np.zeros((count, 2), np.float32) if samples is None else samples
    runs = np.zeros(count, int) if runs is None else np.array(runs)
    participant = Participant(name, samples, runs, np.ones(count, bool), np.arange(samples.shape[1]), kind)
    events = np.arange(count) if events is None else np.array(events)
    return Scorable(participant, labels, None, is_class(labels), events)


def cohort_of(people, calibrated=False):
    """By name; with `calibrated`, the first run gives its labels."""
    cohort = {}
    for person in people:
        participant = person.participant
        given = (participant.runs == participant.runs[0]) & calibrated
        known = np.where(given, person.labels, UNKNOWN) if calibrated else None
        events = np.arange(len(participant))
        cohort[participant.name] = Scorable(
            participant, person.labels, known, person.has_class & ~given, events
        )
    return cohort

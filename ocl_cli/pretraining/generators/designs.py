"""Random experiments for pretraining: blocks, events or scenes, blurred by a haemodynamic response."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ocl_cli.pretraining.generators.views import Draw

RECENT_EVENTS = 14
"""A volume responds to this many of the latest events; earlier ones have faded."""
_TABLE_STEP, _TABLE_SECONDS = 0.1, 40.0


class Design(NamedTuple):
    """B series of T volumes, each with its E latest events."""

    runs: Tensor
    """(B, T)."""
    times: Tensor
    """(B, T) seconds from the start of the run."""
    labels: Tensor
    """(B, T) by the rule that labels real volumes; the number of classes for rest."""
    event_classes: Tensor
    """(B, events)."""
    recent: Tensor
    """(B, T, E) which events."""
    responses: Tensor
    """(B, T, E) the response to each, which for the usual event of the series peaks at about 1."""


def random_design(draw: Draw, class_counts: Tensor, intervals: Tensor, rows: int) -> Design:
    """One design for each of `class_counts` (B, 1), sampled every `intervals` (B, 1) seconds."""
    count = len(class_counts)
    onsets, durations, usual = _timing(draw, intervals, rows)
    classes = _classes(draw, class_counts, rows)
    row = torch.arange(rows, device=draw.device)
    clock = row * intervals
    latest = torch.searchsorted(onsets, clock + 2).unsqueeze(-1) - 1
    recent = latest - torch.arange(RECENT_EVENTS, device=draw.device)
    begun, recent = recent >= 0, recent.clamp_min(0)
    elapsed, lengths = clock[..., None] - _of_events(onsets, recent), _of_events(durations, recent)

    share, strongest = (begun * _response(elapsed, lengths) / _of_events(_peak(durations), recent)).max(-1)
    labels = _of_events(classes, recent).gather(-1, strongest[..., None])[..., 0]
    labels = torch.where(share > 0.5, labels, class_counts)

    # A real response is earlier or later, and faster or slower, than the canonical one, and may adapt.
    delay, speed = 0.8 * draw.normal(count, 1, 1), draw.log_uniform(0.85, 1.2, count, 1, 1)
    actual = _response((elapsed - 5 - delay) * speed + 5, lengths * speed)
    adapting = torch.exp(-draw.uniform(-0.02, 0.03, count, 1, 1).relu() * elapsed.clamp(0, 30))
    responses = begun * actual * adapting / _peak(usual)[..., None]

    run_rows = (rows / draw.uniform(1, 4.5, count, 1).floor()).ceil().long()
    return Design(row // run_rows, (row % run_rows) * intervals, labels, classes, recent, responses)


def _of_events(values: Tensor, recent: Tensor) -> Tensor:
    """Each volume's recent events' `values` (B, events), as (B, T, E)."""
    return values.gather(1, recent.flatten(1)).view_as(recent)


def _timing(draw: Draw, intervals: Tensor, events: int) -> tuple[Tensor, Tensor, Tensor]:
    """Onsets and durations (B, events), and the usual duration (B, 1)."""
    count = len(intervals)
    blocks = draw.chance(0.55, count, 1)
    usual = torch.where(blocks, draw.log_uniform(6, 40, count, 1), draw.log_uniform(0.4, 6, count, 1))
    variation = draw.chance(0.35, count, 1) * draw.uniform(0, 0.7, count, 1)
    durations = usual * (variation * draw.normal(count, events)).exp()
    pause = torch.where(blocks, draw.log_uniform(4, 24, count, 1), draw.log_uniform(1.5, 16, count, 1))
    pause = pause * ~(blocks & draw.chance(0.25, count, 1))
    jitter = draw.chance(0.6, count, 1) * draw.uniform(0, 0.6, count, 1)
    pauses = pause * (jitter * draw.normal(count, events)).exp()
    steps = torch.maximum(durations + pauses, intervals.clamp_min(2))
    return pad(steps.cumsum(1)[:, :-1], (1, 0)) + draw.uniform(-6, 10, count, 1), durations, usual


def _classes(draw: Draw, class_counts: Tensor, events: int) -> Tensor:
    """Each event's class: drawn freely, or in rounds that hold every class once."""
    count = len(class_counts)
    free = (draw.uniform(0, 1, count, events) * class_counts).long()
    rounds = torch.arange(events, device=draw.device) // class_counts
    balanced = (rounds + draw.uniform(0, 0.99, count, events)).argsort(1) % class_counts
    return torch.where(draw.chance(0.5, count, 1), balanced, free % class_counts)


def _response(elapsed: Tensor, durations: Tensor) -> Tensor:
    """The canonical response to a stimulus of this duration, this long after its onset."""
    table = _step_response(elapsed.device)

    def rise(seconds: Tensor) -> Tensor:
        return table[(seconds / _TABLE_STEP).round().long().clamp(0, len(table) - 1)]

    return rise(elapsed) - rise(elapsed - durations)


def _peak(durations: Tensor) -> Tensor:
    moments = torch.arange(5.0, 13.0, device=durations.device)
    return _response(moments, durations[..., None].clamp_min(2 * _TABLE_STEP)).amax(-1)


@cache
def _step_response(device: torch.device) -> Tensor:
    """The integral of SPM's double-gamma response."""
    seconds = torch.arange(0, _TABLE_SECONDS, _TABLE_STEP)
    peak, undershoot = (torch.special.gammainc(torch.tensor(shape), seconds) for shape in (6.0, 16.0))
    return (peak - undershoot / 6).to(device)

"""The realistic generator: class evidence, as the anchor would compute it from noisy BOLD.

The published generator's groups become class patterns, shown in a random design. A view is one participant,
who has the study's patterns, but their own order, signal strength and noise. The anchor undoes each view's
rotation and keeps only the patterns' span, so the simulation is made in that span from the start.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from ocl_cli.pretraining.generators.designs import Design, random_design
from ocl_cli.pretraining.generators.views import Draw, Views

COLUMNS = (8, 16, 16, 16, 32, 128)
"""A batch has one of these widths. It holds studies with fewer classes too, padded with zeros."""
STRENGTH = (0.5, 6.0)
"""The length of a class's own pattern, in standard deviations of one volume's noise."""
OVERCONFIDENCE = (0.7, 3.0)


def class_evidence(draw: Draw, count: int, views: int, rows: int, columns: int | None = None) -> Views:
    """`views` participants from each of `count` studies. Column c is the evidence for label c."""
    columns = columns or int(draw.host.choice(COLUMNS))

    def shared(values: Tensor) -> Tensor:
        return values.repeat_interleave(views, dim=0)

    class_counts = shared(draw.log_uniform(max(2, columns // 4), columns - 0.01, count, 1).long())
    intervals = shared(0.5 + 2.6 * draw.uniform(0, 1, count, 1))
    patterns = shared(_patterns(draw, class_counts[::views], columns))
    strength = (
        shared(draw.log_uniform(*STRENGTH, count, 1, 1)) * (0.2 * draw.normal(count * views, 1, 1)).exp()
    )

    design = random_design(draw, class_counts, intervals, rows)
    usable = ~draw.chance(draw.uniform(-0.2, 0.15, count * views, 1), count * views, rows)
    noise = _noise(draw, intervals, rows, columns)
    measured = _cleaned(strength * _signal(draw, design, patterns) + noise, design, usable)
    evidence = _read_out(draw, measured, patterns, class_counts) * usable[..., None]
    errors = _timing_errors(draw, count * views)
    return Views(evidence, design.runs, design.times, usable, design.labels, class_counts[:, 0], errors)


def log_odds(draw: Draw, count: int, rows: int, columns: int) -> Views:
    """`count` views for the published network: that evidence as log-odds, in half the batches without times.

    The anchor is calibrated for whole blocks, so single volumes are up to a few times too sure.
    """
    views = class_evidence(draw, count, 1, rows, columns)
    exists = torch.arange(columns, device=draw.device) <= views.class_counts[:, None, None]
    right = views.values.gather(-1, views.labels[..., None])
    mean = views.values.sum(-1, keepdim=True) / exists.sum(-1, keepdim=True)
    variance = ((views.values - mean).square() * exists).sum((1, 2), True) / (rows * exists.sum(-1, True))
    # For Gaussian evidence, the log-odds are its margin over its variance.
    gain = (right - mean).mean(1, keepdim=True).clamp_min(1e-3) / variance
    values = (views.values * gain * draw.log_uniform(*OVERCONFIDENCE, count, 1, 1)).masked_fill(~exists, -1e4)
    times = views.times if draw.host.random() < 0.5 else None
    return views._replace(values=values, times=times, timing_errors=None)


def _timing_errors(draw: Draw, count: int) -> Tensor:
    """A new participant's design is mostly that of the training participants, but not always."""
    errors = torch.where(draw.chance(0.05, count), 1.0, 0.1) * draw.normal(count)
    return errors.masked_fill(draw.chance(0.1, count), torch.nan)


def _patterns(draw: Draw, class_counts: Tensor, columns: int) -> Tensor:
    """(B, classes, columns): a part of the class's own, one shared with similar classes, one with all."""
    count = len(class_counts)
    own = torch.eye(columns, device=draw.device) * (0.15 * draw.normal(count, columns, 1)).exp()
    similar = normalize(draw.normal(count, columns, 2), dim=-1) @ normalize(
        draw.normal(count, 2, columns), dim=-1
    )
    common = torch.eye(columns, device=draw.device)[-1] * draw.uniform(0, 2.5, count, 1, 1)
    exists = torch.arange(columns, device=draw.device) < class_counts
    return (own + draw.uniform(0, 1, count, 1, 1) * similar + common) * exists[..., None]


def _signal(draw: Draw, design: Design, patterns: Tensor) -> Tensor:
    """Each event evokes its class's pattern, at its own amplitude and with a deviation of its own."""
    (count, events), columns = design.event_classes.shape, patterns.shape[-1]
    amplitudes = (draw.uniform(0, 0.45, count, 1) * draw.normal(count, events)).exp()
    evoked = patterns.gather(1, design.event_classes[..., None].expand(-1, -1, columns))
    evoked = amplitudes[..., None] * evoked + draw.uniform(0, 0.35, count, 1, 1) * draw.normal(*evoked.shape)
    regressors = torch.zeros(count, design.runs.shape[1], events, device=draw.device)
    return regressors.scatter_add(2, design.recent, design.responses) @ evoked


def _noise(draw: Draw, intervals: Tensor, rows: int, columns: int) -> Tensor:
    """White noise plus a fast and a slow autoregressive part, in a level that varies and sometimes spikes."""
    count = len(intervals)
    frequencies = torch.fft.rfftfreq(2 * rows, device=draw.device)
    power = draw.uniform(0.15, 1, count, 1)
    for share, seconds in ((0.8, (1.0, 5.0)), (0.3, (5.0, 40.0))):
        decay = torch.exp(-intervals / draw.log_uniform(*seconds, count, 1))
        spectrum = (1 - decay**2) / (1 + decay**2 - 2 * decay * torch.cos(2 * torch.pi * frequencies))
        power = power + share * draw.uniform(0, 1, count, 1) ** 2 * spectrum
    gain = (power / power.mean(-1, keepdim=True)).sqrt()[:, None]
    noise = torch.fft.irfft(torch.fft.rfft(draw.normal(count, columns, 2 * rows)) * gain)[..., :rows].mT
    level = (draw.uniform(0, 0.25, count, 1, 1) * draw.normal(count, rows, 1)).exp()
    spikes = 1 + 2 * draw.chance(draw.uniform(-0.02, 0.02, count, 1, 1), count, rows, 1)
    return (
        noise * level * spikes * (draw.uniform(0, 0.25, count, 1, 1) * draw.normal(count, 1, columns)).exp()
    )


def _cleaned(measured: Tensor, design: Design, usable: Tensor) -> Tensor:
    """Without each run's mean."""
    members = one_hot(design.runs, 4).float()
    weights = normalize(members * usable[..., None], p=1, dim=1)
    return measured - members @ (weights.mT @ measured)


def _read_out(draw: Draw, measured: Tensor, patterns: Tensor, class_counts: Tensor) -> Tensor:
    """Evidence for each class and for rest, from imperfect patterns, decorrelated to a random degree."""
    count, columns, _ = patterns.shape
    states = (torch.arange(columns, device=draw.device) <= class_counts).float()[..., None]
    estimates = patterns + draw.uniform(0, 0.6, count, 1, 1) * draw.normal(*patterns.shape) / columns**0.5
    estimates = (estimates - (estimates * states).sum(1, keepdim=True) / states.sum(1, keepdim=True)) * states
    ridge = draw.log_uniform(0.1, 30, count, 1, 1) * torch.eye(columns, device=draw.device)
    lower = torch.linalg.cholesky_ex(estimates @ estimates.mT + ridge).L
    halfway = torch.linalg.solve_triangular(lower, estimates, upper=False)
    return measured @ torch.linalg.solve_triangular(lower.mT, halfway, upper=True).mT

"""Figures of the result tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ocl_cli.evaluation.cross_validation.tasks import METHODS
from ocl_cli.evaluation.tables import summarise
from ocl_cli.participant import Array
from ocl_cli.report.canvas import ALARM, FAINT, INK, MUTED, OURS, WIDTH, colours, panels, short

_CONTROL_MARKERS = {"noise": "x", "permuted": "+", "design": "1"}
_MOST_TICKS, _MOST_NUMBERED = 25, 8


def scores_figure(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Every participant's score under every method, with the means and the controls."""
    summary, scores = tables["summary"], tables["scores"].query("control == 'none'")
    means = summary[summary.control == "none"].reset_index(drop=True)
    figure, (axes,) = panels(1, 1.0 + 0.42 * len(means))
    for place, row in enumerate(means.itertuples()):
        colour = OURS if row.method == "ocl" else MUTED
        values = scores[scores.method == row.method].balanced_accuracy
        spread = place + np.linspace(-0.16, 0.16, len(values))
        axes.scatter(
            values, spread, s=20, color=colour, alpha=0.35, linewidths=0, label="participant", clip_on=False
        )
        axes.plot([row.low, row.high], [place, place], color=colour, linewidth=2)
        axes.plot(row.balanced_accuracy, place, "D", color=colour, label="mean, 95% interval", clip_on=False)
    places = dict(zip(means.method, means.index, strict=True))
    for row in tables["controls"][tables["controls"].method.isin(list(places))].itertuples():
        style = {"color": ALARM if row.flagged else INK, "label": f"{row.control} control"}
        axes.plot(row.balanced_accuracy, places[row.method], _CONTROL_MARKERS[str(row.control)], **style)
    axes.axvline(means.balanced_chance[0], color=MUTED, linestyle=":", label="chance")
    axes.set(xlim=(0, 1), ylim=(len(means) - 0.5, -0.5), xlabel="balanced accuracy")
    axes.set_yticks(means.index, means.method, color=INK, size=10)
    axes.grid(axis="x", color=FAINT, linewidth=0.5)
    _legend(figure, axes)
    return figure


def confusion_figure(confusions: pd.DataFrame) -> Figure:
    """For ocl and up to three other methods, the share of each class that went to each."""
    methods = list(confusions.method.unique())[:4]
    classes = sorted({*confusions.trial_type, *confusions.predicted})
    width = min(WIDTH, 1 + 3.2 * len(methods))
    figure, row = panels(len(methods), 1 + (width - 1) / len(methods), width, sharey=True)
    for axes, method in zip(row, methods, strict=True):
        counts = confusions[confusions.method == method].groupby(["trial_type", "predicted"]).n_samples.sum()
        matrix = counts.unstack(fill_value=0).reindex(index=classes, columns=classes, fill_value=0).to_numpy()
        draw_matrix(axes, matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1), classes, "Blues", 0, 1)
        axes.set(title=method, xlabel="predicted")
    row[0].set_ylabel("true class")
    return figure


def draw_matrix(
    axes: Any, matrix: Array, classes: list[str], colour_map: str, low: float, high: float
) -> Any:
    """A class by class matrix, with names and numbers as far as they fit."""
    image = axes.imshow(matrix, cmap=colour_map, vmin=low, vmax=high)
    ticks = range(0, len(classes), 1 + (len(classes) - 1) // _MOST_TICKS)
    names, size = [short(classes[tick]) for tick in ticks], 8 if len(ticks) <= 12 else 5.5
    axes.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", size=size)
    axes.set_yticks(ticks, names, size=size)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if len(classes) <= _MOST_NUMBERED:
        for (y, x), value in np.ndenumerate(matrix):
            colour = "white" if abs(value) > 0.6 * high else INK
            axes.text(
                x, y, f"{value:.2f}", ha="center", va="center", color=colour, size=min(9, 48 / len(classes))
            )
    return image


def reliability_figure(bands: pd.DataFrame) -> Figure:
    """Accuracy against confidence."""
    figure, (axes,) = panels(1, 3.2, WIDTH / 2)
    axes.plot([0, 1], [0, 1], color=MUTED, linestyle=":")
    axes.plot(bands.confidence, bands.accuracy, color=OURS)
    sizes = 15 + 250 * bands.n_samples / bands.n_samples.sum()
    axes.scatter(bands.confidence, bands.accuracy, s=sizes, color=OURS, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="confidence", ylabel="share that is right")
    return figure


def onset_figure(onsets: pd.DataFrame) -> Figure:
    """The diagnostic decoder's accuracy against the onset shift."""
    figure, (axes,) = panels(1, 2.8, WIDTH * 0.7)
    wide = onsets.pivot(index="onset_shift", columns="participant_id", values="balanced_accuracy")
    axes.plot(wide.index, wide.to_numpy(), color=FAINT, label="participant")
    axes.plot(wide.index, wide.mean(axis=1), "o-", color=OURS, label="mean")
    for shift in onsets[onsets.given].onset_shift.unique():
        axes.axvline(shift, color=MUTED, linestyle=":", label="the shift that was scored")
    axes.set(xticks=wide.index, xlabel="onset shift (s)", ylabel="balanced accuracy")
    _legend(figure, axes)
    return figure


def study_figure(rows: pd.DataFrame, level_name: str, connected: bool) -> Figure:
    """One study's mean scores at each level, with their intervals."""
    figure, (axes,) = panels(1, 2.9)
    places = {level: place for place, level in enumerate(rows.level.unique())}
    lines = summarise(rows, ["method", "control", "level"]).groupby(["method", "control"], sort=False)
    palette = colours(list(METHODS))
    for index, ((method, control), line) in enumerate(lines):
        x = line.level.map(places) + 0.04 * (index - (len(lines) - 1) / 2)
        spans = [line.balanced_accuracy - line.low, line.high - line.balanced_accuracy]
        style = ("o" if control == "none" else "x") + "-" * connected
        label = method if control == "none" else f"{method} on noise"
        axes.errorbar(
            x,
            line.balanced_accuracy,
            spans,
            fmt=style,
            color=palette[str(method)],
            elinewidth=0.7,
            label=label,
        )
    axes.axhline(rows.balanced_chance.mean(), color=MUTED, linestyle=":", label="chance")
    axes.set_xticks(list(places.values()), list(places))
    axes.set(ylim=(0, 1.02), xlabel=level_name, ylabel="balanced accuracy")
    _legend(figure, axes)
    return figure


def _legend(figure: Figure, axes: Any) -> None:
    """Above the figure, with each label once."""
    first: dict[str, Any] = {}
    for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
        first.setdefault(label, handle)
    figure.legend(first.values(), first.keys(), loc="outside upper center", ncols=len(first))

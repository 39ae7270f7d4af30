"""Figures of what the models learnt. Each function returns None where there is nothing to show."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

from ocl_cli.evaluation.baselines.voxels import Voxels
from ocl_cli.evaluation.cohort import Cohort
from ocl_cli.evaluation.results import Results
from ocl_cli.participant import Array
from ocl_cli.report.canvas import FAINT, MUTED, OURS, WIDTH, colours, panels, short
from ocl_cli.report.score_figures import draw_matrix, matrix_side
from ocl_cli.settings.evaluation import TrialSettings

_MOST_PARTICIPANTS, _MOST_POINTS, _MOST_IN_LEGEND = 12, 1200, 12


def embedding_figure(results: Results, cohort: Cohort) -> Figure:
    """The held-out participants' samples as voxels, after the linear alignment and after the encoder."""
    classes = next(iter(results.models.values()))["classes"]
    names = [name for name, model in results.models.items() if model["classes"] == classes][
        :_MOST_PARTICIPANTS
    ]
    people = [cohort[name] for name in names]
    step = 1 + sum(len(one.truth) for one in people) // _MOST_POINTS
    # Drawn at random, since a fixed stride could meet one class only.
    rows = [np.random.default_rng(0).permutation(len(one.truth))[::step] for one in people]
    voxels = Voxels(people, TrialSettings())
    stages = {
        "Voxels, before alignment": np.vstack(
            [voxels.embed(m.participant)[m.scored][r] for m, r in zip(people, rows, strict=True)]
        )
    }
    details = [results.predictions[name].details for name in names]
    for title, key in (("After the linear alignment", "anchor"), ("After the encoder", "embedding")):
        found = [one[key] for one in details if key in one]
        if len({part.shape[1] for part in found}) == 1:
            stages[title] = np.vstack([part[r] for part, r in zip(found, rows, strict=True)])
    labels = np.concatenate([one.truth[r] for one, r in zip(people, rows, strict=True)])
    palette = colours(sorted(set(labels)))
    figure, row = panels(len(stages), 3.3)
    for axes, (title, samples) in zip(row, stages.items(), strict=True):
        points = _plane(samples)
        axes.scatter(
            *points.T, c=[palette[label] for label in labels], s=9, alpha=0.7, linewidths=0, rasterized=True
        )
        axes.set(title=title, xticks=[], yticks=[])
    if len(palette) <= _MOST_IN_LEGEND:
        handles = [row[0].scatter([], [], color=colour, s=20) for colour in palette.values()]
        # The space keeps matplotlib from hiding names that start with an underscore.
        figure.legend(handles, [f" {short(name)}" for name in palette], loc="outside lower center", ncols=6)
    return figure


def training_figure(results: Results) -> Figure | None:
    """The losses of every fold's encoder."""
    histories = [model["history"] for model in results.models.values() if len(model["history"]) > 1]
    if not histories:
        return None
    figure, row = panels(2, 2.6)
    for axes, key in zip(row, ("training_loss", "validation_loss"), strict=True):
        for history in histories:
            steps = [step for step in history if step[key] is not None]
            axes.plot(
                [step["iteration"] for step in steps],
                [step[key] for step in steps],
                ".-",
                color=OURS,
                alpha=0.5,
            )
        axes.set(title=key.replace("_", " ").capitalize(), xlabel="iteration")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def geometry_figure(results: Results) -> Figure | None:
    """The similarity between classes, averaged over the folds that have the most classes."""
    models = [model for model in results.models.values() if model["geometry"] is not None]
    if not models:
        return None
    classes = max((model["classes"] for model in models), key=len)
    matrix = np.mean([model["geometry"] for model in models if model["classes"] == classes], axis=0)
    side = matrix_side(len(classes))
    figure, (axes,) = panels(1, side, side + 1.4)
    limit = max(float(np.abs(matrix).max()), 1e-6)
    image = draw_matrix(axes, matrix, classes, "RdBu_r", -limit, limit)
    figure.colorbar(image, shrink=0.8, label="similarity").outline.set_visible(False)
    return figure


def attention_figure(results: Results) -> Figure | None:
    """The encoder's attention to each lag in time."""
    curves = [one.details["attention"] for one in results.predictions.values() if "attention" in one.details]
    if not curves:
        return None
    figure, (axes,) = panels(1, 2.6, WIDTH * 0.7)
    for lags, weights in curves:
        axes.plot(lags, weights, color=FAINT)
    axes.plot(
        curves[0][0], np.mean([np.interp(curves[0][0], *curve) for curve in curves], axis=0), color=OURS
    )
    axes.axvline(0, color=MUTED, linestyle=":")
    axes.set(xlabel="time from the decoded volume (s)", ylabel="attention weight")
    return figure


def _plane(points: Array) -> Array:
    """The first two principal components. The points are overwritten, as a whole brain's are large."""
    if min(points.shape) < 2 or not np.ptp(points, axis=0).any():
        return np.zeros((len(points), 2))
    return PCA(2, copy=False, random_state=0).fit_transform(points)

"""Fill the template of `report.html`: one file that needs no network and runs no script."""

import base64
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from ocl_cli import __version__
from ocl_cli.evaluation.cross_validation.tasks import METHODS
from ocl_cli.evaluation.design.check import describe_design
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.statistics import calibration_error
from ocl_cli.evaluation.tables import FILM_CORRELATIONS, summarise
from ocl_cli.report import model_figures, score_figures
from ocl_cli.report.canvas import as_svg, styled
from ocl_cli.report.methods import Methods, proportions_prior
from ocl_cli.report.verdict import better_shift, verdict

Embed = Callable[[str, Figure], str]
"""From a figure and its name to the `src` of its image."""

FIGURES = ("scores", "confusions", "reliability", "onsets", "embeddings", "training", "geometry", "attention")
"""The names of those that a report may have, besides one for each study and for each participant's maps."""

_STUDIES = {
    "ablations": (
        "Ablations",
        "",
        "The last four start from random weights, so compare them with the random start.",
    ),
    "added-noise": (
        "Added noise",
        "signal-to-noise ratio",
        "White noise is added to everybody's cleaned samples, relative to each voxel's variance.",
    ),
    "voxels": ("Number of voxels", "voxels", "Voxels are ranked on each fold's training participants alone."),
    "time-points": (
        "Number of time points",
        "share of the data",
        "Everybody keeps their first runs, and the start of the shared stimulus.",
    ),
    "calibration": (
        "Number of calibration runs",
        "calibration runs",
        "The held-out participant's first runs give their labels; every level scores the same later runs.",
    ),
    "films": (
        "Film",
        "",
        "Participants are aligned on the first half. In the second, each nine-volume segment is matched to "
        "the training participants' mean. The correlation in the shared space depends on its number of "
        "dimensions, which differs by method. That of predicted with real data is per voxel, and does not.",
    ),
}


def render_report(
    title: str,
    results: Results,
    experiment: Experiment,
    methods: Methods,
    maps: Mapping[str, tuple[Any, Sequence[str]]],
    save: Callable[[str, str], object],
) -> str:
    """The page. `maps` holds a 4D image and its classes for each participant who is to be shown.

    `save` is given each figure's name and SVG.
    """
    embed = embedder(save)
    with styled():
        return template("report.html").render(
            title=title,
            version=__version__,
            results=results,
            verdict=verdict(results),
            methods=methods,
            descriptions={name: method.description for name, method in METHODS.items()},
            studies=[
                _study(str(name), rows, embed) for name, rows in results.studies.groupby("study", sort=False)
            ],
            decoding=None if results.scores.empty else _decoding(results, experiment, embed),
            maps={
                name: embed(f"maps_sub-{name}", model_figures.map_figure(*shown))
                for name, shown in maps.items()
            },
        )


def embedder(save: Callable[[str, str], object]) -> Embed:
    """As an image, a figure can neither run a script nor load a file. `save` gets its name and SVG."""

    def embed(name: str, figure: Figure) -> str:
        save(name, svg := as_svg(figure))
        return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()

    return embed


def template(name: str) -> Template:
    """A page that escapes all text."""
    environment = Environment(
        loader=PackageLoader("ocl_cli.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "p_value": _p_value, "rows": _rows, "prose": _prose}
    return environment.get_template(name)


def _decoding(results: Results, experiment: Experiment, embed: Embed) -> dict[str, Any]:
    """What only an evaluation with labels has."""
    figures = {
        "scores": score_figures.scores_figure(results),
        "confusions": score_figures.confusion_figure(results.confusions),
        "reliability": score_figures.reliability_figure(results.reliability),
        "onsets": None if results.onsets.empty else score_figures.onset_figure(results.onsets),
        "embeddings": model_figures.embedding_figure(results, experiment.cohort),
        "training": model_figures.training_figure(results),
        "geometry": model_figures.geometry_figure(results),
        "attention": model_figures.attention_figure(results),
    }
    real = results.scores[results.scores.control == "none"]
    methods = list(real.method.unique())
    notes: dict[str, list[str]] = {}
    for name, prediction in results.predictions.items():
        for note in prediction.details["notes"]:
            notes.setdefault(str(note), []).append(f"sub-{name}")
    return {
        "design": describe_design(results.design),
        "prior": proportions_prior(results, experiment.settings),
        "figures": {name: figure and embed(name, figure) for name, figure in figures.items()},
        "controls": {(row["method"], row["control"]): row for row in _rows(results.controls)},
        "participants": real.pivot(index="participant_id", columns="method", values="balanced_accuracy")[
            methods
        ],
        "folds": real.pivot_table("balanced_accuracy", "fold", "method", sort=False)[methods],
        "ambiguous": [f"sub-{name}" for name, one in results.predictions.items() if one.details["ambiguous"]],
        "notes": notes,
        "calibration_error": calibration_error(results.reliability),
        "better_shift": better_shift(results),
        "seconds": results.timing.groupby("method").seconds.median().to_dict(),
        "chosen": results.search[results.search.chosen.astype(bool)]
        .groupby(["method", "settings"], sort=False)
        .size(),
    }


def _study(name: str, rows: pd.DataFrame, embed: Embed) -> dict[str, Any]:
    title, level_name, explanation = _STUDIES[name]
    keys = ["level", "method", "control"]
    table = summarise(rows, keys).merge(rows.groupby(keys, as_index=False)[FILM_CORRELATIONS].mean())
    figure = None if name == "films" else score_figures.study_figure(rows, level_name, bool(level_name))
    image = figure and embed(f"study_{name}", figure)
    return {"title": title, "explanation": explanation, "figure": image, "table": table}


def _rows(table: pd.DataFrame) -> list[Any]:
    return table.to_dict("records")


def _prose(text: str) -> Markup:
    """Escaped text, with its flags set as code so that no line breaks within one."""
    return Markup(re.sub(r"--[a-z][a-z-]+", r"<code>\g<0></code>", str(escape(text))))


def _number(value: float, form: str = ".2f") -> str:
    return format(value, form) if math.isfinite(value) else "n/a"


def _p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"

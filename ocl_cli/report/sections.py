"""The sections of the report: which ones these results have, and the figures and values of each."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ocl_cli.evaluation.analyses.maps import GroupMaps
from ocl_cli.evaluation.design.check import describe_design
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.statistics import LEVEL, calibration_error
from ocl_cli.evaluation.tables import FILM_CORRELATIONS, summarise
from ocl_cli.report import brain_figures, model_figures, score_figures
from ocl_cli.report.methods import proportions_prior
from ocl_cli.report.verdict import better_shift

_OF_SCORES, _OF_MAPS = (
    ("scores", "confusions", "reliability", "onsets"),
    ("accuracy", "significant", "patterns"),
)
FIGURES = {
    "mask": (*_OF_SCORES, "embeddings", "training", "geometry", "attention"),
    "regions": (*_OF_SCORES, *_OF_MAPS, "regions", "pairs"),
    "spheres": _OF_MAPS,
}
"""The names of those that a report may have. The mask's also has those of studies and participants' maps."""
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


class Pictures(NamedTuple):
    """The maps that can be drawn. Those of classes are a 4D image with the classes' names."""

    group: GroupMaps | None = None
    patterns: tuple[Any, Sequence[str]] | None = None
    participants: Mapping[str, tuple[Any, Sequence[str]]] = {}


class Section(NamedTuple):
    """The name of a template in `sections`, and what it shows besides the results' tables."""

    name: str
    figures: Mapping[str, Figure | None] = {}
    values: Mapping[str, Any] = {}


def sections(results: Results, experiment: Experiment, pictures: Pictures) -> Iterator[Section]:
    """In the order of the page."""
    whole, has_scores = results.whole, not results.ours.empty
    if results.unit != "mask":
        yield _where(results, experiment, pictures)
    if results.unit == "regions":
        yield _regions(results)
        yield Section("pairs", {"pairs": brain_figures.pairs_figure(results.ours, results.tables["pairs"])})
    if results.unit == "spheres":
        yield Section("peaks")
        yield Section("controls", values={"mean": _mean(results)})
    elif has_scores:
        yield _scores(results, experiment)
        if results.our_tests:
            yield Section("tests")
    if sentences := describe_design(whole["design"]):
        yield Section("design", values={"sentences": sentences})
    if has_scores and results.unit != "spheres":
        yield _participants(results)
        yield _errors(whole)
    if has_scores and results.unit == "mask":
        yield _model(results, experiment)
    if not (onsets := whole["onsets"]).empty:
        figures = {"onsets": score_figures.onset_figure(onsets)}
        yield Section("onsets", figures, {"better_shift": better_shift(onsets)})
    if maps := pictures.participants:
        yield Section("maps", {f"maps_sub-{name}": model_figures.map_figure(*maps[name]) for name in maps})
    if not whole["studies"].empty:
        yield _studies(whole["studies"])


def _mean(results: Results) -> pd.Series:
    return results.whole["summary"].query("method == 'ocl' and control == 'none'").iloc[0]


def _where(results: Results, experiment: Experiment, pictures: Pictures) -> Section:
    figures: dict[str, Figure | None] = {}
    if maps := pictures.group:
        places, chance = experiment.places, _mean(results).balanced_chance
        passes = (maps.p < LEVEL) & (maps.accuracy > chance)
        draw = partial(
            brain_figures.brain_figure, maps, chance=chance, is_mni=places.is_mni, meshes=places.meshes
        )
        figures["accuracy"] = draw(np.ones_like(passes))
        figures["significant"] = draw(passes) if results.our_tests and not passes.all() else None
        figures["patterns"] = model_figures.map_figure(*pictures.patterns) if pictures.patterns else None
    return Section("where", figures)


def _regions(results: Results) -> Section:
    """ocl's rows, each with the means of the baselines and of ocl's controls."""
    others, controls = (
        results.places.query("method != 'ocl'"),
        results.tables["controls"].query("method == 'ocl'"),
    )
    unavailable = results.tables["unavailable"]
    unavailable = unavailable[unavailable.region.isin(results.places.region)]
    values = {
        "baselines": list(others.method.unique()),
        "controls": list(controls.control.unique()),
        "beside": {
            **others.set_index(["region", "method"]).balanced_accuracy.to_dict(),
            **controls.set_index(["region", "control"]).balanced_accuracy.to_dict(),
        },
        "flagged": set(controls[controls.flagged].set_index(["region", "control"]).index),
        # What is missing in `all` too is listed with its scores.
        "unavailable": unavailable[~unavailable.name.isin(results.whole["unavailable"].name)].drop_duplicates(
            "name"
        ),
        "drawn": brain_figures.MOST_RANKED,
    }
    return Section("regions", {"regions": brain_figures.ranking_figure(results)}, values)


def _scores(results: Results, experiment: Experiment) -> Section:
    whole, search = results.whole, results.whole["search"]
    values = {
        "mean": _mean(results),
        "prior": proportions_prior(results, experiment.settings),
        "controls": {(row["method"], row["control"]): row for row in whole["controls"].to_dict("records")},
        "seconds": whole["timing"].groupby("method").seconds.median().to_dict(),
        "chosen": search[search.chosen.astype(bool)].groupby(["method", "settings"], sort=False).size(),
    }
    return Section("scores", {"scores": score_figures.scores_figure(whole)}, values)


def _participants(results: Results) -> Section:
    real = results.whole["scores"].query("control == 'none'")
    methods = list(real.method.unique())
    notes: dict[str, list[str]] = {}
    for name, prediction in results.predictions.items():
        for note in prediction.details["notes"]:
            notes.setdefault(str(note), []).append(f"sub-{name}")
    values = {
        "participants": real.pivot(index="participant_id", columns="method", values="balanced_accuracy")[
            methods
        ],
        "folds": real.pivot_table("balanced_accuracy", "fold", "method", sort=False)[methods],
        "ambiguous": [f"sub-{name}" for name, one in results.predictions.items() if one.details["ambiguous"]],
        "notes": notes,
    }
    return Section("participants", values=values)


def _errors(whole: Mapping[str, pd.DataFrame]) -> Section:
    figures = {
        "confusions": score_figures.confusion_figure(whole["confusions"]),
        "reliability": score_figures.reliability_figure(whole["reliability"]),
    }
    return Section("errors", figures, {"calibration_error": calibration_error(whole["reliability"])})


def _model(results: Results, experiment: Experiment) -> Section:
    figures = {
        "embeddings": model_figures.embedding_figure(results, experiment.cohort),
        "training": model_figures.training_figure(results),
        "geometry": model_figures.geometry_figure(results),
        "attention": model_figures.attention_figure(results),
    }
    return Section("model", figures)


def _studies(table: pd.DataFrame) -> Section:
    figures, studies, keys = {}, [], ["level", "method", "control"]
    for name, rows in table.groupby("study", sort=False):
        title, level_name, explanation = _STUDIES[str(name)]
        means = summarise(rows, keys).merge(rows.groupby(keys, as_index=False)[FILM_CORRELATIONS].mean())
        studies.append({"name": name, "title": title, "explanation": explanation, "table": means})
        if name != "films":
            figures[f"study_{name}"] = score_figures.study_figure(rows, level_name, bool(level_name))
    return Section("studies", figures, {"studies": studies})

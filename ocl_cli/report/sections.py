"""The sections of the report: which ones these results have, and the figures and values of each."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ocl_cli.evaluation.design.check import describe_design
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.statistics import LEVEL, calibration_error
from ocl_cli.evaluation.tables import FILM_CORRELATIONS, summarise
from ocl_cli.report import (
    brain_figures,
    model_figures,
    question_figures,
    region_figures,
    score_figures,
    target_figures,
)
from ocl_cli.report.checks import checks
from ocl_cli.report.labels import MATCHING, MOST_ROWS, spread_of
from ocl_cli.report.methods import proportions_prior
from ocl_cli.report.pictures import Pictures, correlations_of
from ocl_cli.report.verdict import better_shift, verdict
from ocl_cli.targets import Quantity

_OF_SCORES = (
    "scores",
    "confusions",
    "reliability",
    "onsets",
    "rdm",
    "side_by_side",
    "predictions",
    "retrieval",
)
_OF_MAPS = ("accuracy", "significant", "patterns")
_OF_FILMS = ("matching", "isc", "isc_map")
FIGURES = {
    "mask": (*_OF_SCORES, *_OF_FILMS, "embeddings", "training", "geometry", "attention"),
    "regions": (*_OF_SCORES, *_OF_MAPS, "regions", "more_regions", "pairs"),
    "spheres": (*_OF_MAPS, "side_by_side"),
}
"""The names of those that a report may have. The mask's also has those of studies and participants' maps."""
_STUDIES = {
    "ablations": (
        "The contribution of each part of the model",
        "",
        "Each column leaves out or replaces one part. The anchor is the linear alignment. The last four "
        "start from random weights, so compare them with the random start.",
    ),
    "added-noise": (
        "Accuracy with added noise",
        "signal-to-noise ratio",
        "White noise is added to everybody's cleaned samples, relative to each voxel's variance.",
    ),
    "voxels": (
        "Accuracy with fewer voxels",
        "number of voxels",
        "Voxels are ranked on each fold's training participants alone.",
    ),
    "time-points": (
        "Accuracy with less data",
        "share of the data",
        "Everybody keeps their first runs, and the start of the shared stimulus.",
    ),
    "calibration": (
        "Accuracy by the number of calibration runs",
        "number of calibration runs",
        "The held-out participant's first runs give their labels, and the same later runs are always scored.",
    ),
}


class Section(NamedTuple):
    """The name of a template in `sections`, and what it shows besides the results' tables."""

    name: str
    link: str
    """What the page's menu calls it."""
    figures: Mapping[str, Figure | None] = {}
    values: Mapping[str, Any] = {}


def sections(results: Results, experiment: Experiment, pictures: Pictures) -> Iterator[Section]:
    """In the order of the page. A section with nothing to show is left out."""
    yield from _OPENINGS["film" if results.ours.empty else results.unit](results, experiment, pictures)
    whole, has_samples = results.whole, not results.ours.empty and results.unit != "spheres"
    if isinstance(results.target, Quantity):
        figure = target_figures.prediction_figure(results.predictions, results.target)
        yield Section("predictions", "Predictions", {"predictions": figure})
    elif results.target:
        yield Section(
            "predictions", "Ranks", {"retrieval": target_figures.retrieval_figure(results.predictions)}
        )
    yield from _questions(results, experiment)
    if pictures.spheres:
        yield _own_spheres(results, pictures)
    if results.is_tested or len(whole["controls"]) or len(whole["design"]):
        yield _tests(results, experiment)
    if pictures.participants:
        yield _class_maps(pictures)
    if has_samples:
        yield _participants(results)
    if has_samples and len(whole["confusions"]):
        yield _errors(whole)
    if has_samples and len(results.film_scores):
        yield _film(results, pictures, _matching_figure(results))
    if len(studies := whole["studies"].query("study != 'films'")):
        yield _studies(studies)
    if len(onsets := whole["onsets"]):
        figures = {"onsets": score_figures.onset_figure(onsets, _chance(results))}
        yield Section("onsets", "Event timing", figures, {"better_shift": better_shift(onsets)})
    if has_samples and results.unit == "mask" and not (results.is_within or results.target):
        yield _model(results, experiment)


def _opening_of_mask(results: Results, experiment: Experiment, pictures: Pictures) -> Iterator[Section]:
    yield _answer(results, {"scores": _scores_figure(results)})
    yield _scores(results, experiment, None)


def _opening_of_regions(results: Results, experiment: Experiment, pictures: Pictures) -> Iterator[Section]:
    yield _answer(results, {"regions": region_figures.ranking_figure(results, MOST_ROWS)})
    figures, background = _group_maps(results, experiment, pictures)
    if figures:
        yield Section("where", "Brain maps", figures, {"background": background})
    yield _regions(results)
    yield _scores(results, experiment, _scores_figure(results))


def _opening_of_spheres(results: Results, experiment: Experiment, pictures: Pictures) -> Iterator[Section]:
    owner = None if pictures.group else next(iter(pictures.spheres), None)
    figures, background = _group_maps(results, experiment, pictures, owner)
    first = "significant" if "significant" in figures else "accuracy"
    yield _answer(results, {first: figures.pop(first, None)}, background, owner)
    values = {"spread": spread_of(results.ours), "chance": _chance(results)}
    yield Section("peaks", "Peaks", values=values)
    if figures and not owner:
        yield Section("where", "Brain maps", figures, {"background": background})


def _opening_of_film(results: Results, experiment: Experiment, pictures: Pictures) -> Iterator[Section]:
    yield _answer(results, {"matching": _matching_figure(results)})
    yield _film(results, pictures, None)


_OPENINGS = {
    "mask": _opening_of_mask,
    "regions": _opening_of_regions,
    "spheres": _opening_of_spheres,
    "film": _opening_of_film,
}
"""The answer with its one figure, and the sections that bear it out."""


def _answer(
    results: Results, figure: Mapping[str, Figure | None], background: str = "", owner: str | None = None
) -> Section:
    values = {
        "verdict": verdict(results),
        "checks": checks(results),
        "background": background,
        "owner": owner,
    }
    return Section("answer", "Result", figure, values)


def _questions(results: Results, experiment: Experiment) -> Iterator[Section]:
    whole, tables, title = results.whole, results.tables, results.measure.title
    if len(tables["effects"]):
        figures = {
            "effects": question_figures.effects_figure(whole["related_scores"], experiment.people, title)
        }
        yield Section("effects", "Groups and measures", figures, {"is_refitted": experiment.refits_groups})
    if len(whole["time"]):
        matrix = question_figures.generalisation_figure(whole["time"])
        yield Section(
            "time",
            "Time",
            {"time": question_figures.time_figure(tables["time"], title), "generalisation": matrix},
        )
    if len(whole["side_by_side"]):
        both = question_figures.side_by_side_figure(tables["side_by_side"])
        yield Section("side_by_side", "Own and cross-participant", {"side_by_side": both})


def _own_spheres(results: Results, pictures: Pictures) -> Section:
    figures, backgrounds = {}, {}
    for name, maps in pictures.spheres.items():
        if anatomy := pictures.anatomy(maps, name):
            everywhere = np.ones(len(maps.voxels), bool)
            figures[f"maps_sub-{name}"] = brain_figures.brain_figure(
                maps, everywhere, _chance(results), anatomy, {}, results.measure.title
            )
            backgrounds[f"sub-{name}"] = anatomy.name
    return Section("own_spheres", "Participants' maps", figures, {"backgrounds": backgrounds})


def _chance(results: Results) -> float:
    return float(results.ours.score_chance.iloc[0])


def _group_maps(
    results: Results, experiment: Experiment, pictures: Pictures, owner: str | None = None
) -> tuple[dict[str, Figure], str]:
    """Those that can be drawn, and what they are drawn on. With an `owner`, that participant's."""
    if not (maps := pictures.spheres[owner] if owner else pictures.group):
        return {}, ""
    meshes, chance, anatomy = experiment.places.meshes, _chance(results), pictures.anatomy(maps, owner)
    passes = (maps.p < LEVEL) & (maps.accuracy > chance)
    draw = partial(
        brain_figures.brain_figure,
        maps,
        chance=chance,
        anatomy=anatomy,
        meshes=meshes,
        measure=results.measure.title,
    )
    figures = {
        "significant": None if passes.all() else draw(passes),
        "accuracy": draw(np.ones_like(passes)),
        "patterns": pictures.patterns and anatomy and brain_figures.class_figure(pictures.patterns, anatomy),
    }
    drawn = {name: figure for name, figure in figures.items() if figure}
    return drawn, anatomy.name if anatomy else "the given surfaces"


def _regions(results: Results) -> Section:
    """ocl's rows, each with the means of the baselines and of ocl's controls."""
    others = results.places.query("method != 'ocl'")
    controls = results.tables["controls"].query("method == 'ocl'")
    unavailable = results.tables["unavailable"]
    unavailable = unavailable[unavailable.region.isin(results.places.region)]
    values = {
        "spread": spread_of(results.ours),
        "baselines": list(others.method.unique()),
        "controls": list(controls.control.unique()),
        "beside": {
            **others.set_index(["region", "method"]).score.to_dict(),
            **controls.set_index(["region", "control"]).score.to_dict(),
        },
        "flagged": set(controls[controls.flagged].set_index(["region", "control"]).index),
        # What is missing in `all` too is listed with its scores.
        "unavailable": unavailable[~unavailable.name.isin(results.whole["unavailable"].name)].drop_duplicates(
            "name"
        ),
        "most_ranked": region_figures.MOST_RANKED,
    }
    figures = {
        "pairs": region_figures.pairs_figure(results.ours, results.tables["pairs"], results.measure.title)
        if not results.is_single_case
        else None
    }
    if len(results.ours) > MOST_ROWS:
        figures["more_regions"] = region_figures.ranking_figure(results, region_figures.MOST_RANKED)
    return Section("regions", "Regions", figures, values)


def _scores_figure(results: Results) -> Figure:
    whole, controls = results.whole, results.whole["controls"]
    flagged = set(controls[controls.flagged].set_index(["method", "control"]).index)
    return score_figures.scores_figure(whole["scores"], whole["summary"], results.measure.title, flagged)


def _scores(results: Results, experiment: Experiment, figure: Figure | None) -> Section:
    whole, search = results.whole, results.whole["search"]
    means = whole["summary"].query("control == 'none'")
    values = {
        "means": means,
        "spread": spread_of(means),
        "prior": "" if results.target else proportions_prior(results, experiment.settings),
        "controls": _by_method_and_control(whole["controls"]),
        "seconds": whole["timing"].groupby("method").seconds.median().to_dict(),
        "chosen": search[search.chosen.astype(bool)].groupby(["method", "settings"], sort=False).size(),
    }
    return Section("scores", "Scores", {"scores": figure}, values)


def _by_method_and_control(table: pd.DataFrame) -> dict[tuple[str, str], Any]:
    return {(row["method"], row["control"]): row for row in table.to_dict("records")}


def _tests(results: Results, experiment: Experiment) -> Section:
    chances = {
        name: results.film_scores.score_chance.iloc[0] if name.startswith("film") else _chance(results)
        for name, test in results.our_tests.items()
        if np.isfinite(test.score)
    }
    values: dict[str, Any] = {
        "chances": chances,
        "design": describe_design(results.whole["design"], results.measure.noun),
    }
    values["combines_tests"] = "strength" in results.our_tests and experiment.leans_on_confidence
    return Section("tests", "Tests and controls" if results.is_tested else "Design", values=values)


def _by_method(scores: pd.DataFrame, index: str) -> pd.DataFrame:
    """The mean score in a column for each method, and then chance."""
    table = scores.pivot_table("score", index, "method", sort=False)
    table["Chance"] = scores.groupby(index).score_chance.mean()
    if "p" in scores and index == "participant_id":
        table["p"] = scores.groupby(index).p.min()
    return table.sort_index() if index == "participant_id" else table


def _participants(results: Results) -> Section:
    real = results.whole["scores"].query("control == 'none'")
    notes: dict[str, list[str]] = {}
    for name, prediction in results.predictions.items():
        for note in prediction.details["notes"]:
            notes.setdefault(str(note), []).append(f"sub-{name}")
    values = {
        "participants": _by_method(real, "participant_id"),
        "folds": _by_method(real, "fold"),
        "ambiguous": [
            f"sub-{name}"
            for name, one in results.predictions.items()
            if one.details["ambiguous"] and not results.target
        ],
        "notes": notes,
    }
    return Section("participants", "Participants", values=values)


def _errors(whole: Mapping[str, pd.DataFrame]) -> Section:
    figures = {
        "confusions": score_figures.confusion_figure(whole["confusions"]),
        "rdm": question_figures.rdm_figure(whole["rdms"]),
    }
    if (bands := whole["reliability"]).empty:
        return Section("errors", "Errors", figures)
    figures["reliability"] = score_figures.reliability_figure(bands)
    return Section("errors", "Errors", figures, {"calibration_error": calibration_error(bands)})


def _class_maps(pictures: Pictures) -> Section:
    figures, backgrounds = {}, {}
    for name, maps in pictures.participants.items():
        if anatomy := pictures.anatomy(maps, name):
            figures[f"maps_sub-{name}"] = brain_figures.class_figure(maps, anatomy)
            backgrounds[f"sub-{name}"] = anatomy.name
    return Section("maps", "Brain maps", figures, {"backgrounds": backgrounds})


def _film_rows(results: Results) -> pd.DataFrame:
    return results.whole["studies"].query("study == 'films'")


def _matching_figure(results: Results) -> Figure:
    flagged = [("ocl", control) for control in results.film_alarms]
    return score_figures.scores_figure(_film_rows(results), results.film_scores, MATCHING, flagged)


def _film(results: Results, pictures: Pictures, matching: Figure | None) -> Section:
    scores, keys = _film_rows(results), ["method", "control"]
    summary = results.film_scores.merge(scores.groupby(keys, as_index=False)[FILM_CORRELATIONS].mean())
    summary["flagged"] = (summary.method == "ocl") & summary.control.isin(results.film_alarms)
    means, figures = summary.query("control == 'none'"), {"matching": matching}
    if results.film:
        by_participant = {
            f"sub-{name}": {stage: values.mean() for stage, values in correlations_of(prediction).items()}
            for name, prediction in results.film.items()
        }
        figures["isc"] = score_figures.correlation_figure(pd.DataFrame(by_participant).T)
    rows = {
        "Group mean" if name is None else f"sub-{name}": (maps, anatomy)
        for name, maps in pictures.correlations.items()
        if (anatomy := pictures.anatomy(maps, name))
    }
    if rows:
        figures["isc_map"] = brain_figures.correlation_figure(rows)
    values = {
        "means": means,
        "spread": spread_of(means),
        "controls": _by_method_and_control(summary.query("control != 'none'")),
        "participants": _by_method(scores.query("control == 'none'"), "participant_id"),
        "backgrounds": list(dict.fromkeys(anatomy.name for _, anatomy in rows.values())),
    }
    return Section("film", "Film", figures, values)


def _model(results: Results, experiment: Experiment) -> Section:
    figures = {
        "embeddings": model_figures.embedding_figure(results, experiment.cohort),
        "training": model_figures.training_figure(results),
        "geometry": model_figures.geometry_figure(results),
        "attention": model_figures.attention_figure(results),
    }
    return Section("model", "Model", figures)


def _studies(table: pd.DataFrame) -> Section:
    figures, studies = {}, []
    for name, rows in table.groupby("study", sort=False):
        title, level_name, explanation = _STUDIES[str(name)]
        figures[f"study_{name}"] = score_figures.study_figure(rows, level_name, bool(level_name))
        means = summarise(rows, ["level", "method", "control"])
        study = {"name": name, "title": title, "level_name": level_name, "explanation": explanation}
        studies.append(study | {"means": means, "spread": spread_of(means)})
    return Section("studies", "Further analyses", figures, {"studies": studies})

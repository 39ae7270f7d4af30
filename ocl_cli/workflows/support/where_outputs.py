"""What `ocl evaluate` writes for regions or a searchlight: tables, group maps and the report."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ocl_cli.bids import Recording, Study
from ocl_cli.bids.derivatives import Derivatives
from ocl_cli.bids.derivatives.images import images_like
from ocl_cli.evaluation.analyses.maps import GroupMaps, group_patterns, paint
from ocl_cli.evaluation.design.check import describe_design
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.regions.results import RegionResults
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.imaging.atlases import ALL
from ocl_cli.imaging.grids import VolumeGrid
from ocl_cli.method.voxels import common_space
from ocl_cli.participant import Array
from ocl_cli.report.brain_figures import brain_figure
from ocl_cli.report.model_figures import map_figure
from ocl_cli.report.where_page import render_where
from ocl_cli.report.where_text import Located, where_methods, where_verdict
from ocl_cli.workflows.support import evaluate_outputs as outputs
from ocl_cli.workflows.support.outputs import common_entities
from ocl_cli.workflows.support.where import Where

_MAPS = (
    "One of the group's maps, as the file's name says. stat-accuracy is ocl's balanced accuracy in each "
    "region or sphere, averaged over held-out participants, and 0 outside. stat-p is the p-value of that "
    "score, corrected for the family of regions or spheres, and 1 outside. stat-pattern has one map for each "
    "of Classes: each voxel's correlation with the class, averaged over participants."
)
_PRINTED_PEAKS = 5


def write_where(
    out: Derivatives,
    results: Located,
    experiment: Experiment,
    where: Where,
    study: Study,
    recordings: Mapping[str, Recording],
    settings: Mapping[str, Any],
) -> None:
    """The tables and maps come first, so that no failure of a figure can cost the numbers."""
    sidecar, maps = outputs.group_sidecar(out, recordings, settings), _group_maps(results, where)
    outputs.remove_outputs(out)
    outputs.write_tables(out, results.tables, sidecar)
    people, patterns = [one.labelled for one in recordings.values()], None
    classes = sorted({label for one in people for label in one.labels[one.has_class]})
    write_map = partial(_write_map, out, next(iter(recordings.values())), sidecar | {"Classes": classes})
    if maps:
        p = np.ones(maps.grid.size)
        p[maps.voxels] = maps.p
        write_map("accuracy", maps.accuracy, maps.voxels, ["balanced accuracy"])
        write_map("p", p, np.arange(len(p)), ["corrected p"])
    elif isinstance(results, RegionResults):
        _write_own_maps(out, results, where, recordings, settings)
    if where.grid and experiment.evaluation.maps and common_space([one.participant for one in people]):
        voxels, values = group_patterns(people, classes)
        write_map("pattern", values, voxels, classes)
        if isinstance(where.grid, VolumeGrid) and not where.grid.unplaced:
            patterns = where.grid.image(values, voxels), classes
    methods = where_methods(experiment, results, study.inputs, outputs.files_read(recordings))
    out.write_text(out.log_file("CITATION", ".md"), methods.markdown)

    def brains() -> dict[str, Figure | None]:
        if maps is None:
            return {}
        chance = float(results.tables["scores"].balanced_chance.mean())
        draw = partial(brain_figure, maps, chance=chance, is_mni=where.is_mni, meshes=where.meshes)
        passes = (maps.p < LEVEL) & (maps.accuracy > chance)
        return {
            "accuracy": draw(np.ones(len(passes), bool)),
            "significant": None if passes.all() else draw(passes),
            "patterns": map_figure(*patterns) if patterns else None,
        }

    save = partial(outputs.save_figure, out)
    out.write_text(out.report, render_where(outputs.title_of(study), results, methods, brains, save))


def where_summary(results: Located, out: Derivatives) -> dict[str, Any]:
    """As for the whole mask. The `scores` are those of `all`, or the means over spheres."""
    summary, controls = results.tables["summary"], results.tables["controls"]
    columns = ["method", "control", "accuracy", "balanced_accuracy", "low", "high", "chance", "participants"]
    if isinstance(results, RegionResults):
        summary, design = summary[summary.region == ALL], results.combined.design
        listed = ["region", "n_voxels", "balanced_accuracy", "low", "high", "p"]
        reasons = results.combined.unavailable.groupby("name", sort=False).reason.agg(" ".join)
        own: dict[str, Any] = {
            "regions": results.ours[listed].to_dict("records"),
            "unavailable": {name: str(reason).replace("\n", " ") for name, reason in reasons.items()},
        }
        columns.insert(0, "region")
    else:
        design, peaks = results.design, results.peaks.head(_PRINTED_PEAKS).drop(columns="voxel")
        own = {"peaks": peaks.to_dict("records"), "unavailable": {}}
    flagged = set(zip(controls.method[controls.flagged], controls.control[controls.flagged], strict=True))
    rows = summary[columns].to_dict("records")
    return {
        "scores": [row | {"flagged": (row["method"], row["control"]) in flagged} for row in rows],
        **own,
        "design": describe_design(design),
        "verdict": where_verdict(results),
        "above_chance": results.above_chance,
        "p": results.p,
        "alarms": results.alarms,
        "warnings": results.alarms + results.warnings,
        "report": str(out.report),
    }


def _group_maps(results: Located, where: Where) -> GroupMaps | None:
    if where.grid is None:
        return None
    if not isinstance(results, RegionResults):
        order = results.spheres.centres.argsort()
        return GroupMaps(
            where.grid, results.spheres.centres[order], results.accuracy[order], results.p_values[order]
        )
    ours = results.ours[results.ours.region != ALL].sort_index()
    voxels, rows = paint([where.atlas(name) for name in where.masks], list(ours.region))
    return GroupMaps(where.grid, voxels, ours.balanced_accuracy.to_numpy()[rows], ours.p.to_numpy()[rows])


def _write_map(
    out: Derivatives,
    like: Recording,
    sidecar: Mapping[str, Any],
    statistic: str,
    values: Array,
    voxels: Array,
    names: Sequence[str],
) -> None:
    """pybids has no entity `stat`, and gives each map any of the three sidecars. So these are all equal."""
    for side, image in images_like(like, values, voxels, names):
        path = outputs.group_map(out, side, statistic, like.grid.extension)
        out.write_image(path, image, {"Description": _MAPS, **sidecar}, digest=False)


def _write_own_maps(
    out: Derivatives,
    results: RegionResults,
    where: Where,
    recordings: Mapping[str, Recording],
    settings: Mapping[str, Any],
) -> None:
    """Without a grid in common, each participant's scores are painted on their own atlas."""
    scores = results.tables["scores"]
    scores = scores[(scores.method == "ocl") & (scores.control == "none") & (scores.region != ALL)]
    for participant, own in scores.groupby("participant_id"):
        recording = recordings[name := str(participant).removeprefix("sub-")]
        voxels, rows = paint([where.atlas(name)], list(own.region))
        sidecar = {
            "Description": "This held-out participant's balanced accuracy in each region; 0 outside.",
            "Sources": out.uris(file.sources[0] for file in recording.files),
            "Settings": settings,
        }
        values = own.balanced_accuracy.to_numpy()[rows]
        for entities, image in images_like(recording, values, voxels, ["balanced accuracy"]):
            named = common_entities(recording) | entities | {"stat": "accuracy"}
            out.write_image(out.participant_file(named, "statmap", recording.grid.extension), image, sidecar)

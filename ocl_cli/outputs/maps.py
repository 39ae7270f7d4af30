"""The maps of `ocl evaluate`: each participant's class maps, or where the group can be decoded."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ocl_cli.bids import Recording, Study
from ocl_cli.bids.derivatives import Derivatives
from ocl_cli.bids.derivatives.images import hemispheres, images_like
from ocl_cli.evaluation.analyses.maps import GroupMaps, class_maps, group_patterns, paint
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.places import Places
from ocl_cli.evaluation.results import Results
from ocl_cli.imaging.atlases import ALL
from ocl_cli.imaging.grids import Grid, VolumeGrid
from ocl_cli.method.voxels import common_space
from ocl_cli.outputs.folder import common_entities, participant_files, run_entities, shared_entities
from ocl_cli.participant import Array
from ocl_cli.report.sections import Pictures

_MOST_DRAWN = 4
_STATISTICS = ("accuracy", "p", "pattern")
_MAPS = (
    "One of the group's maps, as the file's name says. stat-accuracy is ocl's balanced accuracy in each "
    "region or sphere, averaged over held-out participants, and 0 outside. stat-p is the p-value of that "
    "score, corrected for the family of regions or spheres, and 1 outside. stat-pattern has one map for each "
    "of Classes: each voxel's correlation with the class, averaged over participants."
)
_CLASS_MAPS = (
    "One map for each of Classes: each voxel's correlation with the class's probability, as decoded by a "
    "model that never saw this participant's labels."
)
_OWN_SCORES = "This held-out participant's balanced accuracy in each region; 0 outside."


def write_maps(
    out: Derivatives,
    results: Results,
    experiment: Experiment,
    recordings: Mapping[str, Recording],
    sidecar: Mapping[str, Any],
) -> Pictures:
    """Write the maps, and return those that the report can draw. `sidecar` is that of the group's files."""
    places, settings = experiment.places, {"Settings": sidecar["Settings"]}
    drawn: dict[str, tuple[Any, Sequence[str]]] = {}
    if places.grid:
        return _write_group_maps(out, results, experiment, list(recordings.values()), sidecar)
    if (
        places.unit == "regions"
    ):  # Without a grid in common, each one's scores are painted on their own atlas.
        scores = results.tables["scores"].query("method == 'ocl' and control == 'none'")
        for participant, own in scores[scores.region != ALL].groupby("participant_id"):
            name = str(participant).removeprefix("sub-")
            voxels, rows = paint([places.atlases[name]], list(own.region))
            maps = own.balanced_accuracy.to_numpy()[rows], voxels, ["balanced accuracy"]
            _write_own(
                out, recordings[name], {"stat": "accuracy"}, maps, {"Description": _OWN_SCORES, **settings}
            )
    elif experiment.evaluation.maps:
        for name, prediction in results.predictions.items():
            recording, classes = recordings[name], results.models[name]["classes"]
            values = class_maps(recording.participant, prediction.details["probabilities"])
            described = {"Description": _CLASS_MAPS, "Classes": classes, "LabelsUsedInTraining": False}
            described |= {"LabelsUsedForCalibration": bool(prediction.details["calibrated"]), **settings}
            image = _write_own(out, recording, {}, (values, recording.participant.voxels, classes), described)
            if _has_slices(recording.grid) and len(drawn) < _MOST_DRAWN:
                drawn[name] = image, classes
    return Pictures(participants=drawn)


def map_files(
    out: Derivatives, study: Study, names: Sequence[str], places: Places, of_classes: bool
) -> list[Path]:
    """Those that `write_maps` can write. No voxel is read."""
    if grid := places.grid:
        statistics = [one for one in _STATISTICS if of_classes or one != "pattern"]
        return [
            _group_map(out, side, one, grid.extension) for side in hemispheres(grid) for one in statistics
        ]
    paths, statistic = [], {"stat": "accuracy"} if places.unit == "regions" else {}
    for name in names if statistic or of_classes else ():
        grid, common = study.inventory(name).region.grid, shared_entities(run_entities(study, name))
        paths += [
            out.participant_file(common | side | statistic, "statmap", grid.extension)
            for side in hemispheres(grid)
        ]
    return paths


def earlier_maps(out: Derivatives) -> list[Path]:
    """The images that this analysis has in the folder."""
    sides: tuple[dict[str, str], ...] = ({}, {"hemi": "L"}, {"hemi": "R"})
    patterns = [_group_map(out, side, statistic, ".*").name for side in sides for statistic in _STATISTICS]
    maps = [path for pattern in patterns for path in out.scores.parent.glob(pattern)]
    maps += participant_files(out, "*", f"desc-{out.desc}_statmap.*")
    return [path for path in maps if path.suffix != ".json"]


def _write_group_maps(
    out: Derivatives,
    results: Results,
    experiment: Experiment,
    people: Sequence[Recording],
    sidecar: Mapping[str, Any],
) -> Pictures:
    places, training, patterns = experiment.places, [one.labelled for one in people], None
    assert places.grid is not None
    classes = sorted({label for one in training for label in one.labels[one.has_class]})

    def write(statistic: str, values: Array, voxels: Array, names: Sequence[str]) -> None:
        # pybids has no entity `stat`, and gives each map any of the three sidecars. So these are all equal.
        for side, image in images_like(people[0], values, voxels, names):
            path = _group_map(out, side, statistic, people[0].grid.extension)
            out.write_image(path, image, {"Description": _MAPS, **sidecar, "Classes": classes}, digest=False)

    if places.spheres:
        ours = results.ours.sort_values("voxel")
        voxels = ours.voxel.to_numpy()
    else:
        ours = results.ours[results.ours.region != ALL].sort_index()
        voxels, rows = paint(list(places.atlases.values()), list(ours.region))
        ours = ours.iloc[rows]
    maps = GroupMaps(places.grid, voxels, ours.balanced_accuracy.to_numpy(), ours.p.fillna(1).to_numpy())
    write("accuracy", maps.accuracy, voxels, ["balanced accuracy"])
    if results.our_tests:
        p = np.ones(places.grid.size)
        p[voxels] = maps.p
        write("p", p, np.arange(len(p)), ["corrected p"])
    if experiment.evaluation.maps and common_space([one.participant for one in training]):
        voxels, values = group_patterns(training, classes)
        write("pattern", values, voxels, classes)
        if isinstance(places.grid, VolumeGrid) and _has_slices(places.grid):
            patterns = places.grid.image(values, voxels), classes
    return Pictures(maps, patterns)


def _write_own(
    out: Derivatives,
    recording: Recording,
    statistic: Mapping[str, str],
    maps: tuple[Array, Array, Sequence[str]],
    sidecar: Mapping[str, Any],
) -> Any:
    """Write a participant's maps, given as values, voxels and names. Returns the last image."""
    sources = out.uris(recording.images)
    for side, image in images_like(recording, *maps):
        entities = {**common_entities(recording), **side, **statistic}
        path = out.participant_file(entities, "statmap", recording.grid.extension)
        out.write_image(path, image, {**sidecar, "Sources": sources})
    return image


def _group_map(out: Derivatives, hemisphere: Mapping[str, str], statistic: str, extension: str) -> Path:
    start = "".join(f"{key}-{value}_" for key, value in hemisphere.items())
    return out.group_file(f"{start}stat-{statistic}_statmap", extension)


def _has_slices(grid: Grid) -> bool:
    return isinstance(grid, VolumeGrid) and not grid.unplaced

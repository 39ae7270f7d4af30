"""What `ocl evaluate` writes: tables, class maps, the report and the methods paragraph."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ocl_cli.bids import Recording, Study
from ocl_cli.bids.derivatives import Derivatives, read_record, sidecar_of
from ocl_cli.bids.derivatives.images import hemispheres, images_like
from ocl_cli.evaluation.analyses.maps import class_maps
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.results import Results
from ocl_cli.imaging.grids import VolumeGrid
from ocl_cli.report.methods import describe_methods
from ocl_cli.report.page import FIGURES, render_report
from ocl_cli.report.where_page import REGION_FIGURES, SPHERE_FIGURES
from ocl_cli.settings.evaluation import EvaluationSettings
from ocl_cli.workflows.support.outputs import (
    common_entities,
    participant_files,
    run_entities,
    shared_entities,
)
from ocl_cli.workflows.support.provenance import data_set_name
from ocl_cli.workflows.support.where import Where

_MOST_DRAWN = 8
_STATISTICS = ("accuracy", "p", "pattern")

_TABLES = {
    "folds": "Each participant's role in each outer fold.",
    "search": "Each grid point's mean score on a fold's inner participants, and whether it was chosen.",
    "scores": "Each held-out participant's score. chance is the share of the commonest class, and "
    "balanced_chance is 1 / classes. rank_accuracy is the share of wrong classes that rank below the true "
    "one, averaged over classes; its chance is 0.5.",
    "summary": "Means over participants. low and high bound the 95% interval of the balanced accuracy.",
    "tests": "The group test against exchanged class names, and the design test against surrogates. Each has "
    "folds of its own, so its score is not the reported one. expected is the null distribution's mean.",
    "design": "How well each cue of the design alone predicts the class.",
    "comparisons": "Paired, two-sided tests of ocl's balanced accuracy minus each method's.",
    "controls": "Each control's score, what chance would give, and the test of whether it lies above that. "
    "collapsed counts the participants for whom a single class was predicted.",
    "confusions": "How many samples of each true class went to each predicted class; zeros are left out.",
    "reliability": "How often ocl was right in each band of its confidence.",
    "timing": "Seconds to fit and predict each fold, without the search.",
    "studies": "Each held-out participant's score in the optional studies.",
    "films": "Paired, two-sided tests of ocl minus each method in the films study, for each measure.",
    "rdms": "Crossnobis distances between classes, per voxel and cross-validated over n_runs runs: on the "
    "samples as they are, and with each voxel standardised. In cross-decoding, of the fitted runs.",
    "unavailable": "Methods and studies that could not run, and why.",
    "regions": "Each region's mean over participants. p is corrected for the number of regions: the larger "
    "of p_group, against exchanged class names, and p_design, against surrogates. weight is that of the "
    "region's evidence in all, and for all that of the model of all voxels at once.",
    "pairs": "Paired, two-sided tests of ocl's balanced accuracy in region minus that in other. p is "
    "corrected for all pairs of regions; the interval is not.",
    "peaks": "The best spheres that hold no better one's centre, in mm and by flat index, with corrected p.",
    "onsets": "A diagnostic decoder's score at other onset shifts. It never changes a reported score.",
}


def write_outputs(
    out: Derivatives,
    results: Results,
    experiment: Experiment,
    study: Study,
    recordings: Mapping[str, Recording],
    settings: Mapping[str, Any],
) -> None:
    """The tables come first, so that no failure of a figure can cost the numbers."""
    remove_outputs(out)
    write_tables(out, results.tables, group_sidecar(out, recordings, settings))
    maps = _write_maps(out, results, recordings, settings) if experiment.evaluation.maps else {}
    methods = describe_methods(experiment, results, study.inputs, files_read(recordings))
    out.write_text(out.log_file("CITATION", ".md"), methods.markdown)
    save = partial(save_figure, out)
    out.write_text(out.report, render_report(title_of(study), results, experiment, methods, maps, save))


def group_sidecar(
    out: Derivatives, recordings: Mapping[str, Recording], settings: Mapping[str, Any]
) -> dict[str, Any]:
    """What every file about the group says of its origin."""
    sources = out.uris(file.sources[0] for recording in recordings.values() for file in recording.files)
    return {"Command": "evaluate", "Sources": sources, "Settings": settings}


def write_tables(out: Derivatives, tables: Mapping[str, pd.DataFrame], sidecar: Mapping[str, Any]) -> None:
    """Write the scores, and the other tables unless they are empty."""
    for name, table in tables.items():
        if name == "scores" or not table.empty:
            out.write_table(out.group_file(name), table, {"Description": _TABLES[name], **sidecar})


def files_read(recordings: Mapping[str, Recording]) -> set[str]:
    """Their names."""
    return {
        path.name for recording in recordings.values() for file in recording.files for path in file.sources
    }


def title_of(study: Study) -> str:
    """The data set and the task."""
    title = f"{data_set_name(study.raw) or study.raw.resolve().name}, task {', '.join(study.tasks)}"
    return title + f", frozen for {study.inputs.test_flags}" * bool(study.inputs.test_flags)


def save_figure(out: Derivatives, name: str, svg: str) -> None:
    """Keep one of the report's figures as a file."""
    out.write_text(_figure(out, name), svg)


def group_map(out: Derivatives, hemisphere: Mapping[str, str], statistic: str, extension: str) -> Path:
    """The file of one of the group's maps."""
    start = "".join(f"{key}-{value}_" for key, value in hemisphere.items())
    return out.group_file(f"{start}stat-{statistic}_statmap", extension)


def check_outputs(
    out: Derivatives, study: Study, names: Sequence[str], evaluation: EvaluationSettings, where: Where
) -> None:
    """Refuse to go on if a file is in the way of anything that this kind of evaluation can write."""
    has_regions, has_spheres = bool(study.inputs.regions), bool(evaluation.searchlight)
    is_timed = study.describe(names[0]).kind != "estimates"
    studies = evaluation.studies if study.describe(names[0]).classes else ("films",)
    wanted = dict.fromkeys(_TABLES, not has_spheres)
    wanted |= dict.fromkeys(("folds", "scores", "summary", "design"), True)
    wanted |= {"regions": has_regions, "pairs": has_regions, "peaks": has_spheres}
    wanted["controls"] = bool(evaluation.controls)
    wanted["comparisons"] &= bool(evaluation.baselines)
    wanted["search"] &= evaluation.search != "off" or bool(evaluation.grid)
    wanted["onsets"] &= evaluation.onset_check and is_timed
    wanted["studies"] &= bool(studies)
    wanted["films"] &= "films" in studies
    paths = [out.group_file(name) for name in _TABLES if wanted[name]]
    figures = [*(SPHERE_FIGURES if has_spheres else REGION_FIGURES if has_regions else FIGURES)]
    if where.grid:
        statistics = [one for one in _STATISTICS if evaluation.maps or one != "pattern"]
        sides = hemispheres(where.grid)
        paths += [group_map(out, side, one, where.grid.extension) for side in sides for one in statistics]
    elif has_regions or evaluation.maps:
        for name in names:
            grid, common = study.inventory(name).region.grid, shared_entities(run_entities(study, name))
            for side in hemispheres(grid):
                entities = common | side | ({"stat": "accuracy"} if has_regions else {})
                paths.append(out.participant_file(entities, "statmap", grid.extension))
    if not (has_regions or has_spheres):
        figures += [f"maps_sub-{name}" for name in names if evaluation.maps]
        figures += [f"study_{name}" for name in studies]
    paths += [*(_figure(out, name) for name in figures), out.report, out.log_file("CITATION", ".md")]
    slurm = [out.root / "logs" / "slurm"] * (evaluation.executor == "slurm")
    out.check_free(paths, [out.group_file("trials", ""), *slurm])


def remove_outputs(out: Derivatives) -> None:
    """Delete this analysis's report, figures, tables and maps, so that none outlives its data."""
    from_classify = read_record(sidecar_of(out.scores)).get("Command") == "classify"
    tables = [out.group_file(name) for name in _TABLES if name != "scores" or not from_classify]
    maps = [
        path
        for side in ({}, {"hemi": "L"}, {"hemi": "R"})
        for statistic in _STATISTICS
        for path in out.scores.parent.glob(group_map(out, side, statistic, ".*").name)
    ]
    maps += participant_files(out, "*", f"desc-{out.desc}_statmap.*")
    images = [path for path in maps if path.suffix != ".json"]
    for path in (*out.group_file("figures", "").glob("*.svg"), *tables, *images, out.report):
        out.remove(path)


def _figure(out: Derivatives, name: str) -> Path:
    return out.group_file("figures", "") / f"{name}.svg"


def _write_maps(
    out: Derivatives, results: Results, recordings: Mapping[str, Recording], settings: Mapping[str, Any]
) -> dict[str, tuple[Any, Sequence[str]]]:
    """Write each participant's maps as one image, and return those that the report can draw."""
    drawn: dict[str, tuple[Any, Sequence[str]]] = {}
    for name, prediction in results.predictions.items():
        recording, classes = recordings[name], results.models[name]["classes"]
        values, grid = class_maps(recording.participant, prediction.details["probabilities"]), recording.grid
        sidecar = {
            "Description": "One map for each of Classes: each voxel's correlation with the class's "
            "probability, as decoded by a model that never saw this participant's labels.",
            "Classes": classes,
            "Sources": out.uris(file.sources[0] for file in recording.files),
            "LabelsUsedInTraining": False,
            "LabelsUsedForCalibration": bool(prediction.details["calibrated"]),
            "Settings": settings,
        }
        for entities, image in images_like(recording, values, recording.participant.voxels, classes):
            path = out.participant_file(common_entities(recording) | entities, "statmap", grid.extension)
            out.write_image(path, image, sidecar)
            has_slices = isinstance(grid, VolumeGrid) and not grid.unplaced
            if has_slices and len(drawn) < _MOST_DRAWN:
                drawn[name] = image, classes
    return drawn

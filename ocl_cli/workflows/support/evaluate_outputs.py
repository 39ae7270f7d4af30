"""What `ocl evaluate` writes: tables, class maps, the report and the methods paragraph."""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from ocl_cli.atomic import write_text
from ocl_cli.bids import Recording, Study
from ocl_cli.bids.derivatives import Derivatives, read_record, sidecar_of, write_image, write_table
from ocl_cli.evaluation.analyses.maps import class_maps
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.results import Results
from ocl_cli.imaging.grids import VolumeGrid, images
from ocl_cli.report.methods import describe_methods
from ocl_cli.report.page import render_report
from ocl_cli.workflows.support.outputs import common_entities
from ocl_cli.workflows.support.provenance import data_set_name

_MOST_DRAWN = 8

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
            write_table(out.group_file(name), table, {"Description": _TABLES[name], **sidecar})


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
    write_text(out.group_file("figures", "") / f"{name}.svg", svg)


def remove_outputs(out: Derivatives) -> None:
    """Delete this analysis's report, figures, tables and maps, so that none outlives its data."""
    from_classify = read_record(sidecar_of(out.scores)).get("Command") == "classify"
    shutil.rmtree(out.group_file("figures", ""), ignore_errors=True)
    tables = [out.group_file(name) for name in _TABLES if name != "scores" or not from_classify]
    group = out.group_file("", "x")
    maps = [
        *out.root.glob(f"sub-*/**/*_desc-{out.desc}_statmap.*"),
        *(
            path
            for key in ("hemi", "stat")
            for path in group.parent.glob(f"{group.name[:-1]}{key}-*_statmap.*")
        ),
    ]
    for path in (*tables, *maps):
        out.remove(path)
    out.report.unlink(missing_ok=True)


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
        for entities, image in images(grid, values, recording.participant.voxels):
            path = out.participant_file(common_entities(recording) | entities, "statmap", grid.extension)
            write_image(path, image, sidecar)
            has_slices = isinstance(grid, VolumeGrid) and sum(length > 1 for length in grid.shape) > 1
            if has_slices and len(drawn) < _MOST_DRAWN:
                drawn[name] = image, classes
    return drawn

"""Fill the report of regions or of a searchlight."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.figure import Figure

from ocl_cli import __version__
from ocl_cli.evaluation.design.check import describe_design
from ocl_cli.evaluation.regions.results import RegionResults
from ocl_cli.report import brain_figures, score_figures
from ocl_cli.report.canvas import styled
from ocl_cli.report.methods import Methods
from ocl_cli.report.page import embedder, template
from ocl_cli.report.where_text import Located, where_verdict

SPHERE_FIGURES = ("accuracy", "significant", "patterns")
REGION_FIGURES = (*SPHERE_FIGURES, "regions", "pairs", "confusions", "onsets")
"""The names of those that each kind of report may have."""


def render_where(
    title: str,
    results: Located,
    methods: Methods,
    brains: Callable[[], Mapping[str, Figure | None]],
    save: Callable[[str, str], object],
) -> str:
    """The page. `brains` draws the maps `accuracy`, `significant` and `patterns`, as far as there are any.

    `save` is given each figure's name and SVG.
    """
    embed, regions = embedder(save), None
    with styled():
        figures = dict(brains())
        if isinstance(results, RegionResults):
            regions, design = _regions(results), results.combined.design
            figures["regions"] = brain_figures.ranking_figure(results)
            figures["pairs"] = brain_figures.pairs_figure(results.ours, results.pairs)
            figures["confusions"] = score_figures.confusion_figure(results.combined.confusions)
            if not results.combined.onsets.empty:
                figures["onsets"] = score_figures.onset_figure(results.combined.onsets)
        else:
            design = results.design
        return template("where.html").render(
            title=title,
            version=__version__,
            results=results,
            tables=results.tables,
            verdict=where_verdict(results),
            methods=methods,
            design=describe_design(design),
            regions=regions,
            figures=defaultdict(
                str, {name: embed(name, figure) for name, figure in figures.items() if figure}
            ),
        )


def _regions(results: RegionResults) -> dict[str, Any]:
    """ocl's rows, each with the means of the baselines and of ocl's controls."""
    others, controls = results.regions, results.controls[results.controls.method == "ocl"]
    others = others[others.method != "ocl"]
    unavailable = results.tables["unavailable"]
    return {
        "baselines": list(others.method.unique()),
        "controls": list(controls.control.unique()),
        "beside": {
            **others.set_index(["region", "method"]).balanced_accuracy.to_dict(),
            **controls.set_index(["region", "control"]).balanced_accuracy.to_dict(),
        },
        "flagged": set(
            zip(controls.region[controls.flagged], controls.control[controls.flagged], strict=True)
        ),
        "unavailable": unavailable[~unavailable.region.isin(list(results.left_out))].drop_duplicates("name"),
        "drawn": brain_figures.MOST_RANKED,
    }

"""Figures of where ocl decodes: maps on the brain, and regions side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from ocl_cli.evaluation.analyses.maps import GroupMaps
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.imaging.atlases import ALL
from ocl_cli.imaging.grids import VolumeGrid
from ocl_cli.imaging.meshes import Mesh
from ocl_cli.participant import Array
from ocl_cli.report.canvas import FAINT, INK, MUTED, OURS, WIDTH, colours, panels, short

MOST_RANKED, MOST_PAIRED = 40, 32
_SLICES = 6
_MARKERS = "os^v<>Ph"
_COLOURS = "plasma"


def brain_figure(
    maps: GroupMaps, shown: Array, chance: float, is_mni: bool, meshes: Mapping[str, Mesh]
) -> Figure | None:
    """The accuracy in the `shown` (V,) places. None if there are none, or they cannot be drawn."""
    if not shown.any():
        return None
    scale = Normalize(chance, max(float(maps.accuracy.max()), chance + 0.01))
    values = np.where(shown, np.maximum(maps.accuracy, chance), np.nan)
    if meshes:
        figure = _on_surfaces(maps, values, scale, meshes)
    elif isinstance(maps.grid, VolumeGrid) and not maps.grid.unplaced:
        figure = _in_slices(maps.grid, maps.voxels, values, scale, is_mni)
    else:
        return None
    bar = figure.add_axes((0.93, 0.12, 0.012, 0.76))
    figure.colorbar(ScalarMappable(scale, _COLOURS), cax=bar, label="balanced accuracy")
    return figure


def _in_slices(grid: VolumeGrid, voxels: Array, values: Array, scale: Normalize, is_mni: bool) -> Figure:
    """Three planes through the best place, and evenly spaced slices. A single slice is shown by itself."""
    from nibabel.affines import apply_affine
    from nilearn import datasets, plotting

    points = apply_affine(grid.affine, grid.indices(voxels))
    extents, peak = np.ptp(points, axis=0), points[values == np.nanmax(values)]
    peak = peak[np.linalg.norm(peak - peak.mean(axis=0), axis=1).argmin()]
    if min(grid.shape) == 1:
        views: list[Any] = [("xyz"[extents.argmin()], [peak[extents.argmin()]])]
    else:
        heights = np.quantile(points[:, 2], (np.arange(_SLICES) + 0.5) / _SLICES, method="nearest")
        views = [("ortho", peak), ("z", np.unique(heights))]
    figure = Figure(figsize=(WIDTH, 2.3 * len(views)))
    background = datasets.load_mni152_template(2) if is_mni else grid.image(np.ones(len(voxels)), voxels)
    for row, (mode, cuts) in enumerate(views):
        plotting.plot_stat_map(
            grid.image(np.nan_to_num(values), voxels),
            bg_img=background,
            black_bg=False,
            dim=-0.5 if is_mni else 0,
            display_mode=mode,
            cut_coords=list(cuts),
            axes=figure.add_axes((0, 1 - (row + 1) / len(views), 0.91, 0.97 / len(views))),
            cmap=_COLOURS,
            vmin=scale.vmin,
            vmax=scale.vmax,
            symmetric_cbar=False,
            colorbar=False,
            draw_cross=False,
            resampling_interpolation="nearest",
            annotate=False,
        ).annotate(size=8)
    return figure


def _on_surfaces(maps: GroupMaps, values: Array, scale: Normalize, meshes: Mapping[str, Mesh]) -> Figure:
    from nilearn import plotting

    full = np.zeros(maps.grid.size + 1)  # The last entry serves the vertices that the grid lacks.
    full[maps.voxels] = np.nan_to_num(values)
    views = [(side, view) for side in meshes for view in ("lateral", "medial")]
    figure = Figure(figsize=(WIDTH, 2.4))
    for column, (side, view) in enumerate(views):
        mesh, width = meshes[side], 0.91 / len(views)
        axes = figure.add_axes((column * width, 0, width, 0.9), projection="3d")
        plotting.plot_surf(
            (mesh.points, mesh.faces),
            full[mesh.places],
            hemi="left" if side == "L" else "right",
            view=view,
            cmap=_COLOURS,
            vmin=scale.vmin,
            vmax=scale.vmax,
            threshold=1e-6,
            avg_method="median",
            colorbar=False,
            axes=axes,
        )
        axes.set_title(f"{side} {view}")
        for collection in axes.collections:
            collection.set_rasterized(True)  # Thousands of triangles would make the page slow.
    return figure


def ranking_figure(results: Results) -> Figure:
    """The best regions' means and intervals, with each baseline's mean and ocl's controls beside them."""
    ours = results.ours.head(MOST_RANKED)
    places = {name: place for place, name in enumerate(ours.region)}
    figure, (axes,) = panels(1, 1.2 + 0.24 * len(ours))
    rows = np.arange(len(ours))
    axes.hlines(rows, ours.low, ours.high, color=OURS, linewidth=2)
    otherwise = "ocl, not significant" if results.our_tests else "ocl, not tested"
    for passed, face, label in ((True, OURS, f"ocl, p < {LEVEL}"), (False, "white", otherwise)):
        if (chosen := ours.region.isin(results.found.region).to_numpy() == passed).any():
            style = {"color": OURS, "markerfacecolor": face, "label": label, "zorder": 4}
            axes.plot(ours.balanced_accuracy[chosen], rows[chosen], "D", **style)
    others = results.places[(results.places.method != "ocl") & results.places.region.isin(list(places))]
    palette = colours(["ocl", *others.method.unique()])
    for index, (method, own) in enumerate(others.groupby("method", sort=False)):
        style = {"color": palette[str(method)], "markersize": 4, "label": method, "zorder": 5}
        axes.plot(
            own.balanced_accuracy, own.region.map(places) + 0.27, _MARKERS[index % len(_MARKERS)], **style
        )
    controls = results.tables["controls"]
    controls = controls[(controls.method == "ocl") & controls.region.isin(list(places))]
    if len(controls):
        style = {"color": INK, "markersize": 4, "label": "ocl's controls"}
        axes.plot(controls.balanced_accuracy, controls.region.map(places), "x", **style)
    axes.axvline(ours.balanced_chance.iloc[0], color=MUTED, linestyle=":", label="chance")
    axes.set(ylim=(len(ours) - 0.4, -0.6), xlabel="balanced accuracy, with its 95% interval")
    axes.set_xlim(left=0)
    axes.set_yticks(rows, [short(name) for name in ours.region], color=INK)
    axes.grid(axis="x", color=FAINT, linewidth=0.5)
    figure.legend(loc="outside upper center", ncols=6)
    return figure


def pairs_figure(ours: pd.DataFrame, pairs: pd.DataFrame) -> Figure | None:
    """The differences between the best regions, with a dot where the corrected test shows one."""
    names = [name for name in ours.region if name != ALL][:MOST_PAIRED]
    if len(names) < 3:
        return None
    differences, p = (
        pairs.pivot(index="region", columns="other", values=column).reindex(
            index=names[:-1], columns=names[1:]
        )
        for column in ("difference", "p")
    )
    side = min(2.2 + 0.16 * len(names), WIDTH)
    figure, (axes,) = panels(1, side, side + 1.2)
    image = axes.imshow(differences.to_numpy(float), cmap="YlGnBu", vmin=0)
    rows, columns = np.nonzero(p.to_numpy(float) < LEVEL)
    axes.scatter(columns, rows, s=14, color="white", edgecolors=INK, linewidths=0.6)
    axes.set_xticks(range(len(names) - 1), [short(name) for name in names[1:]], rotation=90, size=7)
    axes.set_yticks(range(len(names) - 1), [short(name) for name in names[:-1]], size=7)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, shrink=0.6, label="row minus column")
    return figure

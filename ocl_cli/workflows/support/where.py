"""The places that `evaluate` decodes apart: an atlas's regions, or a searchlight's spheres."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ocl_cli.bids import Recording, Study
from ocl_cli.bids.loading.recording import usable_regions
from ocl_cli.bids.loading.regions import Region
from ocl_cli.errors import DataError, UsageError
from ocl_cli.evaluation.searchlight.experiment import shared_voxels
from ocl_cli.imaging.atlases import ALL
from ocl_cli.imaging.grids import Grid, VolumeGrid
from ocl_cli.imaging.meshes import Mesh, check_anatomical, has_surface, read_meshes
from ocl_cli.imaging.spheres import Spheres, find_spheres
from ocl_cli.participant import Array
from ocl_cli.settings.base import flag
from ocl_cli.settings.evaluation import EvaluationSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.workflows.support.provenance import CALIBRATION


@dataclass(frozen=True, eq=False)
class Where:
    """What headers and masks say about the places. It is empty for the whole mask."""

    masks: Mapping[str, Region] = field(default_factory=dict)
    """By participant."""
    grid: Grid | None = None
    """The one that everybody has, if there is one."""
    is_mni: bool = False
    meshes: Mapping[str, Mesh] = field(default_factory=dict)
    outline: dict[str, Any] = field(default_factory=dict)
    """For a dry run: the number of `regions`, or the `most_spheres` with their size."""
    warnings: list[str] = field(default_factory=list)

    @property
    def copies(self) -> int:
        """How often the whole evaluation is run."""
        return 1 + self.outline.get("regions", 0)

    def spheres(self, voxels: Sequence[Array], radius: float) -> Spheres:
        """Around and among the grid indices that half of the participants have."""
        assert self.grid is not None
        return find_spheres(self.grid, shared_voxels(voxels), radius, self.meshes)

    def atlas(self, participant: str) -> dict[str, Array]:
        """The grid indices of each of a participant's regions, measured or not."""
        mask = self.masks[participant]
        return {name: mask.voxels[part.columns] for name, part in mask.parts.items()}

    def regions(
        self, recordings: Mapping[str, Recording]
    ) -> tuple[dict[str, dict[str, Array]], dict[str, int], dict[str, str]]:
        """Each usable region's grid indices by participant, its mean size, and why others are not usable."""
        people = list(recordings.values())
        names, reasons = usable_regions(people)
        if not names:
            name, reason = next(iter(reasons.items()))
            raise DataError(
                f"No region of the atlas is large enough in everybody. Region {name}: {reason}\n"
                "Check the atlas, or leave that participant out."
            )
        sizes = {name: round(np.mean([len(one.regions[name].columns) for one in people])) for name in names}
        sizes[ALL] = round(np.mean([len(one.participant.voxels) for one in people]))
        atlases = {who: self.atlas(who) for who in recordings}
        return {name: {who: atlases[who][name] for who in atlases} for name in names}, sizes, reasons


def plan_where(
    study: Study, names: Sequence[str], method: MethodSettings, evaluation: EvaluationSettings
) -> Where:
    """Refuse, before any voxel is read, what regions or a searchlight cannot do with these data."""
    inputs, radius = study.inputs, evaluation.searchlight
    if not (inputs.regions or radius):
        if evaluation.mesh:
            raise UsageError("--mesh serves --searchlight and --regions. Add one of those, or drop it.")
        return Where()
    if inputs.regions and radius:
        raise UsageError(
            "Give --regions or --searchlight, not both. To keep spheres within an atlas, give it to --mask."
        )
    if not study.describe(names[0]).classes:
        raise DataError(
            f"{flag('regions' if inputs.regions else 'searchlight')} scores classes, and these data have no "
            "labels.\nEvaluate a film one region at a time, with --mask and --mask-label."
        )
    masks = {name: study.inventory(name).region for name in names}
    first, spaces = masks[names[0]], {one.space for one in masks.values()}
    scan = study.runs(names[0])[0].scan
    is_common = len(spaces) == 1 and None not in spaces
    has_one_grid = is_common or (
        not scan.is_native and all(first.grid.matches(one.grid) for one in masks.values())
    )
    meshes = read_meshes(first.grid, evaluation.mesh) if has_one_grid else {}
    where = Where(masks, first.grid if has_one_grid else None, scan.space.startswith("MNI"), meshes)
    if not radius:
        where.outline["regions"] = len({name for one in masks.values() for name in one.parts})
        return where
    _check_searchlight(first.grid, is_common, method, evaluation)
    for one in masks.values():
        if isinstance(one.grid, VolumeGrid):
            one.grid.require_places("--searchlight")
    for side, mesh in meshes.items():
        check_anatomical(mesh, side)
    sizes = where.spheres([one.voxels for one in masks.values()], radius).sizes
    where.outline.update(most_spheres=len(sizes), voxels_per_sphere=round(float(sizes.mean()), 1))
    if sizes.max() == 1:
        where.warnings.append(
            f"--searchlight {radius:g} is a radius in mm, and gives spheres of a single voxel."
        )
    if unused := [flag(name) for name in (*CALIBRATION, "shared_task") if getattr(inputs, name)]:
        where.warnings.append(
            f"A sphere is decoded through the common space alone, so {', '.join(unused)} aligned nobody. "
            "Calibration samples are still not scored."
        )
    return where


def _check_searchlight(
    grid: Grid, is_common: bool, method: MethodSettings, evaluation: EvaluationSettings
) -> None:
    if not is_common:
        raise UsageError(
            "--searchlight needs a common space: one grid and one mask, in which a sphere is the same place "
            "in everybody.\nChoose a template with --space, or give --regions an atlas for each participant."
        )
    if has_surface(grid) and not evaluation.mesh:
        raise UsageError(
            "On a surface, --searchlight needs distances between vertices.\n"
            "Give --mesh the space's midthickness surfaces, such as "
            "tpl-fsLR_den-32k_hemi-{hemi}_midthickness.surf.gii."
        )
    if method.preset != "anchored" or method.keep_voxels:
        raise UsageError("--searchlight has one fixed decoder, so it takes no --preset or --keep-voxels.")

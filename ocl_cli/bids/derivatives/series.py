"""A run's samples as images of the kind that they were read from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel as nib

from ocl_cli.bids.derivatives.folder import Derivatives
from ocl_cli.bids.derivatives.tables import sidecar_of, write_image, write_table
from ocl_cli.bids.loading.recording import RunFile
from ocl_cli.imaging.grids import GrayordinateGrid, Grid, VolumeGrid, images
from ocl_cli.participant import Array


def write_series(
    out: Derivatives,
    file: RunFile,
    desc: str,
    placed: tuple[Array, Grid, Array],
    in_time: bool,
    sidecar: Mapping[str, Any],
) -> list[Path]:
    """Write values (T, V) on a grid at flat indices (V,): as `bold`, or as `betaseries` with their table."""
    (values, grid, voxels), paths = placed, []
    for entities, image in images(grid, values.T, voxels):
        extension, timing = grid.extension, {}
        if in_time:
            timing = {"RepetitionTime": file.repetition_time, "StartTime": file.start_time}
            if isinstance(grid, VolumeGrid):
                image.header.set_zooms((*image.header.get_zooms()[:3], file.repetition_time))
                image.header.set_xyzt_units("mm", "sec")
            elif isinstance(grid, GrayordinateGrid):
                times = nib.cifti2.SeriesAxis(file.start_time, file.repetition_time, len(values))
                image, extension = nib.Cifti2Image(image.dataobj, (times, grid.axis)), ".dtseries.nii"
                image.nifti_header.set_intent("ConnDenseSeries")
        suffix = "bold" if in_time else "betaseries"
        path = out.participant_file(file.entities | entities, suffix, extension, desc)
        if not in_time:
            write_table(sidecar_of(path).with_suffix(".tsv"), file.table, sidecar)
        paths.append(write_image(path, image, {**sidecar, **timing}))
    return paths

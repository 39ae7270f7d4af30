"""Maps and series as images of the kind that the data were read from, with that input's header."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from ocl_cli.bids.derivatives.folder import Derivatives
from ocl_cli.bids.derivatives.records import sidecar_of
from ocl_cli.bids.derivatives.tables import table_saver, with_sidecar
from ocl_cli.bids.loading.recording import Recording, RunFile
from ocl_cli.imaging.grids import GrayordinateGrid, Grid, SurfaceGrid, VolumeGrid, images
from ocl_cli.participant import Array


def images_like(
    recording: Recording, values: Array, voxels: Array, names: Sequence[str] = ()
) -> list[tuple[dict[str, str], Any]]:
    """Images of values (V, n) on a recording's grid, each with the entities that it adds.

    CIFTI and GIFTI hold the n maps' `names`. NIfTI has no place for them.
    """
    grid, found = recording.grid, []
    for entities, image in images(grid, values, voxels):
        if isinstance(grid, VolumeGrid):
            for source in recording.images[:1]:
                _keep_codes(image, nib.load(source))
        elif isinstance(grid, SurfaceGrid):
            for array, name in zip(image.darrays, names, strict=False):
                array.meta["Name"] = _printable(name)
        elif names:
            maps = nib.cifti2.ScalarAxis([_printable(name) for name in names])
            image = nib.Cifti2Image(image.dataobj, (maps, grid.axis), image.nifti_header)
        found.append((entities, image))
    return found


def hemispheres(grid: Grid) -> list[dict[str, str]]:
    """The entities that each file of an image adds to its name."""
    return [{"hemi": side} for side in grid.vertices] if isinstance(grid, SurfaceGrid) else [{}]


def series_files(
    out: Derivatives, entities: Mapping[str, str], desc: str, grid: Grid, in_time: bool
) -> list[Path]:
    """The images that `write_series` writes."""
    extension = ".dtseries.nii" if in_time and isinstance(grid, GrayordinateGrid) else grid.extension
    suffix = "bold" if in_time else "betaseries"
    return [out.participant_file({**entities, **side}, suffix, extension, desc) for side in hemispheres(grid)]


def write_series(
    out: Derivatives, file: RunFile, desc: str, values: Array, owner: Recording, sidecar: Mapping[str, Any]
) -> list[Path]:
    """Write values (T, V) in the voxels of `owner`: as `bold`, or as `betaseries` with their table."""
    grid, in_time = owner.grid, owner.participant.kind == "volumes"
    sidecar = {**sidecar, **_required_by_bids(out, file, owner)}
    if in_time:
        sidecar |= {"RepetitionTime": file.repetition_time, "StartTime": file.start_time}
    names = [] if in_time else [str(label or "n/a") for label in file.table.trial_type]
    paths = series_files(out, file.entities, desc, grid, in_time)
    made = images_like(owner, values.T, owner.participant.voxels, names)
    for path, (_, image) in zip(paths, made, strict=True):
        table = {} if in_time else {sidecar_of(path).with_suffix(".tsv"): table_saver(file.table)}
        save = (_timed(image, file) if in_time else image).to_filename
        out.write(table | with_sidecar(path, save, sidecar))
    return paths


def _timed(image: Any, file: RunFile) -> Any:
    """The image as a time series, with its time step."""
    step = file.repetition_time
    assert step is not None
    if isinstance(image, nib.Cifti2Image):
        times = nib.cifti2.SeriesAxis(file.start_time, step, image.shape[0])
        image = nib.Cifti2Image(image.dataobj, (times, image.header.get_axis(1)))
        image.nifti_header.set_intent("ConnDenseSeries")
    elif isinstance(image, nib.GiftiImage):
        for array in image.darrays:
            array.intent = nib.nifti1.intent_codes.code["time series"]
            array.meta["TimeStep"] = f"{1000 * step:f}"  # In milliseconds, as FreeSurfer and fMRIPrep do.
    else:
        image.header.set_zooms((*image.header.get_zooms()[:3], step))
        image.header.set_xyzt_units("mm", "sec")
    return image


def _required_by_bids(out: Derivatives, file: RunFile, owner: Recording) -> dict[str, Any]:
    """They describe the grid that is written, which after `--resample` is not the input's."""
    grid, source = owner.grid, owner.files[0].sources[0]
    fields: dict[str, Any] = {"SpatialReference": next(iter(out.uris([source])), source.absolute().as_uri())}
    if "task" in file.entities:
        fields["TaskName"] = file.entities["task"]
    if isinstance(grid, VolumeGrid):
        fields["SkullStripped"] = len(owner.participant.voxels) < grid.size
        size = " x ".join(f"{length:.4g}" for length in grid.spacing) + " mm"
    elif isinstance(grid, SurfaceGrid):
        size = " and ".join(f"{count} vertices in hemisphere {side}" for side, count in grid.vertices.items())
    else:
        size = f"{grid.size} grayordinates"
    keys = {"res": "Resolution", "den": "Density"}
    return fields | {key: size for entity, key in keys.items() if entity in file.entities}


def _keep_codes(image: Any, source: Any) -> None:
    """The codes tell viewers which space the millimetres are in, such as the scanner's or MNI."""
    if not isinstance(source, nib.Nifti1Pair) or not image.header["sform_code"]:  # No place is known.
        return
    sform, qform = (int(source.header[f"{form}_code"]) for form in ("sform", "qform"))
    affine = own = image.affine.copy()
    if np.allclose(source.affine, affine):
        with suppress(ValueError, nib.spatialimages.HeaderDataError):  # An unused qform may be anything.
            own = source.header.get_qform() if qform else affine
    elif not (sform or qform):
        return  # A resampled image would lose its place.
    image.set_qform(own, qform)
    image.set_sform(affine, sform)


def _printable(name: str) -> str:
    """XML cannot hold control characters."""
    return "".join(character if character.isprintable() else " " for character in name)

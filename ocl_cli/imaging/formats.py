"""Opening an image of any format, and saying why one cannot be read."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers.expat import ExpatError

import nibabel as nib
from isal import isal_zlib

from ocl_cli.errors import DataError, InputOutputError, MissingInputError, OclError
from ocl_cli.imaging.files import read_start, will_read

_DAMAGE: tuple[Any, ...] = (
    OSError, EOFError, LookupError, TypeError, ValueError,
    ExpatError, ElementTree.ParseError, isal_zlib.error, zlib.error,
    nib.filebasedimages.ImageFileError, nib.spatialimages.HeaderDataError, nib.cifti2.Cifti2HeaderError,
    nib.spatialimages.ImageDataError, nib.wrapstruct.WrapStructError, nib.freesurfer.mghformat.MGHError,
)  # fmt: skip
_READABLE = (".nii", ".gii", ".img", ".hdr", ".mgz", ".mgh", ".head", ".brik", ".mnc")
_CONVERSIONS = {
    (".nrrd", ".nhdr", ".mha", ".mhd"): "c3d IN -o OUT.nii.gz",
    (".mif", ".mih"): "mrconvert IN OUT.nii.gz",
    (".label",): "mris_label2annot --s SUBJECT --h lh --ctab COLOURS.ctab --l IN --a NAME",
    (".curv", ".sulc", ".thickness", ".area"): "mris_convert -c IN lh.white lh.OUT.shape.gii",
    (".dset",): "ConvertDset -o_gii -input IN -prefix lh.OUT",
    (".dcm", ".ima", ".par", ".rec"): "dcm2niix FOLDER",
}
_CIFTI_EXTENSION = 32


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the many ways in which an image fails to be read into errors that name it."""
    if not read_start(path):
        raise DataError(f"{path} is empty (0 bytes). Copy or fetch it again.")
    try:
        yield
    except OclError:
        raise
    except FileNotFoundError as error:
        raise MissingInputError(f"{path} needs {error.filename}, which does not exist.") from error
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise InputOutputError(f"Reading {path} failed: {error.strerror}. Check the disk.") from error
        raise DataError(
            f"{path} is truncated, damaged or no image ({error}). Copy or fetch it again."
        ) from error


def load_image(path: Path) -> Any:
    """nibabel's image, whose values stay on disk unless it is GIFTI. Call it within `reading`."""
    extension = Path(re.sub(r"\.(gz|bz2)$", "", path.name.lower())).suffix
    if extension not in _READABLE:
        command = next((line for known, line in _CONVERSIONS.items() if extension in known), None)
        remedy = f"Convert it with `{command}`." if command else "Export it as NIfTI, or a surface as GIFTI."
        raise DataError(f"{path} is in a format that ocl does not read. {remedy}")
    if path.suffix == ".img":
        read_start(path.with_suffix(".hdr"))
    if extension == ".gii":
        return nib.load(path)
    if image := _load_cifti(path):
        return image
    image = nib.load(path, mmap=False)
    for part in image.file_map.values():  # Analyze and AFNI have a header beside the values.
        will_read(Path(part.filename or path))
    return image


def _load_cifti(path: Path) -> Any:
    """None for another format. nibabel's loader can reject voxel sizes of 0, which HCP's files have."""
    if not nib.Nifti2Image.path_maybe_image(path)[0]:
        return None
    with nib.openers.ImageOpener(str(path)) as stream:
        header: Any = nib.Nifti2Header.from_fileobj(stream, check=False)
    xml = next((one for one in header.extensions if one.get_code() == _CIFTI_EXTENSION), None)
    if xml is None:
        return None
    if re.search(rb"<CIFTI[^>]*Version\s*=\s*[\"']1", xml.content):
        raise DataError(
            f"{path} is CIFTI-1, and ocl reads CIFTI-2. Convert it with "
            f"`wb_command -file-convert -cifti-version-convert IN 2 OUT{''.join(path.suffixes[-2:])}`."
        )
    values = nib.arrayproxy.ArrayProxy(str(path), header, mmap=False)
    return nib.Cifti2Image(values.reshape(values.shape[4:]), xml.get_content())

"""Arrays and text in NumPy, MATLAB and HDF5 files. Nothing is unpickled."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import h5py
import numpy as np
from numpy.lib import format as npy
from scipy.io import loadmat, whosmat
from scipy.sparse import issparse

from ocl_cli.errors import DataError, OclError
from ocl_cli.imaging.files import read_start
from ocl_cli.participant import Array

EXTENSIONS = (".npy", ".npz", ".mat", ".h5", ".hdf5")
_MATLAB_NUMBERS = ("double", "single", "int", "uint")

Shape = tuple[int, ...]


def array_shapes(path: Path) -> dict[str, Shape]:
    """The shapes of a file's arrays of real numbers, from its headers. That of a `.npy` file has no name."""
    with _reading(path) as extension:
        if extension == ".npy":
            with path.open("rb") as stream:
                headers = {"": _npy_header(stream)}
        elif extension == ".npz":
            with ZipFile(path) as archive:
                headers = {name[:-4]: _npy_header(archive.open(name)) for name in archive.namelist()}
        elif h5py.is_hdf5(path):
            with h5py.File(path) as file:
                order = -1 if extension == ".mat" else 1  # MATLAB stores the axes backwards.
                headers = {
                    name: (item.shape[::order], item.dtype)
                    for name, item in file.items()
                    if isinstance(item, h5py.Dataset) and item.shape
                    if np.bytes_(item.attrs.get("MATLAB_class", "double"))
                    .decode()
                    .startswith(_MATLAB_NUMBERS)
                }
        else:
            return {name: shape for name, shape, kind in whosmat(path) if kind.startswith(_MATLAB_NUMBERS)}
    shapes = {name: shape for name, (shape, dtype) in headers.items() if dtype.kind in "iuf"}
    if not shapes and extension in (".npy", ".npz") and any(dtype.hasobject for _, dtype in headers.values()):
        raise DataError(
            f"{path} holds pickled Python objects, which ocl never loads because they can run code. "
            "Save a plain array of numbers with numpy.save."
        )
    return shapes


def read_array(path: Path, name: str) -> Array:
    """One of the arrays that `array_shapes` lists. That of a `.npy` file stays on disk."""
    with _reading(path) as extension:
        if extension == ".npy":
            values = np.load(path, mmap_mode="r", allow_pickle=False)
        elif extension == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                values = archive[name]
        elif h5py.is_hdf5(path):
            with h5py.File(path) as file:
                values = file[name][()].T if extension == ".mat" else file[name][()]
        else:
            values = loadmat(path, variable_names=[name])[name]
    if values.dtype.kind not in "iuf":
        raise DataError(f"{path} holds {values.dtype} values; real numbers are needed.")
    return values


def read_fields(path: Path, variable: str, names: Sequence[str]) -> list[Array]:
    """Fields of a MATLAB structure, such as xX.name of SPM, as arrays of numbers or of strings.

    An axis of length one is dropped, and a field that is absent is empty.
    """
    fields = dict.fromkeys(names, np.empty(0))
    with _reading(path), ExitStack() as stack:
        if h5py.is_hdf5(path):
            content = stack.enter_context(h5py.File(path))
        else:
            content = loadmat(path, variable_names=[variable], simplify_cells=True)
        for name in names:
            with suppress(KeyError):
                value = _from_hdf5(reduce(getitem, [variable, *name.split(".")], content))
                fields[name] = np.atleast_1d(np.squeeze(value.toarray() if issparse(value) else value))
    return list(fields.values())


def _from_hdf5(item: Any) -> Any:
    """What MATLAB's -v7.3 stored: cells as references, text as UTF-16, and axes backwards."""
    if not isinstance(item, h5py.Dataset):
        return item
    if item.dtype == object:
        return [_from_hdf5(item.file[cell]) for cell in item[()].ravel()]
    return item[()].astype("<u2").tobytes().decode("utf-16-le") if item.dtype == np.uint16 else item[()].T


def _npy_header(stream: IO[bytes]) -> tuple[Shape, np.dtype]:
    is_first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    return shape, dtype


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    """Yield the extension, and name the file in whatever error its library raises."""
    read_start(path)
    try:
        yield path.suffix.lower()
    except (OclError, MemoryError):
        raise
    except Exception as error:
        raise DataError(
            f"{path} is truncated, damaged or no {path.suffix} file ({error}). Copy or save it again."
        ) from error

"""`.npy` and `.npz`. Nothing is unpickled, and a header cannot claim more than its file holds."""

import math
import zipfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from refh.errors import RecordingError
from refh.io import limits
from refh.io.formats import native, tree
from refh.io.variables import Contents, Matrix, Unread, Values

_PICKLED = (
    "is an object array, which only pickle can read; save it as a plain array of numbers or strings"
)


def read_npy(path: Path) -> Contents:
    contents = Contents("NumPy .npy")
    contents.add(*tree.flatten({"array": _node(load_npy(path))}))
    return contents


def load_npy(path: Path) -> Values:
    with path.open("rb") as file:
        if _header(file, path.name, path.stat().st_size)[1].hasobject:
            raise RecordingError(f"{path.name} {_PICKLED}")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def read_npz(path: Path, files: ExitStack) -> Contents:
    archive = files.enter_context(zipfile.ZipFile(path))
    members = [item for item in archive.infolist() if item.filename.endswith(".npy")]
    limits.Budget().spend(0, len(members))
    if not members:
        if "[Content_Types].xml" in archive.namelist() or "mimetype" in archive.namelist():
            raise RecordingError("it is an Excel or other workbook; save the sheet as CSV")
        raise RecordingError("it is a zip archive with no NumPy array in it; unpack it first")
    contents = Contents("NumPy .npz")
    nodes = {item.filename.removesuffix(".npy"): _member(archive, item) for item in members}
    contents.add(*tree.flatten(nodes))
    if "counts" in nodes or "format_version" in nodes:
        native.apply_layout(contents)
    return contents


def _member(archive: zipfile.ZipFile, item: zipfile.ZipInfo) -> Any:
    with archive.open(item) as file:
        shape, dtype = _header(file, item.filename, item.file_size)

    @cache
    def load() -> Values:
        what = f"unpacking {item.filename}"
        limits.check_array(what, shape, dtype.itemsize, item.compress_size, "split the recording")
        with archive.open(item) as file:
            return npy.read_array(file, allow_pickle=False)

    if dtype.hasobject:
        return Unread("", _PICKLED)
    if dtype.kind in "biuf":
        return Matrix("", shape, lambda index: load()[index])
    return _node(load())


def _node(array: Values) -> Any:
    if array.dtype.names:
        return {name: tree.from_array(array[name]) for name in array.dtype.names}
    return tree.from_array(array)


def _header(file: IO[bytes], name: str, size: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
    first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    if not dtype.hasobject and not 0 <= math.prod(shape) * max(dtype.itemsize, 1) <= size:
        raise RecordingError(
            f"{name} is truncated: it claims shape {shape} in {size:,} bytes; copy it again"
        )
    return shape, dtype

"""`.npy` and `.npz`. Nothing is unpickled, and a header cannot claim more than its file holds."""

import math
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from refh.errors import RecordingError
from refh.io import limits
from refh.io.contents import Contents
from refh.io.formats import native, tree
from refh.io.formats.saved_pynapple import apply_pynapple_layout
from refh.io.numeric import Values
from refh.io.variables import Matrix, Unreadable

_NEEDS_PICKLE = (
    "is an object array, which only pickle can read; save it as a plain array of numbers or strings"
)


def read_npy(path: Path) -> Contents:
    """List the one array of an `.npy` file, under the key `array`."""
    contents = Contents("NumPy .npy")
    contents.add(*tree.flatten({"array": _to_node(load_npy(path))}))
    return contents


def open_npy(path: Path) -> tree.Node:
    """Describe the array of an `.npy` file. An array of numbers is not loaded yet."""
    with path.open("rb") as file:
        shape, dtype = _read_header(file, name=path.name, file_bytes=path.stat().st_size)
    return _describe(shape, dtype, cache(lambda: load_npy(path)))


def load_npy(path: Path) -> Values:
    """Load an `.npy` file after checking its header."""
    with path.open("rb") as file:
        _, dtype = _read_header(file, name=path.name, file_bytes=path.stat().st_size)
        if dtype.hasobject:
            raise RecordingError(f"{path.name} {_NEEDS_PICKLE}")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def read_npz(path: Path, open_files: ExitStack) -> Contents:
    """Do what `list_npz` does, and apply the layout of a native recording or of pynapple."""
    contents = list_npz(path, open_files)
    if native.has_native_names(contents.variables):
        native.apply_native_layout(contents)
    else:
        apply_pynapple_layout(contents)
    return contents


def list_npz(path: Path, open_files: ExitStack) -> Contents:
    """List the arrays of an `.npz` file, which stays open as long as `open_files`."""
    archive = open_files.enter_context(zipfile.ZipFile(path))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    limits.NodeCounter().visit(depth=0, nodes=len(members))
    if not members:
        raise RecordingError("it is a zip archive with no NumPy array in it; unpack it first")

    nodes = {
        member.filename.removesuffix(".npy"): _member_to_node(archive, member) for member in members
    }
    contents = Contents("NumPy .npz")
    contents.add(*tree.flatten(nodes))
    return contents


def _member_to_node(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tree.Node:
    """Describe one array of an archive. An array of numbers is not unpacked yet."""
    with archive.open(member) as file:
        shape, dtype = _read_header(file, name=member.filename, file_bytes=member.file_size)

    @cache
    def load() -> Values:
        """Unpack the array, if it is within the limits."""
        limits.check_array(
            f"unpacking {member.filename}",
            shape,
            itemsize=dtype.itemsize,
            stored=member.compress_size,
            fix=limits.SPLIT_RECORDING,
        )
        with archive.open(member) as file:
            return npy.read_array(file, allow_pickle=False)

    return _describe(shape, dtype, load)


def _describe(
    shape: tuple[int, ...], dtype: np.dtype[Any], load: Callable[[], Values]
) -> tree.Node:
    """Describe an array by its header, and load it now only if it is not plain numbers."""
    if dtype.hasobject:
        return Unreadable("", _NEEDS_PICKLE)
    if dtype.kind in "biuf":
        return Matrix("", shape, lambda index: load()[index])
    return _to_node(load())


def _to_node(array: Values) -> tree.Node:
    """Describe a loaded array. Each field of a structured array is a variable of its own."""
    if array.dtype.names:
        return {name: tree.from_array(array[name]) for name in array.dtype.names}
    return tree.from_array(array)


def _read_header(
    file: IO[bytes], *, name: str, file_bytes: int
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and the dtype of an array, and refuse a shape that its file cannot hold."""
    if npy.read_magic(file) == (1, 0):
        shape, _, dtype = npy.read_array_header_1_0(file)
    else:
        shape, _, dtype = npy.read_array_header_2_0(file)
    claimed_bytes = math.prod(shape) * max(dtype.itemsize, 1)
    if not dtype.hasobject and not 0 <= claimed_bytes <= file_bytes:
        raise RecordingError(
            f"{name} is truncated: it claims shape {shape} in {file_bytes:,} bytes; copy it again"
        )
    return shape, dtype

"""One reader for each format, chosen by a file's content, or by the names of a folder's files.

A reader only lists what the source holds, as `Contents`. To add a format, write such a reader and
recognise its files in `_open_file`, or add it to `_FOLDER_FORMATS`.
"""

import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from refh.errors import RecordingError
from refh.io.contents import Contents
from refh.io.formats import (
    alf,
    kilosort,
    matlab5,
    neuroscope,
    numpy_files,
    objects,
    spikeinterface,
    vendors,
)
from refh.simulate import SIMULATIONS

_ZIP_SIGNATURE = b"PK"
_NPY_SIGNATURE = b"\x93NUMPY"
_PARQUET_SIGNATURE = b"PAR1\x15"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HDF5_OFFSETS = (0, 512, 1024, 2048, 4096)
"""HDF5's signature may follow a user block, such as MATLAB's header."""

_HEAD_BYTES = max(_HDF5_OFFSETS) + len(_HDF5_SIGNATURE)

_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
"""Excel's and OpenDocument's workbooks are zip archives, and have one of these."""

_FOLDER_FORMATS = (kilosort, spikeinterface, alf, neuroscope)
"""Each has `read_folder`, and `read_member` for a file that stands for its folder."""


@contextmanager
def open_source(source: Any, header: bool | None) -> Iterator[Contents]:
    """List the variables of a source, which can be loaded until the block ends.

    `header` says whether a table's first row of numbers names its columns.
    """
    with ExitStack() as open_files:
        if not isinstance(source, str | os.PathLike):
            yield objects.read_object(source)
        elif os.fspath(source).startswith("sim:"):
            yield _simulate(os.fspath(source))
        else:
            yield _open_path(Path(source).expanduser(), header, open_files)


def _simulate(name: str) -> Contents:
    """Run one of the built-in simulations."""
    if name not in SIMULATIONS:
        raise RecordingError(f"no such simulation; choose one of {', '.join(SIMULATIONS)}")
    return objects.read_object(SIMULATIONS[name]())


def _open_path(path: Path, header: bool | None, open_files: ExitStack) -> Contents:
    """Open a folder, a regular file, or a workbook's sheet such as `book.xlsx/Sheet1`."""
    if path.parent.is_file() and _is_workbook(path.parent):
        return _open_workbook(path.parent, path.name, header)
    if not path.exists():
        raise RecordingError("no such file; check the path")
    if path.is_dir():
        return _open_folder(path, open_files)
    if not path.is_file():
        raise RecordingError("it is a pipe or a device; save the data to a file")
    for folder_format in _FOLDER_FORMATS:
        contents: Contents | None = folder_format.read_member(path)
        if contents:
            return contents
    return _open_file(path, header, open_files)


def _open_folder(folder: Path, open_files: ExitStack) -> Contents:
    """Recognise a folder by its files. A sorter's output comes before the recording it sorted."""
    for folder_format in (*_FOLDER_FORMATS, vendors):
        contents: Contents | None = folder_format.read_folder(folder)
        if contents:
            return contents
    archive = spikeinterface.find_archive(folder)
    if archive:
        return _open_file(archive, None, open_files)
    if (folder / ".zgroup").exists() or (folder / "zarr.json").exists():
        raise RecordingError(
            "it is a Zarr folder, which is not read; save it as an HDF5 NWB file, or in "
            "SpikeInterface's numpy_folder format"
        )
    raise RecordingError(
        "the folder has no spike_times.npy, as Kilosort's output does, and is not another "
        "sorter's or system's; name a file inside it"
    )


def _open_file(path: Path, header: bool | None, open_files: ExitStack) -> Contents:
    """Recognise a file by its first bytes. A file with no known signature is taken for text."""
    head = _read_head(path)
    if not head:
        raise RecordingError("it is empty; check that it was saved or copied whole")
    if _is_workbook(path):
        return _open_workbook(path, None, header)
    if head.startswith(_ZIP_SIGNATURE):
        return spikeinterface.add_sorting(numpy_files.read_npz(path, open_files))
    if head.startswith(_NPY_SIGNATURE):
        return spikeinterface.add_sorting(numpy_files.read_npy(path))
    if any(head.startswith(_HDF5_SIGNATURE, offset) for offset in _HDF5_OFFSETS):
        return _open_hdf5(path, head, open_files)
    if matlab5.is_matlab5(head):
        return matlab5.read_matlab5(path)
    if matlab5.is_matlab4(head):
        return matlab5.read_matlab4(path)
    contents = vendors.read_file(path, head)
    if contents:
        return contents

    from refh.io.formats import table  # Only those who read a table wait for pandas.
    from refh.io.formats.table import parquet

    if head.startswith(_PARQUET_SIGNATURE):
        return parquet.read_parquet(path)
    return table.read_table(path, header)


def _read_head(path: Path) -> bytes:
    """Return as much of the start of a file as any signature needs."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_workbook(path: Path) -> bool:
    """Say whether a file is an Excel or OpenDocument workbook."""
    head = _read_head(path)
    if not head.startswith(_ZIP_SIGNATURE):
        return head.startswith(_XLS_SIGNATURE)
    with zipfile.ZipFile(path) as archive:
        return not _WORKBOOK_MEMBERS.isdisjoint(archive.namelist())


def _open_workbook(path: Path, sheet: str | None, header: bool | None) -> Contents:
    """Open a workbook's named sheet, or its only one."""
    from refh.io.formats.table import workbook  # Only those who read a table wait for pandas.

    return workbook.read_workbook(path, sheet, header)


def _open_hdf5(path: Path, head: bytes, open_files: ExitStack) -> Contents:
    """Open one of the three formats that are built on HDF5."""
    from refh.io.formats import hdf5, matlab73, nwb  # Only those who need h5py wait for it.

    root = open_files.enter_context(hdf5.open_file(path))
    if head.startswith(b"MATLAB"):
        return matlab73.read_matlab73(root)
    if nwb.is_nwb(root):
        return nwb.read_nwb(root)
    return hdf5.read_hdf5(root)

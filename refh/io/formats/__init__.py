"""One reader for each format, chosen by a source's content and never by its extension."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from refh.errors import RecordingError
from refh.io.formats import kilosort, matlab5, numpy_files, objects
from refh.io.variables import Contents
from refh.simulate import SIMULATIONS

_HDF5 = b"\x89HDF\r\n\x1a\n"
_REFUSED = {
    b"\x80": "a Python pickle, which can run code and is never opened; save it with numpy.savez",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"PAR1": "a Parquet file; save it as CSV, or pass its arrays to refh.read",
}


@contextmanager
def open_source(source: Any, header: bool | None) -> Iterator[Contents]:
    """The variables of a source, which can be loaded until the block ends."""
    with ExitStack() as files:
        if not isinstance(source, str | os.PathLike):
            yield objects.read_object(source)
        elif (name := os.fspath(source)).startswith("sim:"):
            if name not in SIMULATIONS:
                raise RecordingError(f"no such simulation; choose {' or '.join(SIMULATIONS)}")
            yield objects.read_object(SIMULATIONS[name]())
        else:
            yield _open_path(Path(name).expanduser(), header, files)


def _open_path(path: Path, header: bool | None, files: ExitStack) -> Contents:
    if not path.exists():
        raise RecordingError("no such file; check the path")
    if path.is_dir():
        return kilosort.read_folder(path)
    if kilosort.is_part(path):
        return kilosort.read_folder(path.parent)
    if not path.is_file():
        raise RecordingError("it is a pipe or a device; save the data to a file")
    with path.open("rb") as file:
        head = file.read(4096 + len(_HDF5))
    if not head:
        raise RecordingError("it is empty; check that it was saved or copied whole")
    if head.startswith(b"PK"):
        return numpy_files.read_npz(path, files)
    if head.startswith(b"\x93NUMPY"):
        return numpy_files.read_npy(path)
    # h5py and pandas are imported only by those who need them.
    if any(head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048, 4096)):
        from refh.io.formats import hdf5, matlab73, nwb

        root = files.enter_context(hdf5.open_file(path))
        if head.startswith(b"MATLAB"):
            return matlab73.read_matlab73(root)
        return nwb.read_nwb(root) if nwb.is_nwb(root) else hdf5.read_hdf5(root)
    if head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
        return matlab5.read_matlab5(path)
    for magic, what in _REFUSED.items():
        if head.startswith(magic):
            raise RecordingError(f"it is {what}")
    from refh.io.formats import table

    return table.read_table(path, header)

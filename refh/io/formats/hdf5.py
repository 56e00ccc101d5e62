"""Plain HDF5, and the guarded access to it that NWB and MATLAB v7.3 share.

Only what is inside the file is read: not external links, external storage or virtual data sets.
"""

import posixpath
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from refh.io import limits, names
from refh.io.formats import tree
from refh.io.variables import Contents, Matrix, Unread, Values, Words

ELSEWHERE = Unread("", "is a link to another file, which is not followed; read that file itself")


def open_file(path: Path) -> h5py.File:
    # A lock fails on many network drives, and nothing here writes.
    return h5py.File(path, "r", locking=False)


def read_hdf5(root: h5py.File) -> Contents:
    contents = Contents("HDF5")
    nodes: dict[str, Any] = {}
    for path, item in {"/": root, **objects(root)}.items():
        if not isinstance(item, h5py.Group):
            nodes[key_of(path)] = node(item)
        if not isinstance(item, Unread):
            nodes |= _numeric_attributes(item, path)
    contents.add(*tree.flatten(nodes))
    return contents


def objects(root: h5py.File, skip: tuple[str, ...] = ()) -> dict[str, Any]:
    """Each group and data set by its path. A link within the file stands for its target."""
    found: dict[str, Any] = {}
    soft, seen, budget = {}, {root["/"].id}, limits.Budget()
    pending = [("/", root, 0)]
    for path, group, depth in pending:
        for name in sorted(map(names.as_text, group), key=names.natural):
            budget.spend(depth)
            if (here := posixpath.join(path, name)) in skip:
                continue
            if isinstance(link := group.get(name, getlink=True), h5py.SoftLink):
                soft[here] = posixpath.normpath(posixpath.join(path, link.path))
                continue
            item = found[here] = member(group, name)
            if isinstance(item, h5py.Group) and item.id not in seen:
                seen.add(item.id)
                pending.append((here, item, depth + 1))
    return found | {here: found.get(target, ELSEWHERE) for here, target in soft.items()}


def member(group: h5py.Group, name: str) -> Any:
    is_here = isinstance(group.get(name, getlink=True), h5py.HardLink)
    return local(group[name]) if is_here else ELSEWHERE


def local(item: Any) -> Any:
    if isinstance(item, h5py.Dataset) and (item.is_virtual or item.external):
        return ELSEWHERE
    return item


def key_of(path: str) -> str:
    return path.strip("/").replace("/", ".")


def load(dataset: h5py.Dataset, index: tuple[slice, ...] = ()) -> Values:
    shape = [len(range(*cut.indices(n))) for cut, n in zip(index, dataset.shape, strict=False)]
    stored, fix = dataset.id.get_storage_size(), "save a shorter stretch"
    limits.check_array(dataset.name, shape or dataset.shape, dataset.dtype.itemsize, stored, fix)
    return np.asarray(dataset[index])


def node(dataset: Any) -> Any:
    """A data set as a node of `tree`."""
    if isinstance(dataset, Unread):
        return dataset
    if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
        return tree.EMPTY
    dtype = dataset.dtype
    if dtype.kind in "biuf":
        return Matrix("", dataset.shape, lambda index: load(dataset, index))
    if dtype.names:
        return {name: _field(dataset, name) for name in dtype.names}
    if dataset.size <= limits.SMALL and h5py.check_string_dtype(dtype):
        return Words("", [names.as_text(text) for text in load(dataset).ravel().tolist()])
    element = h5py.check_vlen_dtype(dtype)
    if dataset.size <= limits.CHANNELS and isinstance(element, np.dtype):
        return [tree.from_array(np.asarray(row)) for row in load(dataset).ravel()]
    return Unread("", "holds neither numbers nor text; save it as a plain array")


def text_attribute(item: Any, name: str) -> str:
    return names.as_text(item.attrs.get(name, ""))


def _field(dataset: h5py.Dataset, name: str) -> Any:
    dtype = dataset.dtype[name]
    if dtype.kind in "biuf":
        return Matrix("", dataset.shape, lambda index: load(dataset, index)[name])
    if dtype.kind == "S" and dataset.size <= limits.SMALL:
        return tree.from_array(load(dataset)[name])
    return Unread("", "holds neither numbers nor text; save it as a plain array")


def _numeric_attributes(item: Any, path: str) -> dict[str, Matrix]:
    """Labs keep a bin width or a sample rate there."""
    found = {}
    for name in item.attrs:
        attribute = item.attrs.get_id(name)
        if attribute.shape in ((), (1,)) and attribute.dtype.kind in "iuf":
            value = np.asarray(item.attrs[name])
            found[key_of(f"{path}/{name}")] = Matrix.of("", value, role="other")
    return found

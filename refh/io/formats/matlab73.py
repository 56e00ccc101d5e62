"""MATLAB `-v7.3`: HDF5 with reversed axes, and with cells as references."""

from typing import Any

import h5py
import numpy as np
from scipy import sparse

from refh.io import limits
from refh.io.formats import hdf5, tree
from refh.io.formats.matlab5 import OBJECT
from refh.io.variables import Contents, Matrix, Unread, Words


def read_matlab73(root: h5py.File) -> Contents:
    walk = _Walk(root)
    nodes = {name: walk.node(hdf5.member(root, name), 0) for name in root if name[0] != "#"}
    contents = Contents("MATLAB v7.3")
    contents.add(*tree.flatten(nodes))
    return contents


class _Walk:
    def __init__(self, root: h5py.File) -> None:
        self._root, self._budget = root, limits.Budget()
        # References may share a target, and a few shared levels would stand for billions of nodes.
        self._known: dict[Any, Any] = {}

    def node(self, item: Any, depth: int) -> Any:
        self._budget.spend(depth)
        if isinstance(item, Unread):
            return item
        if item.id not in self._known:
            self._known[item.id] = self._convert(item, depth)
        return self._known[item.id]

    def _convert(self, item: Any, depth: int) -> Any:
        kind = hdf5.text_attribute(item, "MATLAB_class")
        if item.attrs.get("MATLAB_empty", 0):  # Its data is its shape, such as [0, 0].
            return Words("", [""]) if kind == "char" else tree.EMPTY
        if "MATLAB_object_decode" in item.attrs:
            return Unread("", OBJECT)
        if isinstance(item, h5py.Group):
            members = {name: hdf5.member(item, name) for name in item}
            if "MATLAB_sparse" in item.attrs:
                return _sparse(members, int(item.attrs["MATLAB_sparse"]))
            # In a struct array each field is a list of references, which reads as a cell.
            return {name: self.node(member, depth + 1) for name, member in members.items()}
        if h5py.check_ref_dtype(item.dtype):
            self._budget.spend(depth, item.size // 2)
            targets = (hdf5.local(self._root[ref]) for ref in hdf5.load(item).ravel())
            return [self.node(target, depth + 1) for target in targets]
        if kind == "char":
            rows = np.atleast_2d(hdf5.load(item).T).astype("<u2")
            return Words(
                "", [row.tobytes().decode("utf-16-le", "replace").rstrip() for row in rows]
            )
        if item.dtype.kind not in "biuf":
            return Unread("", "holds complex values; expected real numbers")
        return Matrix("", item.shape[::-1], lambda index: hdf5.load(item, index[::-1]).T)


def _sparse(members: dict[str, Any], rows: int) -> Any:
    """Compressed columns. A matrix of zeros has only `jc`."""
    if any(isinstance(member, Unread) for member in members.values()):
        return hdf5.ELSEWHERE
    data, ir, jc = (
        hdf5.load(members[name]).ravel() if name in members else np.zeros(0)
        for name in ("data", "ir", "jc")
    )
    if data.dtype.names:
        return Unread("", "holds complex values; expected real numbers")
    matrix = sparse.csc_array((data, ir.astype(np.int64), jc.astype(np.int64)), (rows, len(jc) - 1))
    matrix.check_format(full_check=True)
    return tree.from_sparse(matrix)

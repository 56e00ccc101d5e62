"""From nested structs, cells and groups to a flat list of variables.

A node is a dict, a list (a cell array, or a struct array as a list of dicts) or a variable.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from refh.io import limits, names
from refh.io.variables import Matrix, Spikes, Trains, Unread, Values, Variable, Words

EMPTY = Matrix.of("", np.zeros(0))


def flatten(node: Any) -> list[Variable]:
    return list(_walk(node, "", 0, limits.Budget()))


def from_array(array: Values) -> Matrix | Words | Unread:
    if array.dtype.kind in "SU":
        return Words("", [names.as_text(text) for text in array.ravel().tolist()])
    if array.dtype.kind in "biuf":
        return Matrix.of("", array)
    return Unread("", f"holds {array.dtype} values; expected numbers")


def from_sparse(array: Any) -> Matrix:
    """A SciPy sparse matrix, which becomes dense only if it is used."""

    def fetch(index: tuple[slice, ...]) -> Values:
        limits.check_array("a sparse matrix", array.shape, 2, array.nnz, "save a shorter stretch")
        part = array.tocsc()[index]
        if part.nnz and np.array_equal(part.data, np.clip(np.floor(part.data), 0, 2**16 - 1)):
            part = part.astype(np.uint16)
        return np.asarray(part.toarray())

    return Matrix("", tuple(array.shape), fetch)


def _walk(node: Any, key: str, depth: int, budget: limits.Budget) -> Iterator[Variable]:
    budget.spend(depth)
    if isinstance(node, dict):
        for name, child in node.items():
            yield from _walk(child, f"{key}.{name}" if key else str(name), depth + 1, budget)
    elif isinstance(node, list):
        budget.spend(depth, len(node))
        yield from _cell(node, key, depth, budget)
    else:
        yield replace(node, key=key)


def _cell(items: list[Any], key: str, depth: int, budget: limits.Budget) -> Iterator[Variable]:
    filled = [item for item in items if not _is_empty(item)]
    if not filled:
        yield replace(EMPTY, key=key)
    elif all(isinstance(item, Words) and len(item.texts) == 1 for item in filled):
        yield Words(key, ["" if _is_empty(item) else item.texts[0] for item in items])
    elif all(isinstance(item, Matrix) for item in filled):
        yield _numeric_cell([EMPTY if _is_empty(item) else item for item in items], key)
    elif len(items) == 1:
        yield from _walk(items[0], key, depth + 1, budget)
    elif all(isinstance(item, dict) for item in filled):
        structs = [item if isinstance(item, dict) else {} for item in items]
        fields = dict.fromkeys(name for struct in structs for name in struct)
        budget.spend(depth, len(fields) * len(structs) // 8)
        gathered = {name: [struct.get(name, EMPTY) for struct in structs] for name in fields}
        yield from _walk(gathered, key, depth, budget)
    else:
        yield from _walk(dict(enumerate(items, 1)), key, depth, budget)


def _is_empty(item: Any) -> bool:
    return not item.size if isinstance(item, Matrix) else isinstance(item, list) and not item


def _numeric_cell(items: list[Matrix], key: str) -> Variable:
    if len(items) > 1 and all(item.size == 1 for item in items):
        numbers = cache(lambda: np.array([item.load().item() for item in items]))
        return Matrix(key, (len(items),), lambda index: numbers()[index])
    if all(len(item.sides) <= 1 or not item.size for item in items):
        ids = [str(index) for index in range(len(items))]
        size = sum(item.size for item in items)
        return Trains(key, size, lambda: Spikes.of_trains(items, ids), members=items, named=False)
    return _trials([item for item in items if item.size], key)


def _trials(items: list[Matrix], key: str) -> Variable:
    """A matrix for each trial. Time is the axis whose length varies, if one does."""
    shapes = {item.shape for item in items}
    size = sum(item.size for item in items)
    if len(items) == 1:
        return replace(items[0], key=key)
    if any(len(shape) != 2 for shape in shapes):
        return Unread(key, "holds arrays of more than two axes; save one matrix for each trial")
    varying = [axis for axis in (0, 1) if len({shape[axis] for shape in shapes}) > 1]
    if len(varying) == 2:
        return Unread(key, "holds matrices that share no side; save one matrix for each trial")

    @cache
    def joined() -> Values:
        limits.check_array(key, [size], 8, size, "split the recording")
        arrays = [item.load() for item in items]
        return np.concatenate(arrays, varying[0]) if varying else np.stack(arrays)

    if not varying:
        return Matrix(key, (len(items), *items[0].shape), lambda index: joined()[index])
    axis, shape = varying[0], list(items[0].shape)
    lengths = [item.shape[axis] for item in items]
    shape[axis] = sum(lengths)
    limits.check_array(key, [sum(lengths)], 8, len(items) * 1000, "split the recording")
    trial = np.repeat(np.arange(len(items)), lengths)
    return Matrix(key, tuple(shape), lambda index: joined()[index], time_axis=axis, trial=trial)

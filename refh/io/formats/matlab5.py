"""MATLAB files up to `-v7`, through SciPy.

SciPy's compiled reader trusts the sizes and type codes that it finds, and a wrong one can crash the
process or take all its memory. So the file's outline is checked first.
"""

import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from refh.io import limits
from refh.io.formats import tree
from refh.io.variables import Contents, Unread, Words

OBJECT = (
    "is a MATLAB object, such as a table or a string; save it as a plain matrix, cell or struct"
)

_MATRIX, _COMPRESSED = 14, 15
_PLAIN_TYPES = frozenset({1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18})
_CELL, _STRUCT, _OLD_OBJECT, _CHAR, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 4, 5, 16, 17
_COMPLEX = 0x800


def read_matlab5(path: Path) -> Contents:
    from scipy.io import loadmat

    _check_outline(memoryview(path.read_bytes()))
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")
        loaded = loadmat(file)
    contents = Contents("MATLAB v5")
    contents.add(*tree.flatten({k: _node(v) for k, v in loaded.items() if not k.startswith("__")}))
    return contents


def _node(value: Any) -> Any:
    if hasattr(value, "tocsc"):
        value.tocsc().check_format(full_check=True)
        return tree.from_sparse(value)
    if type(value) is not np.ndarray:
        return Unread("", OBJECT)
    if value.dtype.names:
        fields = value.dtype.names
        structs = [{name: _node(item[name]) for name in fields} for item in value.ravel("F")]
        return structs[0] if len(structs) == 1 else structs
    if value.dtype == object:
        return [tree.EMPTY if item is None else _node(item) for item in value.ravel("F")]
    if value.dtype.kind == "U":
        return Words("", [text.rstrip() for text in value.ravel().tolist()] or [""])
    return tree.from_array(value)


def _check_outline(raw: memoryview) -> None:
    order, budget = "<" if bytes(raw[126:128]) == b"IM" else ">", limits.Budget()
    for code, body in _elements(raw[128:], order):
        if code == _COMPRESSED:
            (claimed,) = struct.unpack(f"{order}4xI", zlib.decompressobj().decompress(body, 8))
            unpacked = zlib.decompressobj().decompress(body, claimed + 8)
            code, body = next(_elements(memoryview(unpacked), order))
        if code != _MATRIX:
            raise ValueError(f"a variable has type {code}")
        _check_matrix(body, order, 0, budget)


def _elements(raw: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """Each data element's type and bytes. One of up to four bytes shares a word with its tag."""
    place = 0
    while place < len(raw):
        code, length = struct.unpack_from(f"{order}II", raw, place)
        start, room = place + 8, length if code == _COMPRESSED else -(-length // 8) * 8
        if code >> 16:
            code, length, start, room = code & 0xFFFF, code >> 16, place + 4, 4
        if length > room or start + length > len(raw):
            raise ValueError("an element runs past its end")
        yield code, raw[start : start + length]
        place = start + room


def _check_matrix(raw: memoryview, order: str, depth: int, budget: limits.Budget) -> None:
    budget.spend(depth)
    if not raw:
        return
    plain: list[memoryview] = []
    inner = 0
    for code, body in _elements(raw, order):
        if code == _MATRIX:
            _check_matrix(body, order, depth + 1, budget)
            inner += 1
        elif code in _PLAIN_TYPES and not inner and len(plain) < 8:
            plain.append(body)
        else:
            raise ValueError(f"an element has type {code}")
    flags, _ = struct.unpack(f"{order}II", plain[0])
    kind = flags & 0xFF
    if kind in (_FUNCTION, _OPAQUE):
        sound = inner == 1 and len(plain) == (3 if kind == _FUNCTION else 4)
    else:
        size = math.prod(struct.unpack(f"{order}{len(plain[1]) // 4}I", plain[1]))
        sound = _is_sound(kind, bool(flags & _COMPLEX), size, plain, inner, order, budget)
    if not sound:
        raise ValueError("an array does not hold what its header says")


def _is_sound(
    kind: int,
    is_complex: bool,
    size: int,
    plain: list[memoryview],
    inner: int,
    order: str,
    budget: limits.Budget,
) -> bool:
    """`plain` starts with the flags, the dimensions and the name."""
    if kind == _CELL:
        return len(plain) == 3 and inner == size
    if kind in (_STRUCT, _OLD_OBJECT):
        fields = len(plain[-1]) // max(struct.unpack(f"{order}I", plain[-2])[0], 1)
        budget.spend(0, 0 if fields else size)
        return len(plain) == (5 if kind == _STRUCT else 6) and inner == size * fields
    if kind == _SPARSE:
        return not inner and len(plain) == 6 + is_complex
    blank = kind == _CHAR and size <= limits.SMALL
    whole = len(plain) == 4 + is_complex and (size <= len(plain[3]) or blank)
    return _CHAR <= kind < _FUNCTION and not inner and whole

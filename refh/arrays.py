"""Array helpers: writing a step once for NumPy and torch, and keeping rows of floats as bytes."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy array or a torch tensor. The two share no static type."""

Floats: TypeAlias = NDArray[np.floating[Any]]

Flags: TypeAlias = NDArray[np.bool_]

FLOAT32 = np.dtype("<f4")
"""How states and frames are stored and sent, whatever the machine's own byte order."""

FLOAT_BYTES = FLOAT32.itemsize


def namespace(x: Array) -> Any:
    """Return the module that `x` belongs to, `numpy` or `torch`. This never imports torch."""
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def sigmoid(x: Array) -> Array:
    """Return 1 / (1 + exp(-x))."""
    if not isinstance(x, np.ndarray):
        return x.sigmoid()
    odds = np.exp(np.minimum(x, 80))  # Unlike SciPy's expit, these use vector instructions.
    return odds / (odds + 1)


def softplus(x: Array) -> Array:
    """Return log(1 + exp(x))."""
    if isinstance(x, np.ndarray):
        return np.logaddexp(x, 0)
    return namespace(x).nn.functional.softplus(x)


def log_factorial(x: Array) -> Array:
    """Return log(x!)."""
    if isinstance(x, np.ndarray):
        from scipy import special  # A service that runs compiled code starts sooner without it.

        return special.gammaln(x + 1)
    return (x + 1).lgamma()


def join(columns: Sequence[Array]) -> Array:
    """Put (B, *) blocks side by side."""
    return namespace(columns[0]).concatenate(columns, axis=1)


def split_columns(rows: Array, widths: Sequence[int]) -> list[Array]:
    """Return views of consecutive blocks of columns. It is the inverse of `join`."""
    blocks = []
    start = 0
    for width in widths:
        blocks.append(rows[:, start : start + width])
        start += width
    return blocks


def row_sums(values: Array, like: Array) -> Array:
    """Return the (B, 1) sums of (B, N) numbers or flags, in the dtype of `like`."""
    return values.sum(1, dtype=like.dtype)[:, None]


def to_numpy(x: Array) -> Floats:
    """Return a NumPy array with the values of `x`, from whichever device it is on."""
    if isinstance(x, np.ndarray):
        return x
    array: Floats = x.detach().cpu().numpy()
    return array


def as_bytes(values: Floats) -> bytes:
    """Return the values as little-endian float32, row after row."""
    return values.astype(FLOAT32, copy=False).tobytes()


def as_rows(raw: bytes, rows: int = 1) -> Floats:
    """View little-endian float32 bytes as a read-only array with this many rows."""
    return np.frombuffer(raw, FLOAT32).reshape(rows, -1)


def stack_rows(rows: Sequence[bytes]) -> Floats:
    """Return one read-only array with a row for each of the byte strings."""
    return as_rows(b"".join(rows), len(rows))


def split_rows(values: Floats) -> list[bytes]:
    """Return each row of a 2-D array as bytes. It is the inverse of `stack_rows`."""
    if len(values) == 1 or values.size == 0:
        return [as_bytes(values)] * len(values)
    # Viewing each row as one opaque item lets NumPy make the byte strings without a Python loop.
    row_dtype = np.dtype((np.void, FLOAT_BYTES * values.shape[1]))
    rows = np.ascontiguousarray(values, FLOAT32).view(row_dtype).ravel()
    return cast(list[bytes], rows.tolist())

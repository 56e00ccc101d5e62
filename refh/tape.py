"""Recording a function's NumPy calls once, to replay them on the same buffers.

A step on one frame is some fifty calls on small arrays. Slicing, allocating and the Python between
the calls cost more than the arithmetic, and a replay has none of them. It is to NumPy what a CUDA
graph is to torch, and has the same rule: the function must not branch on its inputs' values.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from refh.arrays import Floats


class Tape:
    """`output` is `function(*inputs)`. Write to the inputs, then call `replay`.

    BLAS rounds a row of a matrix product differently with the number of rows. Here each row is a
    product of its own, so its bits do not depend on the rest of the batch.
    """

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Floats]) -> None:
        self._calls: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self.output: Floats = _plain(function(*map(self._watch, inputs)))

    def replay(self) -> Floats:
        for call, arguments in self._calls:
            call(*arguments)
        return self.output

    def _watch(self, array: Any) -> "_Watched":
        watched: _Watched = array.view(_Watched)
        watched.tape = self
        return watched

    def _do(self, call: Callable[..., Any], *arguments: Any) -> None:
        call(*arguments)
        self._calls.append((call, arguments))

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: list[Any], options: Any) -> "_Watched":
        if options.pop("out", None):
            raise TypeError("a recorded function must not write in place")
        out = getattr(ufunc, method)(*inputs, **options)
        if not np.ndim(out):
            raise TypeError("a recorded function must not branch on its inputs, or make a scalar")
        if ufunc is np.matmul:
            self._product(inputs[0], inputs[1], out)
        elif method != "__call__" or options:
            self._do(partial(getattr(ufunc, method), out=out, **options), *inputs)
        else:
            # Operands of one shape and type, or of none, take NumPy's shortest path.
            kind = np.result_type(*inputs)
            flat = [_flattened(np.asarray(x, None if np.ndim(x) else kind), out) for x in inputs]
            if ufunc in (np.minimum, np.maximum):  # These take `out` only by name.
                self._do(partial(ufunc, out=_flattened(out, out)), *flat)
            else:
                self._do(ufunc, *flat, _flattened(out, out))
        return self._watch(out)

    def _product(self, rows: Floats, matrix: Floats, out: Floats) -> None:
        if matrix.ndim == 2 and out.size == out.shape[-1]:
            self._do(rows.squeeze(tuple(range(rows.ndim - 1))).dot, matrix, out.reshape(-1))
        elif matrix.ndim == 2:
            self._do(np.matmul, rows[..., None, :], matrix, out[..., None, :])
        else:
            self._do(np.matmul, rows, matrix, out)

    def function(self, function: Any, arguments: list[Any], options: Any) -> "_Watched":
        out = function(*arguments, **options)
        if function is np.concatenate and options == {"axis": 1}:
            edges = np.cumsum([block.shape[1] for block in arguments[0]])[:-1]
            for place, block in zip(np.split(out, edges, 1), arguments[0], strict=True):
                self._do(place.__setitem__, ..., block)
        else:
            self._do(lambda: out.__setitem__(..., function(*arguments, **options)))
        return self._watch(out)

    def reshaped(self, array: Floats, shape: tuple[Any, ...]) -> "_Watched":
        out = array.reshape(*shape)
        if not np.may_share_memory(out, array):
            self._do(out.reshape(array.shape).__setitem__, ..., array)
        return self._watch(out)


class _Watched(np.ndarray[Any, Any]):
    """An array that depends on the inputs. A slice of one is a view, and needs no recording."""

    tape: Tape

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, _Watched):
            self.tape = source.tape

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self.tape.ufunc(ufunc, method, _plain(inputs), options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return self.tape.function(function, _plain(arguments), options)

    def reshape(self, *shape: Any) -> Any:  # type: ignore[override]
        return self.tape.reshaped(_plain(self), shape)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.view(np.ndarray) if isinstance(value, _Watched) else value


def _flattened(operand: Any, out: Any) -> Any:
    if operand.size == 1 < out.size:
        return operand.reshape(())
    return np.broadcast_to(operand, out.shape).squeeze() if operand is not out else out.squeeze()

"""Compiling kernels, and keeping the result on disk for the next process."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
"""A division by zero gives what it gives in NumPy, so that loops need no check for it."""


class _QuickCache(FunctionCache):
    """numba's cache, but loading from it does not first import all that compiling would need.

    That would add a third to the time in which a service starts.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return what was compiled for a signature, or None."""
        rtsys.initialize(context)  # The compiled code calls numba's allocator.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Function) -> Function:
    """Let compiled code call a function. It is compiled as a part of its first caller."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Do what `kernel` does, and put the function's body in place of each call."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def entry_point(function: Callable[..., Any]) -> Any:
    """Return a function that Python can call, and that is compiled or loaded at its first call."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # If no folder can be written, each process compiles for itself.
        compiled._cache = _QuickCache(function)
    return compiled


def fingerprint() -> str:
    """Return a hash of the imported kernels' source, and of the constants that they use.

    numba's cache notices a change in an entry point's own file and in the variables that it closes
    over, but not in what it calls. So each entry point closes over this.
    """
    digest = hashlib.sha256()
    for name, module in sorted(sys.modules.items()):
        if name.startswith(f"{__package__}.") and module.__file__ is not None:
            digest.update(Path(module.__file__).read_bytes())
            constants = [value for key, value in vars(module).items() if key.isupper()]
            digest.update(repr([each for each in constants if np.isscalar(each)]).encode())
    return digest.hexdigest()

"""What lets a step be written once and run on NumPy arrays and on torch tensors."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array: TypeAlias = Any
"""A NumPy array or a torch tensor. The two share no static type."""

Floats: TypeAlias = NDArray[np.floating[Any]]


def namespace(x: Array) -> Any:
    """`numpy` or `torch`, whichever `x` belongs to. This never imports torch."""
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def sigmoid(x: Array) -> Array:
    if not isinstance(x, np.ndarray):
        return x.sigmoid()
    odds = np.exp(np.minimum(x, 80))  # Unlike SciPy's expit, these use vector instructions.
    return odds / (odds + 1)


def log_factorial(x: Array) -> Array:
    return special.gammaln(x + 1) if isinstance(x, np.ndarray) else (x + 1).lgamma()


def join(columns: Sequence[Array]) -> Array:
    """Put (B, *) blocks side by side."""
    return namespace(columns[0]).concatenate(columns, axis=1)


def to_numpy(x: Array) -> Floats:
    array: Floats = x if isinstance(x, np.ndarray) else x.detach().cpu().numpy()
    return array

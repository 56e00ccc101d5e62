"""Letting torch's CPU use its faster library of matrix products, where that costs no precision.

By default torch multiplies float32 with MKL, which on AMD's processors uses half of the vector
width. It turns to oneDNN once it is allowed to round to bfloat16. oneDNN uses the whole width, and
really rounds only on processors that have a unit for that.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_LEAST_WEIGHTS = 2**14
"""For a smaller matrix, calling oneDNN takes longer than it saves."""

_PROBE_SIZE = 128
_FLOAT32_ERROR = 1e-5


@contextmanager
def quick_products(weights: int) -> Iterator[None]:
    """Within a block, use the faster library for matrices that have about this many weights."""
    if weights >= _LEAST_WEIGHTS and _keeps_precision():
        with _rounding_allowed():
            yield
    else:
        yield


@contextmanager
def _rounding_allowed() -> Iterator[None]:
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = settings.fp32_precision
    settings.fp32_precision = "bf16"
    try:
        yield
    finally:
        settings.fp32_precision = before


@cache
def _keeps_precision() -> bool:
    """Say whether a product on this processor is as exact with that permission as without."""
    if not hasattr(torch.backends.mkldnn, "matmul"):  # The setting came with torch 2.9.
        return False
    matrix = torch.linspace(1, 2, _PROBE_SIZE**2).reshape(_PROBE_SIZE, _PROBE_SIZE)
    with _rounding_allowed():
        # A product with the identity shows any rounding of the other factor.
        same = matrix @ torch.eye(_PROBE_SIZE)
    return bool((same - matrix).abs().max() < _FLOAT32_ERROR)

"""Ridge solutions for many inputs and few targets, without decomposing the whole covariance.

For every penalty at once, the solution of (Cxx + penalty I) W = Cxy lies close to the span of
Cxy, Cxx Cxy, Cxx² Cxy and so on, which is called a Krylov space. A few dozen products build that
space, where an eigendecomposition costs as much as thousands.
"""

import numpy as np
from scipy import linalg
from scipy.linalg import blas

from refh.arrays import Floats
from training.readouts.ridge import all_eigenvectors

_STEPS = 64
"""The error falls by about e with each sqrt(largest eigenvalue / penalty) / 2 steps."""

_LEAST_INPUTS = 2048
_LARGEST_SHARE = 0.25
"""With fewer inputs, or a space of over this share of them, the exact answer is quick enough."""


def ridge_eigenvectors(Cxx: Floats, Cxy: Floats) -> tuple[Floats, Floats]:
    """Return k eigenvalues and (F, k) eigenvectors of Cxx, in a space that holds the solutions.

    For a small problem that is the whole space.
    """
    inputs, targets = Cxy.shape
    if inputs < _LEAST_INPUTS or _STEPS * targets > _LARGEST_SHARE * inputs:
        return all_eigenvectors(Cxx, Cxy)

    # The products wait for memory, and BLAS's routine for a symmetric matrix reads only half of it.
    # It takes the transpose without a copy.
    symmetric = np.ascontiguousarray(Cxx).T
    basis = np.zeros((_STEPS * targets, inputs))
    images = np.zeros_like(basis)
    block = Cxy.T
    for start in range(0, len(basis), targets):
        rows = slice(start, start + targets)
        for _ in range(2):  # A second pass removes what rounding left of the earlier directions.
            block = block - block @ basis[:start].T @ basis[:start]
            block = linalg.qr(block.T, mode="economic")[0].T
        basis[rows] = block
        images[rows] = [blas.dsymv(1, symmetric, vector) for vector in block]
        block = images[rows]
    values, rotation = linalg.eigh(basis @ images.T)
    return values, basis.T @ rotation

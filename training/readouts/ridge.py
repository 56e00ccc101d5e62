"""Ridge regression that chooses its own penalty.

Both fits minimise |y - x W - b|² / T + penalty |W|² for (T, F) inputs x and (T, R) targets y.
`Moments` is for many labelled frames, which it does not hold in memory. `cross_validated` is for
few, where one validation set would be too small to choose on.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import linalg

from refh.arrays import Floats
from training.learning.data import VALIDATION

PENALTIES = np.logspace(-4, 2, 19)
"""The penalties to try, in units of the mean variance of the inputs."""

FOLDS = 10
_MAX_FOLD_FRAMES = 300
"""Leaving a fold out is cubic in its length, so more frames get more folds."""

_RANK_TOLERANCE = 1e-12
"""An eigenvalue under this share of the largest is taken to be zero."""


@dataclass(frozen=True)
class Linear:
    """The affine map x W + b."""

    W: Floats  # (F, R)
    b: Floats  # (R,)

    def __call__(self, inputs: Floats) -> Floats:
        """Map (T, F) inputs to (T, R) values, in the dtype of the inputs."""
        return inputs @ self.W.astype(inputs.dtype) + self.b.astype(inputs.dtype)


class Choice(NamedTuple):
    """The (R,) best penalties, the fit to the training frames at those, and its validation R²."""

    penalties: Floats
    fit: Linear
    r2: Floats


Decompose: TypeAlias = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""Given Cxx and Cxy, returns the eigenvalues and the eigenvectors of Cxx that a fit needs."""


def all_eigenvectors(Cxx: Floats, Cxy: Floats) -> tuple[Floats, Floats]:
    """Return all the eigenvalues and eigenvectors of Cxx."""
    values, vectors = linalg.eigh(Cxx, driver="evd")
    return values, vectors


class Moments:
    """Running sums of z'z over the rows z = [inputs, 1, targets], from which a ridge fit follows.

    The last of the labelled frames are the validation frames, and have sums of their own.

    Attributes:
        is_validation: Says of each of the T frames whether it is a validation frame.
    """

    precision: DTypeLike = np.float64
    """The type in which the products are taken."""

    def __init__(self, targets: Floats, width: int) -> None:
        """Prepare for `width` inputs, and (T, R) targets that are NaN in the same frames."""
        labelled = np.isfinite(targets[:, 0])
        is_late = np.cumsum(labelled) > (1 - VALIDATION) * labelled.sum()
        self.is_validation = labelled & is_late
        self._is_training = labelled & ~is_late
        self._target_mean = targets[labelled].mean(0, dtype=np.float64)
        self._targets = (targets - self._target_mean).astype(np.float32)

        self._set_width(width)
        size = width + 1 + targets.shape[1]
        self._training_sums = np.zeros((size, size))
        self._validation_sums = np.zeros((size, size))

    def add(self, frames: slice, inputs: Floats) -> None:
        """Add the inputs of these frames to the sums. Unlabelled frames are skipped."""
        ones = np.ones_like(inputs[:, :1])
        rows = np.hstack([inputs, ones, self._targets[frames]])
        rows = rows.astype(self.precision, copy=False)
        for sums, is_chosen in (
            (self._training_sums, self._is_training[frames]),
            (self._validation_sums, self.is_validation[frames]),
        ):
            if is_chosen.any():
                self._add_products(sums, rows[is_chosen])

    def _add_products(self, sums: Floats, rows: Floats) -> None:
        """Add z'z for these rows to `sums`, in place."""
        sums += rows.T @ rows

    def solve(self) -> tuple[Linear, Linear]:
        """Fit each target at the penalty that is best for it on the validation frames.

        Returns:
            The fit to all the frames, and the fit that has not seen the validation frames.
        """
        choice = self.choose_penalties()
        return self.fit_all_frames(choice.penalties), choice.fit

    def of_first(self, factors: Floats) -> "Moments":
        """Return the sums of the first inputs alone, each multiplied by its factor."""
        width = len(factors)
        if width == self._one and (factors == 1).all():
            return self
        kept = [slice(width), slice(self._one, None)]
        scale = np.append(factors, np.ones(len(self._training_sums) - self._one))
        other = copy.copy(self)
        other._set_width(width)
        other._training_sums = _scaled_part(self._training_sums, kept, scale)
        other._validation_sums = _scaled_part(self._validation_sums, kept, scale)
        return other

    def _set_width(self, width: int) -> None:
        """Note where the three parts of z lie."""
        self._x = slice(0, width)
        self._one = width
        self._y = slice(width + 1, None)

    def choose_penalties(self, decompose: Decompose = all_eigenvectors) -> Choice:
        """Find each target's best penalty, by fitting the training frames.

        With Cxx = V diag(s) V', the weights are W = V (V' Cxy / (s + penalty)), so one
        decomposition serves every penalty.
        """
        mean, Cxx, Cxy = self._statistics(self._training_sums)
        candidates = PENALTIES * (np.trace(Cxx) / len(Cxx) + 1e-12)
        values, vectors = decompose(Cxx, Cxy)
        rotated = vectors.T @ Cxy

        columns = []
        for penalty in candidates:
            W = vectors @ (rotated / (values + penalty)[:, None])
            b = mean[self._y] - mean[self._x] @ W
            columns.append(np.vstack([W, b, -np.eye(W.shape[1])]))
        # A frame's error is z m, so the squared errors add up to m' (sum of z'z) m.
        m = np.hstack(columns)
        errors = (m * (self._validation_sums @ m)).sum(0).reshape(len(candidates), -1)

        best = candidates[np.argmin(errors, axis=0)]
        W = vectors @ (rotated / (values[:, None] + best))
        spreads = self._targets[self.is_validation].var(axis=0, dtype=np.float64)
        r2 = 1 - errors.min(axis=0) / self.is_validation.sum() / np.maximum(spreads, 1e-30)
        return Choice(best, self._with_intercept(W, mean), r2)

    def fit_all_frames(self, penalties: Floats) -> Linear:
        """Solve (Cxx + penalty I) W = Cxy, once for each of the distinct (R,) penalties."""
        mean, Cxx, Cxy = self._statistics(self._training_sums + self._validation_sums)
        W = np.empty(Cxy.shape)
        for penalty in np.unique(penalties):
            columns = penalties == penalty
            penalised = Cxx.copy()
            np.fill_diagonal(penalised, Cxx.diagonal() + penalty)
            # The matrix is symmetric, and LAPACK takes its transpose without a copy.
            factor = linalg.cho_factor(penalised.T, overwrite_a=True)
            W[:, columns] = linalg.cho_solve(factor, Cxy[:, columns])
        return self._with_intercept(W, mean)

    def _with_intercept(self, W: Floats, mean: Floats) -> Linear:
        """Return the map with these weights that takes the mean input to the mean target."""
        return Linear(W, self._target_mean + mean[self._y] - mean[self._x] @ W)

    def _statistics(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the mean of z, and the (F, F) covariance Cxx and (F, R) covariance Cxy."""
        frames = sums[self._one, self._one]
        mean = sums[self._one] / frames
        covariance = sums / frames
        for row, row_mean in zip(covariance, mean, strict=True):  # This needs no second matrix.
            row -= row_mean * mean
        return mean, covariance[self._x, self._x], covariance[self._x, self._y]


def _scaled_part(sums: Floats, kept: Sequence[slice], scale: Floats) -> Floats:
    """Return some rows and the same columns of a matrix, both multiplied by their factors."""
    part: Floats = np.block([[sums[rows, columns] for columns in kept] for rows in kept])
    if (scale != 1).any():
        part *= scale
        part *= scale[:, None]
    return part


class _Candidate(NamedTuple):
    """A cross-validated fit to centred data."""

    W: Floats  # (F, R)
    residuals: Floats  # (T, R): of each frame, when its fold was left out
    errors: Floats  # (R,): the sums of their squares


def cross_validated(
    inputs: Floats, targets: Floats, weightings: Sequence[Floats]
) -> tuple[Linear, Floats]:
    """Fit a ridge regression to few frames, cross-validating over consecutive blocks of them.

    The last fifth of half a minute is too little to choose a penalty on, so every block is used.

    Args:
        inputs: (T, F).
        targets: (T, R), with no NaN.
        weightings: Alternatives to try, each an (F,) factor on the inputs. An input with a larger
            factor is penalised less. Every target gets the weighting that suits it best.

    Returns:
        The fit to all the frames, and the (T, R) estimates of each frame with its block left out.
    """
    x = inputs - inputs.mean(0)
    y = (targets - targets.mean(0)).astype(np.float64)
    fold_count = max(min(FOLDS, len(x)), len(x) // _MAX_FOLD_FRAMES)
    folds = np.array_split(np.arange(len(x)), fold_count)
    penalties = PENALTIES * (np.mean((x**2).sum(0), dtype=np.float64) + 1e-12)

    W = np.zeros((x.shape[1], y.shape[1]))
    residuals = np.zeros_like(y)
    least_errors = np.full(y.shape[1], np.inf)
    for weighting in weightings:
        candidate = _fit_at_best_penalty((x * weighting).astype(np.float64), y, penalties, folds)
        better = candidate.errors < least_errors
        W[:, better] = (weighting[:, None] * candidate.W)[:, better]
        residuals[:, better] = candidate.residuals[:, better]
        least_errors[better] = candidate.errors[better]

    b = targets.mean(0, dtype=np.float64) - inputs.mean(0) @ W
    return Linear(W, b), targets - residuals


def _fit_at_best_penalty(
    x: Floats, y: Floats, penalties: Floats, folds: Sequence[NDArray[np.intp]]
) -> _Candidate:
    """Fit centred data at the penalty with the least cross-validated error.

    With x x' = U diag(s) U', the fitted values are H y for H = U diag(s / (s + penalty)) U' + 1/T.
    Leaving the fold f out changes its residuals e_f to (I - H_ff)⁻¹ e_f, so nothing is refitted.
    """
    values, vectors = _gram_eigenvectors(x)
    rotated = vectors.T @ y

    residuals = []
    for penalty in penalties:
        shrinkage = values / (values + penalty)
        residual = y - vectors @ (shrinkage[:, None] * rotated)
        for fold in folds:
            hat = (vectors[fold] * shrinkage) @ vectors[fold].T + 1 / len(x)
            residual[fold] = np.linalg.solve(np.eye(len(fold)) - hat, residual[fold])
        residuals.append(residual)

    # All the targets share one penalty, because so few frames cannot tell them apart reliably.
    errors = np.square(residuals).sum(1)  # (penalties, R)
    relative_errors = errors / ((y**2).sum(0) + 1e-30)
    best = int(np.argmin(relative_errors.sum(1)))

    dual_weights = vectors @ (rotated / (values + penalties[best])[:, None])
    return _Candidate(W=x.T @ dual_weights, residuals=residuals[best], errors=errors[best])


def _gram_eigenvectors(x: Floats) -> tuple[Floats, Floats]:
    """Return the non-zero eigenvalues of x x', and their eigenvectors as columns.

    x'x has the same non-zero eigenvalues, so the smaller of the two matrices is decomposed.
    """
    is_wide = x.shape[1] >= len(x)
    gram = x @ x.T if is_wide else x.T @ x
    values, vectors = linalg.eigh(gram, driver="evd")
    non_zero = values > _RANK_TOLERANCE * max(values[-1], 1e-30)
    values = values[non_zero]
    vectors = vectors[:, non_zero]
    if is_wide:
        return values, vectors
    return values, x @ vectors / np.sqrt(values)

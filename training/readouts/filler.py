"""Fitting `refh.missing.Filler`, which infers the values that a frame lacks."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from refh.arrays import Floats
from refh.compiled import cpu_backend
from refh.core import Core
from refh.missing import Filler
from training.learning.data import TrainingData

MAX_FACTORS = 12
_CHANNELS_PER_FACTOR = 3
_FACTORING_ITERATIONS = 3

_VARIANCE_FLOOR = 0.01
"""This share of the mean variance is added to each channel's, so that none has no noise."""

_MAX_COMMUNALITY = 0.95
"""The factors explain at most this share of a channel's variance."""

TRUSTS = (1.0, 0.9, 0.75, 0.5)
"""The values of `Filler.trust` to try, in order of preference."""

_TRUST_TOLERANCE = 1.01
"""A trust is good enough if its error is within this factor of the least."""

_TRUST_TEST_FRAMES = 500
_LOST_SHARES = np.linspace(0.3, 0.8, 8)
"""Each trust is tested on one stream for each of these shares of lost channels."""


def fit_filler(errors: Floats, mean: Floats) -> Filler:
    """Find the factors that the channels' prediction errors share, by principal-axis factoring.

    The covariance of the errors is approximated as L L' + diag(noise), with (N, J) loadings L.

    Args:
        errors: (T, N) frames less their predictions, with NaN where unobserved.
        mean: The (N,) means of the channels.
    """
    frames, channels = errors.shape
    observed = ~np.isnan(errors)
    errors = np.where(observed, errors, 0)
    variance = (errors**2).sum(0) / np.maximum(observed.sum(0), 1)
    sd = np.sqrt(variance + _VARIANCE_FLOOR * variance.mean() + 1e-9)
    errors /= sd
    correlation = (errors.T @ errors).astype(np.float64) / frames

    factors = min(MAX_FACTORS, max(channels // _CHANNELS_PER_FACTOR, 1))
    largest = [channels - factors, channels - 1]
    chance_eigenvalue = math.sqrt(channels / frames)  # Unrelated channels give about this.
    communality = np.zeros(channels)
    for _ in range(_FACTORING_ITERATIONS):
        # The diagonal holds only the variance that is shared, without each channel's own noise.
        np.fill_diagonal(correlation, communality)
        values, vectors = linalg.eigh(correlation, subset_by_index=largest)
        loadings = vectors * np.sqrt(np.maximum(values - chance_eigenvalue, 0))
        communality = np.minimum((loadings**2).sum(1), _MAX_COMMUNALITY)

    L = loadings * sd[:, None]
    noise = (1 - communality) * sd**2
    return Filler(L=L.astype(np.float32), noise=noise.astype(np.float32), mean=mean)


def with_trust(core: Core, data: TrainingData) -> Core:
    """Return the model with the highest trust that fills in lost channels nearly at its best.

    If no trust gives errors that can be compared, the model is returned as it is.
    """
    frames = _test_frames(data)
    draws = np.random.default_rng(0).random((len(_LOST_SHARES), data.channels))
    lost = draws < _LOST_SHARES[:, None]
    candidates = [replace(core, filler=replace(core.filler, trust=trust)) for trust in TRUSTS]
    errors = [_error_on_lost(candidate, frames, lost, data.sd) for candidate in candidates]
    for candidate, error in zip(candidates, errors, strict=True):
        if error <= _TRUST_TOLERANCE * min(errors):
            return candidate
    return core


def _test_frames(data: TrainingData) -> Floats:
    """Return the end of the last run of observed frames that is long enough, or of the longest."""

    def usable_length(stretch: tuple[int, int]) -> int:
        """Count the frames of a run that the test would use."""
        start, stop = stretch
        return min(stop - start, _TRUST_TEST_FRAMES)

    start, stop = max(reversed(data.stretches()), key=usable_length)
    return data.frames(slice(max(start, stop - _TRUST_TEST_FRAMES), stop))


def _error_on_lost(core: Core, frames: Floats, lost: NDArray[np.bool_], sd: Floats) -> float:
    """Stream the frames once for each row of the (B, N) mask `lost`, without those channels.

    Returns:
        The summed squared error of the predictions for the lost channels, in units of `sd`.
    """
    backend = cpu_backend(core)
    state = core.initial_state(len(lost))
    error = 0.0
    for counts in frames:
        standardised = (core.own_prediction(state) - counts) / sd
        error += np.nansum(standardised[lost] ** 2)
        state, _ = backend.advance(state, np.where(lost, np.nan, counts), fields=())
    return error

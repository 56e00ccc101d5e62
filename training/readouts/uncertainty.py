"""Calibrating `refh.uncertainty.Uncertainty`, which gives `decoded_sd`.

With some of the input missing, an error is the sum of two parts, whose variances add:

1. The error with nothing missing. It comes from labelled frames that the decoder had not seen.
2. The change in the decoded value that the loss makes. It needs no labels, and is measured by
   filtering pieces of the data with and without a random choice of channels.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from refh.arrays import Floats
from refh.core import Core
from refh.outputs import Outputs
from refh.uncertainty import Uncertainty
from training.learning.data import TrainingData
from training.learning.stretches import split_into

COVERAGE = 0.9
"""A spread is the standard deviation of the Gaussian that has this share of the errors as close.

Errors have heavy tails, so their root mean square would mostly tell of the few largest.
"""

LOST_SHARES = (0.25, 0.5, 0.75)
"""With zero before them and one after, these must be evenly spaced."""

MEMORY_S = 0.4
"""The time constant of the recent share of missing input."""

_PIECE_FRAMES = 160
_MAX_PIECES = 48
_MAX_STATE_VALUES = 2**21

_WARM_UP_SHARE = 0.25
"""This first share of each piece is not measured."""


def error_spreads(outputs: Outputs, estimates: Floats, targets: Floats) -> Floats:
    """Return the (K,) spreads of the outputs' errors, from (T, R) estimates of (T, R) targets.

    A frame in which either is NaN is left out. An output that has no other frame gets NaN.
    """
    errors = np.abs(outputs.difference(outputs.decode(estimates), outputs.decode(targets)))
    spreads = np.full(len(outputs.types), np.nan)
    for index, column in enumerate(errors.T):
        known = column[np.isfinite(column)]
        if len(known):
            spreads[index] = np.quantile(known, COVERAGE) / special.ndtri((1 + COVERAGE) / 2)
    return spreads


def with_uncertainty(core: Core, data: TrainingData, complete_sd: Floats) -> Core:
    """Return the model with an uncertainty, given its (K,) errors' spreads with nothing missing.

    `data` is on the model's scale, and needs no labels. If a spread that is needed is NaN, the
    model gets no uncertainty.
    """
    core = core.with_uncertainty(None)
    outputs = core.outputs
    is_category = np.array([output_type == "category" for output_type in outputs.types], dtype=bool)
    complete_sd = np.where(is_category, 0, complete_sd)
    if np.isnan(complete_sd).any():
        return core

    changes = np.zeros((len(LOST_SHARES) + 2, len(outputs.types)))
    if not is_category.all():
        complete, *partial = _decode_with_losses(core, data)
        at_rest = np.broadcast_to(outputs.mean, complete.shape)
        changes[1:] = [error_spreads(outputs, targets, complete) for targets in (*partial, at_rest)]
    sd = np.maximum.accumulate(np.hypot(complete_sd, changes), axis=0)

    # A channel that never varied tells nothing, so its loss costs nothing.
    varies = data.variance > 0
    uncertainty = Uncertainty(
        sd=sd.astype(np.float32),
        importance=(varies / max(varies.sum(), 1)).astype(np.float32),
        is_category=is_category.astype(np.float32),
        weight=1 - math.exp(-data.recording.bin_s / MEMORY_S),
    )
    return core.with_uncertainty(uncertainty)


def _decode_with_losses(core: Core, data: TrainingData) -> Floats:
    """Decode evenly spaced pieces of the data with no channel lost, and with each of the shares.

    Returns:
        The (1 + shares, T, R) targets. Each piece loses its own choice of channels.
    """
    shares = np.array([0, *LOST_SHARES])
    starts, stops = _pieces(data, most=max(_MAX_STATE_VALUES // (len(shares) * core.size), 1))
    warm = starts + _WARM_UP_SHARE * (stops - starts - 1)
    ranks = np.random.default_rng(0).random((len(starts), data.channels)).argsort(axis=1)
    is_lost = (ranks + 0.5) / data.channels < shares[:, None, None]

    state = core.initial_state(len(shares) * len(starts))
    blocks = []
    for offset in range((stops - starts).max()):
        # A piece that has ended repeats its last frame, and nothing of that is kept.
        frames = starts + offset
        counts = np.where(is_lost, np.nan, data.filled(np.minimum(frames, stops - 1)))
        state = core.step_complete(state, core.fill(state, counts.reshape(len(state), -1)))
        targets = core.decoder.targets(core.parts(state).traces)
        is_kept = (frames >= warm) & (frames < stops)
        blocks.append(targets.reshape(len(shares), len(starts), -1)[:, is_kept])
    return np.concatenate(blocks, axis=1)


def _pieces(data: TrainingData, most: int) -> NDArray[np.intp]:
    """Return the starts and the stops of evenly spaced pieces of the observed frames."""
    pieces = np.array(split_into(data.stretches(), _PIECE_FRAMES))
    return pieces[:: math.ceil(len(pieces) / min(most, _MAX_PIECES))].T

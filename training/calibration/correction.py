"""Correcting a decoder with a few labels, and adding outputs that it did not have.

The correction is a ridge regression of the decoder's errors. Its penalty therefore shrinks the
result towards the old decoder, and not towards zero.

Cross-validation within a minute of labels is noisy, and sees little of how the rest of a session
differs. So it overrules the usual penalties, and what the rates suggest, only by a margin.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refh.arrays import Floats
from refh.core import Core
from refh.correction.regressors import USUAL_PENALTY, Penalty
from refh.recording import Recording
from training.calibration.labels import Labels
from training.calibration.measuring import measure
from training.calibration.sums import Sums
from training.learning.data import MIN_LABELS
from training.learning.targets import sharpened
from training.readouts.uncertainty import error_spreads

OTHER_PENALTIES = [Penalty(targets_s=1e-4, inputs=inputs) for inputs in (np.inf, 1600, 200, 25)]
"""These leave any mix of the old targets free, as outputs that were exchanged or rescaled need."""

_OTHER_ERROR_SHARE = 0.8
"""Another penalty is used if its cross-validated error is under this share of the usual one's."""

MIN_GAIN = 0.01
"""A gain in R² under this is too small to act on, or to claim."""

MAX_LOSS = 0.05
"""Where a gain is to be expected, a correction is left out only if it seems to lose this much."""

FOLDS = 5

_MAX_VALUES = 40_000_000
"""The labelled frames are thinned evenly until their regressors fit in about this many floats."""


class Corrected(NamedTuple):
    """A model with all the outputs of the labels.

    Attributes:
        core: The model.
        names: The outputs that were corrected.
        error_sd: (K,). The spread of each output's errors on labelled frames that it had not
            learned from, or NaN if it has too few labels.
    """

    core: Core
    names: list[str]
    error_sd: Floats


class _Fit(NamedTuple):
    """A regression of R targets on P regressors in T frames.

    Attributes:
        W: (P, R), fitted to all the frames.
        residuals: (T, R). The errors that each frame had when its fold was left out.
        gain: By how much that raises the mean R² of the outputs.
    """

    W: Floats
    residuals: Floats
    gain: float


def correct(core: Core, session: Recording, labels: Labels, expects_gain: bool) -> Corrected:
    """Learn a correction of the model's decoder from a session's labels, and fold it in.

    `expects_gain` says that the channels or their rates have changed. Otherwise the old decoder
    has probably learned more than a short session can teach, and a correction must prove itself.
    """
    old_width = len(core.outputs.mean)
    new_width = len(labels.outputs.mean)
    frames = _thinned(labels.labelled_frames(), core)
    if len(frames) == 0:
        if new_width == old_width:
            return Corrected(core, [], np.full(len(labels.names), np.nan))
        frames = np.arange(1)  # The new outputs still need their place in the decoder.
    regressors, x, old_targets = measure(core, session, frames)
    targets = labels.outputs.encode(labels.truth[frames])

    # A new output starts from the mean of its labels.
    start = np.nansum(targets, axis=0) / np.maximum(np.isfinite(targets).sum(axis=0), 1)
    start[:old_width] = 0
    errors = targets - (old_targets @ np.eye(old_width, new_width) + start)
    candidates = [regressors.penalties(penalty) for penalty in (USUAL_PENALTY, *OTHER_PENALTIES)]
    least_gain = -MAX_LOSS if expects_gain else MIN_GAIN

    W = np.zeros((x.shape[1], new_width))
    estimates = np.full_like(targets, np.nan)
    uncorrected = estimates.copy()
    mean = labels.outputs.mean.copy()
    corrected = []
    for group in _groups(labels, targets, old_width):
        places = [labels.outputs.places[index] for index in group]
        columns = np.r_[tuple(places)]
        rows = np.flatnonzero(np.isfinite(targets[:, columns[0]]))
        block = np.ix_(rows, columns)
        fit = _cross_validated(x[rows], errors[block], candidates, _weights(targets[rows], places))
        is_new = columns[0] >= old_width
        if is_new or fit.gain >= least_gain:
            W[:, columns] = fit.W
            estimates[block] = targets[block] - fit.residuals
            mean[columns] = targets[block].mean(axis=0)
            corrected.extend(group)
        else:
            uncorrected[block] = old_targets[block]
    unseen = np.where(np.isnan(estimates), uncorrected, estimates)
    error_sd = error_spreads(labels.outputs, unseen, targets)
    if not corrected and new_width == old_width:
        return Corrected(core, [], error_sd)

    W[old_width] += start
    outputs = sharpened(replace(labels.outputs, mean=mean), estimates, targets)
    names = [labels.names[index] for index in sorted(corrected)]
    return Corrected(replace(regressors.fold(W), outputs=outputs), names, error_sd)


def _thinned(frames: NDArray[np.intp], core: Core) -> NDArray[np.intp]:
    """Return as many of the frames as `_MAX_VALUES` allows, evenly spaced."""
    width = 2 * (len(core.decoder.centre) + len(core.mean_counts))
    return frames[:: len(frames) * width // _MAX_VALUES + 1]


def _groups(labels: Labels, targets: Floats, old_width: int) -> list[list[int]]:
    """Group the outputs that share a fit: the old or the new, labelled in the same frames.

    An output with too few labels is in no group. Nor is an old one with a target that never
    varies, such as a class that does not occur, which a correction would learn never to give.
    """
    groups: dict[tuple[bool, bytes], list[int]] = {}
    for index, place in enumerate(labels.outputs.places):
        is_labelled = np.isfinite(targets[:, place.start])
        if is_labelled.sum() < MIN_LABELS:
            continue
        varies = np.ptp(targets[is_labelled, place], axis=0) > 0
        is_new = place.start >= old_width
        if varies.all() or (is_new and varies.any()):
            groups.setdefault((is_new, is_labelled.tobytes()), []).append(index)
    return list(groups.values())


def _weights(targets: Floats, places: list[slice]) -> Floats:
    """Return a weight for each target of these outputs, that turns squared errors into mean R²."""
    weights = []
    for place in places:
        sum_of_squares = len(targets) * targets[:, place].var(axis=0, dtype=np.float64).sum()
        weights += [1 / (sum_of_squares * len(places))] * (place.stop - place.start)
    return np.array(weights)


def _cross_validated(x: Floats, y: Floats, candidates: list[Floats], weights: Floats) -> _Fit:
    """Regress (T, R) y on (T, P) x, with the first (P,) penalties unless others are clearly better.

    The folds are consecutive blocks, because neighbouring frames are not independent.
    """
    everything = Sums.of(x, y)
    residuals = np.empty((len(candidates), *y.shape))
    for fold in np.array_split(np.arange(len(x)), FOLDS):
        others = everything - Sums.of(x[fold], y[fold])
        for index, penalties in enumerate(candidates):
            residuals[index, fold] = y[fold] - x[fold] @ others.solve(penalties)

    errors = (residuals**2 @ weights).sum(axis=1)
    best = int(errors.argmin()) if errors.min() < _OTHER_ERROR_SHARE * errors[0] else 0
    gain = float((y**2 @ weights).sum() - errors[best])
    return _Fit(W=everything.solve(candidates[best]), residuals=residuals[best], gain=gain)

"""The Wiener filter: ridge regression on a window of frames, its length chosen on validation."""

from typing import NamedTuple

import numpy as np

from refh.arrays import Floats
from refh.models.wiener import Wiener
from training.baselines.window_sums import WindowMoments
from training.learning.data import TrainingData
from training.learning.job import Job, Learned
from training.readouts.decoder import Fit, fit_decoder, group_by_labelled_frames
from training.readouts.inputs import Inputs
from training.readouts.krylov import ridge_eigenvectors
from training.readouts.recipes import ONE_SESSION
from training.readouts.ridge import Linear


class Window(NamedTuple):
    """How far back a filter looks, and how much of a frame is left after each 50 ms."""

    seconds: float
    fade_per_50_ms: float


WINDOWS = (
    Window(seconds=0.25, fade_per_50_ms=1.0),
    Window(seconds=0.5, fade_per_50_ms=1.0),
    Window(seconds=1.0, fade_per_50_ms=0.9),
    Window(seconds=1.0, fade_per_50_ms=1.0),
)

CUSTOMARY_BINS = 10
"""A window of this many bins, with no fade, is tried at any bin width."""

MAX_INPUTS = 4096
"""The fit's time is cubic in bins times channels, so many channels shorten the window."""


def learn_wiener(job: Job) -> Learned:
    """Fit a filter for each window, and keep the one that decodes the validation frames best."""
    data = job.data
    windows = _windows_to_try(data)
    if np.isfinite(data.labels).sum(axis=0).min() > ONE_SESSION.cross_validated_labels:
        wiener, fit = _best_from_shared_sums(data, windows)
    else:
        candidates = [fit_window(data, bins, fade) for bins, fade in windows]
        wiener, fit = max(candidates, key=lambda candidate: candidate[1].validation_r2())
    return Learned(wiener, fit, {"bins": wiener.bins, "fade": wiener.fade})


def fit_window(data: TrainingData, bins: int, fade: float = 1.0) -> tuple[Wiener, Fit]:
    """Return the filter that holds the last `bins` frames, and its fitted decoder."""
    wiener = Wiener(mean=data.mean, sd=data.sd, bins=bins, fade=fade)
    return wiener, fit_decoder(wiener, data, _inputs_of(wiener))


def _best_from_shared_sums(
    data: TrainingData, windows: list[tuple[int, float]]
) -> tuple[Wiener, Fit]:
    """Do what `fit_window` does for the best window, when every target has many labels.

    The inputs of each window are the first of the longest's, times their fades. So one pass over
    the data gives the sums for them all.
    """
    longest = Wiener(mean=data.mean, sd=data.sd, bins=max(bins for bins, _ in windows))
    groups = group_by_labelled_frames(data.labels)
    sums = [WindowMoments(data.labels[:, group], longest.bins, data.channels) for group in groups]
    for frames, block in _inputs_of(longest).blocks(longest, data):
        for moments in sums:
            moments.add(frames, block)
    for moments in sums:
        moments.finish()

    choices = {}
    for window in windows:
        factors = _fades(*window, data.channels)
        choices[window] = [
            each.of_first(factors).choose_penalties(ridge_eigenvectors) for each in sums
        ]
    bins, fade = max(windows, key=lambda window: sum(each.r2.sum() for each in choices[window]))

    wiener = Wiener(mean=data.mean, sd=data.sd, bins=bins, fade=fade)
    linear = Linear(np.empty((wiener.size, data.labels.shape[1])), np.empty(data.labels.shape[1]))
    estimates = np.full(data.labels.shape, np.nan, dtype=np.float32)
    for columns, moments, choice in zip(groups, sums, choices[bins, fade], strict=True):
        fit = moments.of_first(_fades(bins, fade, data.channels)).fit_all_frames(choice.penalties)
        linear.W[:, columns] = fit.W
        linear.b[columns] = fit.b
        for frames, _, block in data.features(wiener):
            rows = np.flatnonzero(moments.is_validation[frames])
            estimates[np.ix_(frames.start + rows, columns)] = choice.fit(block[rows])
    return wiener, Fit(_inputs_of(wiener).decoder(linear), estimates, targets=data.labels)


def _inputs_of(wiener: Wiener) -> Inputs:
    """Return the decoder's inputs, which are the filter's state as it is."""
    return Inputs.plain(np.zeros(wiener.size, np.float32))


def _fades(bins: int, fade: float, channels: int) -> Floats:
    """Return how much is left of each number in a window's state."""
    return np.repeat(fade ** np.arange(bins), channels)


def _windows_to_try(data: TrainingData) -> list[tuple[int, float]]:
    """Return the distinct windows as (bins, fade per bin), the shortest first."""
    most_bins = max(MAX_INPUTS // data.channels, 1)
    bin_s = data.recording.bin_s
    windows = {(min(CUSTOMARY_BINS, most_bins), 1.0)}
    for window in WINDOWS:
        bins = int(np.clip(round(window.seconds / bin_s), 1, most_bins))
        windows.add((bins, window.fade_per_50_ms ** (bin_s / 0.05)))
    return sorted(windows)

"""The supervised Kalman filter of BCI labs, whose state is the behaviour.

Both the motion of the state and the tuning of the channels are fitted by least squares.

Neural activity leads movement, so frame t observes the behaviour at t + lag. The state holds:

1. The R standardised targets at t + lag.
2. At order 2, their change since the frame before.
3. The targets at each earlier time, from t + lag - 1 down to t.

The output for frame t is the oldest targets. They are causal, and refined by `lag` frames.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from refh.arrays import Floats
from refh.errors import RecordingError
from refh.models.kalman import Kalman
from refh.readouts import Decoder
from training.baselines.lds import steady_state
from training.learning.data import MIN_LABELS, VALIDATION, TrainingData
from training.learning.job import Job, Learned
from training.readouts.decoder import Fit
from training.readouts.inputs import Inputs
from training.readouts.ridge import Linear
from training.scoring.scores import r_squared

LAGS_S = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3)
"""The lags that are tried."""

ORDERS = (1, 2)
"""At order 1 the state holds the behaviour, and at order 2 also its rate of change."""

SHRINKAGE = 0.01
"""The least share of a channel's variance that is added to its noise.

It makes silent and duplicated channels harmless.
"""

_RIDGE = 1e-8
"""Keeps a least-squares problem solvable when an input is constant."""


@dataclass(frozen=True)
class _Filter:
    """A fitted filter, and the decoder that reads the targets from its state."""

    kalman: Kalman
    decoder: Decoder

    def estimate(self, data: TrainingData) -> Floats:
        """Return the (T, R) targets that it decodes from the data."""
        blocks = []
        for _, _, states in data.features(self.kalman):
            blocks.append(states @ self.decoder.W + self.decoder.b)
        return np.concatenate(blocks)


def learn_kalman(job: Job) -> Learned:
    """Choose the lag and the order on the end of the data, and then fit all of the data."""
    data = job.data
    cut = _first_validation_frame(data)
    lag, order = _choose_lag_and_order(data, cut)
    fitted = _fit_filter(data, stop=len(data), lag=lag, order=order)
    if fitted is None:
        raise RecordingError(
            f"kalman needs at least {MIN_LABELS} consecutive frames with every output labelled; "
            "pick fewer outputs with --behavior"
        )
    # With too few labels to leave any out, the training frames stand in for unseen ones.
    draft = _fit_filter(data, stop=cut, lag=lag, order=order) or fitted
    estimates = draft.estimate(data)
    estimates[:cut] = np.nan
    fit = Fit(fitted.decoder, estimates, data.labels)
    return Learned(fitted.kalman, fit, {"lag_bins": lag, "order": order})


def _first_validation_frame(data: TrainingData) -> int:
    """Return where the last of the frames with every output labelled begin."""
    labelled = np.flatnonzero(np.isfinite(data.labels).all(axis=1))
    return int(labelled[int(len(labelled) * (1 - VALIDATION))]) if len(labelled) else 0


def _choose_lag_and_order(data: TrainingData, cut: int) -> tuple[int, int]:
    """Return the lag in frames and the order that best decode the frames from `cut` on.

    If there are too few labels to try any, the simplest are returned.
    """
    lags = sorted({round(lag_s / data.recording.bin_s) for lag_s in LAGS_S})
    scores = {}
    for lag in lags:
        for order in ORDERS:
            fitted = _fit_filter(data, stop=cut, lag=lag, order=order)
            if fitted is not None:
                scores[lag, order] = _summed_r2(data.labels[cut:], fitted.estimate(data)[cut:])
    return max(scores, key=lambda choice: scores[choice], default=(0, 1))


def _summed_r2(targets: Floats, estimates: Floats) -> float:
    """Return the sum of the targets' R². One that has no R² counts as zero."""
    total = 0.0
    for truth, estimate in zip(targets.T, estimates.T, strict=True):
        r2 = r_squared(truth, estimate)
        if r2 is not None:
            total += r2
    return total


def _fit_filter(data: TrainingData, stop: int, lag: int, order: int) -> _Filter | None:
    """Fit a filter to the frames before `stop`. Return None if too few of them are labelled."""
    mean = np.nanmean(data.labels, axis=0, dtype=np.float64)
    sd = np.nanstd(data.labels, axis=0, dtype=np.float64)
    behavior = (data.labels[:stop] - mean) / np.where(sd > 0, sd, 1)
    if order == 2:
        change = behavior - _shift(behavior, data, -1)
        behavior = np.hstack([behavior, change])

    following = _shift(behavior, data, 1)
    lagged = _shift(behavior, data, lag)
    has_following = np.isfinite(behavior).all(axis=1) & np.isfinite(following).all(axis=1)
    tuning_frames = np.flatnonzero(np.isfinite(lagged).all(axis=1) & data.seen[:stop])
    if min(has_following.sum(), len(tuning_frames)) < MIN_LABELS:
        return None

    motion, motion_noise = _regress(behavior[has_following], following[has_following])
    with_constant = np.hstack([lagged[tuning_frames], np.ones((len(tuning_frames), 1))])
    tuning, R = _regress(with_constant, data.filled(tuning_frames).astype(np.float64))
    # A count that was filled in has none of the noise that the channel will have when it is seen.
    R += np.diag(np.isnan(data.frames(tuning_frames)).mean(axis=0) * data.variance)
    # With few frames for each channel, the noise covariance leans on its diagonal.
    R += np.diag(max(SHRINKAGE, data.channels / len(tuning_frames)) * data.sd**2)

    width = behavior.shape[1]
    targets = len(sd)
    size = width + lag * targets
    A = np.zeros((size, size))
    Q = np.zeros((size, size))
    C = np.zeros((size, data.channels))
    A[:width, :width] = _without_growth(motion)
    Q[:width, :width] = motion_noise
    C[:width] = tuning[:-1]
    # Each step copies every part of the targets into the next older one.
    oldest = slice(0, targets)
    for start in range(width, size, targets):
        older = slice(start, start + targets)
        A[oldest, older] = np.eye(targets)
        oldest = older
    weights = linalg.cho_solve(linalg.cho_factor(R), C.T)
    kalman = steady_state(A=A, Q=Q, C=C, d=tuning[-1], weights=weights)

    readout = np.zeros((size, targets))
    readout[oldest] = np.diag(sd)
    decoder = Inputs.plain(np.zeros(size)).decoder(Linear(readout, np.asarray(mean)))
    return _Filter(kalman, decoder)


def _shift(x: Floats, data: TrainingData, frames: int) -> Floats:
    """Return an array whose row t is x[t + frames], or NaN where that is outside t's trial."""
    shifted = np.full_like(x, np.nan)
    for start, stop in data.recording.segments():
        first = start + max(-frames, 0)
        end = min(stop, len(x)) - max(frames, 0)
        rows = np.arange(first, end)
        shifted[rows] = x[rows + frames]
    return shifted


def _regress(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the least-squares weights of y = x W, and the covariance of the residuals."""
    gram = x.T @ x / len(x) + _RIDGE * np.eye(x.shape[1])
    weights = np.linalg.solve(gram, x.T @ y / len(x))
    residuals = y - x @ weights
    return weights, residuals.T @ residuals / len(x)


def _without_growth(A: Floats) -> Floats:
    """Scale a transition matrix down until none of its eigenvalues is larger than one.

    A behaviour that drifts is fitted by a growing mode, which would run away while frames are lost.
    """
    spectral_radius = float(np.abs(np.linalg.eigvals(A)).max())
    return A / max(spectral_radius, 1.0)

"""What the user of a cursor feels of a decoder, and R² does not tell apart.

| Measure  | Definition                                                     | Best |
| -------- | -------------------------------------------------------------- | ---- |
| `lag_s`  | The delay at which the decoded value best follows the truth     | 0    |
| `speed`  | The slope of the decoded value on the truth, at that delay      | 1    |
| `jitter` | The error's standard deviation within the stillest half seconds | 0    |
| `bias`   | The mean error                                                  | 0    |
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refh.arrays import Floats
from training.learning.stretches import Stretch, split_into
from training.scoring.decoding import DecodedOutput

LONGEST_LAG_S = 0.5
_MIN_LAG_FRAMES = 3

WINDOW_S = 0.5
_MIN_WINDOW_FRAMES = 3

REST_SHARE = 0.2
"""The user is taken to rest in this share of the windows, in which the behaviour varies least."""

_MIN_CORRELATION = 0.2
"""A decoded value that follows the truth less than this has no lag to speak of."""

_MIN_PAIRS = 20


def feel_of(outputs: Sequence[DecodedOutput], trials: Sequence[Stretch]) -> dict[str, Any] | None:
    """Measure the outputs that are values, or return None if there is none that varies.

    `trials` are the (start, stop) of the outputs' frames, which no delay or window crosses.

    Returns:
        Each measure `by_output`, with the jitter and the bias in the output's own unit. Also their
        `mean`, in which those two are in standard deviations of the truth, and have no sign.
    """
    values = [output for output in outputs if output.type == "value" and output.r2() is not None]
    if not values:
        return None
    trial_of_frame = np.repeat(np.arange(len(trials)), np.diff(trials).ravel())
    windows = _windows_at_rest(values, trials)

    by_output = {}
    relative = []
    for output in values:
        errors = output.decoded.astype(np.float64) - output.truth
        lag_s, speed = _lag_and_speed(output, trial_of_frame)
        jitter = _jitter(errors[windows])
        bias = float(np.nanmean(errors))
        by_output[output.name] = {"lag_s": lag_s, "jitter": jitter, "bias": bias, "speed": speed}
        sd = float(np.nanstd(output.truth, dtype=np.float64))
        in_sds = {"jitter": None if jitter is None else jitter / sd, "bias": abs(bias) / sd}
        relative.append(by_output[output.name] | in_sds)

    mean = {}
    for name in relative[0]:
        of_each = [measures[name] for measures in relative]
        known = [value for value in of_each if value is not None]
        mean[name] = float(np.mean(known)) if known else None
    return {"mean": mean, "by_output": by_output}


def _lag_and_speed(
    output: DecodedOutput, trial: NDArray[np.intp]
) -> tuple[float | None, float | None]:
    """Return the lag in seconds and the slope at it. Without a lag, the slope is at no delay."""
    longest = max(round(LONGEST_LAG_S / output.bin_s), _MIN_LAG_FRAMES)
    delays = np.arange(-longest, longest + 1)
    # Every delay is tried on the same true values, or the ends of trials would favour some.
    frames = np.arange(longest, len(trial) - longest)
    is_usable = (trial[frames - longest] == trial[frames + longest]) & np.isfinite(
        output.truth[frames]
    )
    frames = frames[is_usable]
    truth = output.truth[frames].astype(np.float64)
    if len(frames) < _MIN_PAIRS or np.ptp(truth) == 0:
        return None, None

    correlations = []
    slopes = []
    for delay in delays:
        covariance = np.cov(truth, output.decoded[frames + delay])
        spread = np.sqrt(covariance[0, 0] * covariance[1, 1])
        correlations.append(covariance[0, 1] / spread if spread else 0.0)
        slopes.append(float(covariance[0, 1] / covariance[0, 0]))
    best = int(np.argmax(correlations))
    if best in (0, len(delays) - 1) or correlations[best] < _MIN_CORRELATION:
        return None, slopes[longest]

    # The parabola through the peak and its neighbours places it between the frames.
    before, peak, after = correlations[best - 1 : best + 2]
    fraction = (before - after) / (2 * (before - 2 * peak + after))
    return float((delays[best] + fraction) * output.bin_s), slopes[best]


def _windows_at_rest(
    outputs: Sequence[DecodedOutput], trials: Sequence[Stretch]
) -> NDArray[np.intp]:
    """Return the frames of the stillest labelled windows, with a row for each window."""
    length = max(round(WINDOW_S / outputs[0].bin_s), _MIN_WINDOW_FRAMES)
    starts = [start for start, stop in split_into(trials, length) if stop - start == length]
    windows = np.array(starts, dtype=np.intp)[:, None] + np.arange(length)
    movement = np.zeros(len(windows))
    for output in outputs:
        truth = output.truth.astype(np.float64)
        movement += truth[windows].var(axis=1) / np.nanvar(truth)
    labelled = np.isfinite(movement)
    if not labelled.any():
        return windows[:0]
    still: NDArray[np.intp] = windows[movement <= np.quantile(movement[labelled], REST_SHARE)]
    return still


def _jitter(errors: Floats) -> float | None:
    """Return the pooled standard deviation within the rows of errors, or None if there are none."""
    if len(errors) == 0:
        return None
    return float(np.sqrt(errors.var(axis=1, ddof=1).mean()))

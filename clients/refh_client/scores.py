"""Score a replay as `refh-evaluate` would. A client that installs alone cannot import that."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from refh_client.playback import Playback
from refh_client.results import Floats, Json

_Doubles: TypeAlias = NDArray[np.float64]

_MIN_EXPECTED_COUNT = 1e-5
"""A floor on predictions, which keeps their logarithm finite."""


def score(
    playback: Playback,
    model: Json,
    *,
    decoded: Floats,
    prediction: Floats,
    first_sent: int,
    first_scored: int,
) -> Json:
    """Score the decoded outputs and the predictions of the next frame.

    Args:
        playback: The recording that was sent.
        model: The service's description of the model.
        decoded: (T, K), the outputs for the T frames that were sent.
        prediction: (T, N), each frame's prediction of the frame after it.
        first_sent: The frame of the recording to which row 0 of those arrays belongs.
        first_scored: The first frame of the recording that counts.
    """
    scored = np.arange(first_scored, first_sent + len(decoded))

    r2: dict[str, float | None] = {}
    for column, name in enumerate(model["output_names"]):
        if name in playback.behavior and model["output_types"][column] == "value":
            truth = _labels_ahead(playback, name, model.get("lead_s", 0))[scored]
            r2[name] = _r_squared(truth, estimate=decoded[scored - first_sent, column])
    defined_r2 = [value for value in r2.values() if value is not None]

    # Nothing predicts the first frame of a trial, or the first that was sent.
    predicted = scored[~playback.trial_starts[scored] & (scored > first_sent)]
    counts = np.ma.filled(playback.counts[predicted].astype(np.float64), np.nan)
    expected = prediction[predicted - first_sent - 1].astype(np.float64)
    bits_per_spike = None
    # A service of the first release describes no features.
    spreads = zip(model.get("feature_ids", []), model.get("feature_spreads", []), strict=True)
    spread_by_id = dict(spreads)
    if model["family"].startswith("poisson"):
        mean_by_id = dict(zip(model["channel_ids"], model["mean_counts"], strict=True))
        mean = np.array([mean_by_id[channel] for channel in playback.channel_ids])
        own = np.array([channel not in spread_by_id for channel in playback.channel_ids])
        bits_per_spike = _bits_per_spike(counts[:, own], expected=expected[:, own], mean=mean[own])
    # A feature's errors are in its spreads, and those of one that was constant count as zero.
    units = np.array([spread_by_id.get(channel, 1) or np.inf for channel in playback.channel_ids])

    return {
        "frames": len(scored),
        "r2": r2,
        "mean_r2": float(np.mean(defined_r2)) if defined_r2 else None,
        "bits_per_spike": bits_per_spike,
        "next_frame_mse": _mean_squared_error(counts / units, expected=expected / units),
    }


def _labels_ahead(playback: Playback, name: str, lead_s: float) -> _Doubles:
    """Return each frame's label `lead_s` later, or NaN if its trial has ended by then."""
    labels = playback.behavior[name]
    trial = np.cumsum(playback.trial_starts)
    later = np.arange(len(labels)) + round(lead_s / playback.bin_s)
    clipped = np.minimum(later, len(labels) - 1)
    is_in_trial = (later == clipped) & (trial[clipped] == trial)
    return np.where(is_in_trial, labels[clipped], np.nan)


def _r_squared(truth: _Doubles, *, estimate: Floats) -> float | None:
    """Return 1 - mean((truth - estimate)²) / var(truth), over the (T,) frames that have a label.

    It is None if the truth does not vary.
    """
    errors = (truth - estimate)[np.isfinite(truth)]
    if len(errors) == 0 or np.nanmax(truth) == np.nanmin(truth):
        return None
    return float(1 - np.mean(errors**2) / np.nanvar(truth))


def _bits_per_spike(counts: _Doubles, *, expected: _Doubles, mean: _Doubles) -> float | None:
    """Return the gain in Poisson log-likelihood of `expected` over `mean`, in bits a spike.

        sum(counts * log(expected / mean) - (expected - mean)) / sum(counts) / log(2)

    `counts` and `expected` are (T, N), and `mean` is (N,). The sums leave out missing counts, which
    are NaN. The result is None if there is no spike.
    """
    spikes = np.nansum(counts)
    if spikes == 0:
        return None
    log_ratio = np.log(np.maximum(expected, _MIN_EXPECTED_COUNT) / mean)
    gain = counts * log_ratio - (expected - mean)
    return float(np.nansum(gain) / spikes / math.log(2))


def _mean_squared_error(counts: _Doubles, *, expected: _Doubles) -> float | None:
    """Return the mean of (counts - expected)² over the counts that are not NaN, if any."""
    errors = (counts - expected)[~np.isnan(counts)]
    if errors.size == 0:
        return None
    return float(np.mean(errors**2))

"""Scoring a model on frames that it streams exactly as the service would."""

import math
from typing import Any

import numpy as np

from refh.arrays import Floats
from refh.errors import OptionError
from refh.families import POISSON, Family
from refh.model import Model, Step
from refh.recording import Recording
from training.data import first_held_out


def score(model: Model, recording: Recording, holdout: float = 1.0) -> dict[str, Any]:
    """Score the last `holdout` of a recording, after streaming what leads up to it.

    Returns:
        `frames`, `r2` by output, `mean_r2`, `bits_per_spike`, `next_frame_mse`, and the same
        under `baseline` for a trivial model. A score that does not apply is None.
    """
    return stream_and_score(model, recording, holdout)[0]


def stream_and_score(
    model: Model, recording: Recording, holdout: float, whole: bool = False
) -> tuple[dict[str, Any], Step]:
    """The scores, and the outputs behind them: for every frame of the recording if `whole`."""
    if not 0 < holdout <= 1:
        raise OptionError(f"--holdout is {holdout}; expected more than 0 and at most 1")
    first = min(first_held_out(len(recording), holdout), len(recording) - 1)
    # Earlier trials cannot affect the scored frames.
    begin = 0 if whole else max(start for start, _ in recording.segments() if start <= first)
    part, first = recording[begin:], first - begin
    steps = model.filter(part)
    mean, family = model.core.mean_counts, model.core.family
    counts = part.frames()[:, model.columns_of(part)]
    expected = np.vstack([mean, steps.prediction[:-1]])
    copied = np.vstack([mean, np.where(np.isnan(counts[:-1]), mean, counts[:-1])])
    starts = [start for start, _ in part.segments()]
    expected[starts] = copied[starts] = mean

    # The first frame of a trial follows nothing, so nothing predicts it.
    predicted = np.setdiff1d(np.arange(first, len(part)), starts)
    counts, expected, copied = counts[predicted], expected[predicted], copied[predicted]
    shared = [
        (name, part.behavior[first:, part.behavior_names.index(name)], output)
        for output, name in enumerate(model.info.output_names)
        if name in part.behavior_names
    ]
    r2 = {name: r_squared(truth, steps.decoded[first:, k]) for name, truth, k in shared}
    trivial = {name: r_squared(truth, model.core.decoder.mean[k]) for name, truth, k in shared}
    scores = {
        "frames": len(part) - first,
        **_summary(r2, counts, expected, mean, family),
        "baseline": _summary(trivial, counts, np.broadcast_to(mean, counts.shape), mean, family),
    }
    if model.info.image_shape:  # For images the trivial prediction is the last frame.
        scores["baseline"] = _summary(trivial, counts, copied, mean, family)
    return scores, steps


def r_squared(truth: Floats, estimate: Floats) -> float | None:
    """Over the labelled frames. None if there are none, or if the truth is constant."""
    labelled = np.isfinite(truth)
    values = truth[labelled].astype(np.float64)
    if not labelled.any() or np.ptp(values) == 0:
        return None
    errors = values - np.broadcast_to(estimate, truth.shape)[labelled]
    return float(1 - np.mean(errors**2) / values.var())


def bits_per_spike(counts: Floats, expected: Floats, mean: Floats) -> float | None:
    """The gain in Poisson log-likelihood over each channel's `mean`. NaN counts are left out."""
    spikes = float(np.nansum(counts, dtype=np.float64))
    gain = counts * (POISSON.natural(expected) - POISSON.natural(mean)) - (expected - mean)
    return float(np.nansum(gain, dtype=np.float64)) / spikes / math.log(2) if spikes else None


def _summary(
    r2: dict[str, float | None], counts: Floats, expected: Floats, mean: Floats, family: Family
) -> dict[str, Any]:
    known = [value for value in r2.values() if value is not None]
    errors = (counts - expected)[~np.isnan(counts)]
    return {
        "r2": r2,
        "mean_r2": float(np.mean(known)) if known else None,
        "bits_per_spike": bits_per_spike(counts, expected, mean) if family is POISSON else None,
        "next_frame_mse": float(np.mean(errors**2, dtype=np.float64)) if errors.size else None,
    }

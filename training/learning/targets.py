"""Behaviour as the targets that every kind regresses on. `refh.outputs` turns them back.

K outputs become R targets. A value is one target, an angle is its cosine and its sine, and a
category has a target for each class, which is one for the true class and zero for the others.
"""

from dataclasses import replace

import numpy as np
import scipy  # It imports `optimize` at the first use, which only a fit to categories reaches.
from scipy import special

from refh.arrays import Floats
from refh.errors import RecordingError
from refh.outputs import Outputs
from refh.recording import PERIODS

MAX_CLASSES = 64

_SHARPNESS_RANGE = (0.01, 30)


def outputs_for(behavior: Floats, names: tuple[str, ...], types: tuple[str, ...]) -> Outputs:
    """Return how the columns of the (T, K) behaviour map to targets, with each target's mean."""
    numbers: list[float] = []
    widths = []
    for values, name, output_type in zip(behavior.T, names, types, strict=True):
        own_numbers = _target_numbers(values, name, output_type)
        numbers.extend(own_numbers)
        widths.append(len(own_numbers))
    outputs = Outputs(
        mean=np.zeros(len(numbers), dtype=np.float32),
        numbers=np.array(numbers, dtype=np.float32),
        sharpness=np.ones(len(numbers), dtype=np.float32),
        types=list(types),
        widths=widths,
    )
    mean = np.nanmean(outputs.encode(behavior), axis=0, dtype=np.float64)
    return replace(outputs, mean=mean.astype(np.float32))


def sharpened(outputs: Outputs, estimates: Floats, targets: Floats) -> Outputs:
    """Return the outputs with each category's probabilities calibrated by temperature scaling.

    A category's probabilities are softmax(sharpness * estimates). Its sharpness is set to that
    under which the true classes are likeliest.

    Args:
        outputs: The outputs to calibrate.
        estimates: (T, R) estimates of the targets, by a decoder that had not seen them, or NaN.
        targets: The (T, R) true targets, or NaN.
    """
    sharpness = outputs.sharpness.copy()
    for output_type, place in zip(outputs.types, outputs.places, strict=True):
        if output_type != "category":
            continue
        known = np.isfinite(targets[:, place] + estimates[:, place]).all(axis=1)
        if known.any():
            sharpness[place] = _likeliest_sharpness(estimates[known, place], targets[known, place])
    return replace(outputs, sharpness=sharpness)


def _likeliest_sharpness(estimates: Floats, targets: Floats) -> float:
    """Return the sharpness that minimises one category's cross-entropy."""

    def cross_entropy(sharpness: float) -> float:
        log_probabilities = special.log_softmax(sharpness * estimates, axis=1)
        return float(-(targets * log_probabilities).sum())

    best = scipy.optimize.minimize_scalar(cross_entropy, bounds=_SHARPNESS_RANGE, method="bounded")
    return float(best.x)


def _target_numbers(values: Floats, name: str, output_type: str) -> Floats:
    """Return one output's part of `Outputs.numbers`, which has an entry for each of its targets.

    For a category these are its classes. For an angle both hold the start of its range. A value
    needs no number, and gets a zero.
    """
    if output_type == "value":
        return np.zeros(1)
    known = values[np.isfinite(values)]
    if output_type != "category":
        range_start = -PERIODS[output_type] / 2 if known.min() < 0 else 0.0
        return np.full(2, range_start)
    classes = np.unique(known)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise RecordingError(
            f"the category {name} has {len(classes)} distinct values in the training part; "
            f"expected 2 to {MAX_CLASSES}, so leave it out of --categories or --behavior"
        )
    return classes

"""The kernels of `refh.families`. A frame has its counts first, and then its Gaussian features."""

import math
from typing import NamedTuple

import numpy as np

from refh.arrays import Floats
from refh.core import Core
from refh.families import GAUSSIAN, POISSON
from refh.kernels.compiling import kernel
from refh.kernels.functions import clip, exp, sigmoid
from refh.kernels.weights import Count, Flag, Vector, weights_of

_LOG_TAU = math.log(math.tau)


class FamilyWeights(NamedTuple):
    """What a frame's family says about each of its N columns."""

    counts: Count  # how many columns are not features
    is_poisson: Flag  # otherwise the counts are Bernoulli
    least_mean: Vector
    largest_mean: Vector
    least_value: Vector
    largest_value: Vector


def family_weights(core: Core) -> FamilyWeights:
    """Describe a model's family."""
    family = core.family
    channels = len(core.mean_counts)
    infinite = np.full(channels, np.inf, dtype=np.float32)
    return weights_of(
        FamilyWeights,
        None,
        counts=sum(family.of_column(column) is not GAUSSIAN for column in range(channels)),
        is_poisson=family.of_column(0) is POISSON,
        least_mean=family.clip_mean(-infinite),
        largest_mean=family.clip_mean(infinite),
        least_value=family.clip_values(-infinite),
        largest_value=family.clip_values(infinite),
    )


@kernel
def to_means(family: FamilyWeights, values: Floats, cap: Floats) -> None:
    """Turn (N,) natural parameters into expectations, as `Family.mean` does."""
    for n in range(len(cap)):
        values[n] = min(values[n], cap[n])
    if family.is_poisson:
        for n in range(family.counts):
            values[n] = exp(values[n])
    else:
        for n in range(family.counts):
            values[n] = sigmoid(values[n])


@kernel
def clip_means(family: FamilyWeights, means: Floats) -> None:
    """Do what `Family.clip_mean` does."""
    for n in range(len(family.least_mean)):
        means[n] = clip(means[n], family.least_mean[n], family.largest_mean[n])


@kernel
def mean_nll(family: FamilyWeights, frame: Floats, expected: Floats) -> float:
    """Return the mean of `Family.nll` over a frame's observed channels, or NaN if it has none."""
    nats = 0.0
    observed = 0.0
    for n in range(len(frame)):
        y = frame[n]
        if math.isnan(y):
            continue
        observed += 1
        mean = clip(expected[n], family.least_mean[n], family.largest_mean[n])
        if n >= family.counts:
            error = y - mean
            nats += (error * error + _LOG_TAU) / 2
        elif family.is_poisson:
            nats += expected[n] - y * math.log(mean) + _log_factorial(y)
        else:
            nats -= y * math.log(mean) + (1 - y) * math.log1p(-mean)
    return nats / observed


_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(64)])


@kernel
def _log_factorial(count: float) -> float:
    """Return log(count!) of a whole number. The usual ones are looked up."""
    if 0 <= count < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS[int(count)]
    return math.lgamma(count + 1.0)

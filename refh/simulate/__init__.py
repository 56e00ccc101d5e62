"""Simulated recordings: an array on two days, and the paper's two data sets.

Each name always gives the same recording.
"""

from collections.abc import Callable

import numpy as np

from refh.recording import Recording
from refh.simulate import balls, oscillator, reaching

_DAY_FRAMES = 7200


def _first_day() -> Recording:
    """Simulate the recording that `sim:day1` names."""
    neurons = reaching.first_day_neurons(np.random.default_rng(0))
    return reaching.simulate(neurons, _DAY_FRAMES, np.random.default_rng(1))


def _second_day() -> Recording:
    """Simulate the recording that `sim:day2` names, which is of the same array."""
    rng = np.random.default_rng(0)
    neurons = reaching.drifted(reaching.first_day_neurons(rng), rng)
    return reaching.simulate(neurons, _DAY_FRAMES, np.random.default_rng(2))


def _oscillator() -> Recording:
    """Simulate the recording that `sim:oscillator` names."""
    return oscillator.simulate(trials=400, frames=1000, rng=np.random.default_rng(0))


def _balls() -> Recording:
    """Simulate the recording that `sim:balls` names."""
    return balls.simulate(trials=1000, frames=100, rng=np.random.default_rng(0))


SIMULATIONS: dict[str, Callable[[], Recording]] = {
    "sim:day1": _first_day,
    "sim:day2": _second_day,
    "sim:oscillator": _oscillator,
    "sim:balls": _balls,
}

"""The paper's two data sets. Each name always gives the same recording."""

from collections.abc import Callable

import numpy as np

from refh.recording import Recording
from refh.simulate import balls, oscillator

SIMULATIONS: dict[str, Callable[[], Recording]] = {
    "sim:oscillator": lambda: oscillator.simulate(400, 1000, np.random.default_rng(0)),
    "sim:balls": lambda: balls.simulate(1000, 100, np.random.default_rng(0)),
}

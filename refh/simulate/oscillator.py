"""A damped oscillator whose position 15 Poisson neurons report (section 4.2, Appendix C).

The neurons tile a circle, so tuning, decoded positions and errors wrap. The state does not.
"""

import numpy as np

from refh.arrays import Floats
from refh.recording import Recording

BIN_S = 0.05
MASS, DAMPING, STIFFNESS = 5.0, 0.25, 3.0
TRANSITION = np.array([[1, BIN_S], [-STIFFNESS / MASS * BIN_S, 1 - DAMPING / MASS * BIN_S]])
NOISE_VARIANCE = np.array([5e-7, 5e-5])
FIRST_POSITION_RANGE = np.pi / 3 - 0.05
FIRST_VELOCITY_VARIANCE = 5e-10
GAIN_RANGE = (6.4, 9.6)

PREFERRED = np.linspace(-np.pi / 3, np.pi / 3, 15)
CIRCLE = 15 / 14 * 2 * np.pi / 3
TUNING_SD = 0.14823


def simulate(trials: int, frames: int, rng: np.random.Generator) -> Recording:
    """Eqs. 33 to 35. The behaviour is the position and the velocity."""
    state = np.empty((trials, frames, 2))
    state[:, 0, 0] = rng.uniform(-FIRST_POSITION_RANGE, FIRST_POSITION_RANGE, trials)
    state[:, 0, 1] = rng.normal(0, np.sqrt(FIRST_VELOCITY_VARIANCE), trials)
    for t in range(1, frames):
        noise = rng.normal(0, np.sqrt(NOISE_VARIANCE), (trials, 2))
        state[:, t] = state[:, t - 1] @ TRANSITION.T + noise
    behavior = state.reshape(-1, 2)
    tuning = np.exp(-0.5 * (wrap(behavior[:, :1] - PREFERRED) / TUNING_SD) ** 2)
    gain = rng.uniform(*GAIN_RANGE, (len(behavior), 1))
    return Recording(
        rng.poisson(gain * tuning),
        BIN_S,
        behavior=behavior,
        behavior_names=("position", "velocity"),
        trial=np.repeat(np.arange(trials), frames),
    )


def wrap(position: Floats) -> Floats:
    wrapped: Floats = (position + CIRCLE / 2) % CIRCLE - CIRCLE / 2
    return wrapped


def centre_of_mass(counts: Floats) -> Floats:
    """The position that (..., 15) counts or rates report, as (...)."""
    # The circular mean only says where to cut the circle. The ordinary mean about it is the
    # maximum-likelihood estimate for Gaussian tuning.
    turn = 2 * np.pi / CIRCLE
    rough = np.arctan2(counts @ np.sin(turn * PREFERRED), counts @ np.cos(turn * PREFERRED)) / turn
    offset = (counts * wrap(PREFERRED - rough[..., None])).sum(-1)
    return wrap(rough + offset / np.maximum(counts.sum(-1), 1e-30))


def position_mse(estimate: Floats, truth: Floats) -> float:
    return float(np.mean(wrap(estimate - truth) ** 2))

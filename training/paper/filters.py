"""The oscillator's four benchmark filters (section 4.2).

Each observes the population's centre of mass, with variance TUNING_SD² / (spikes in the frame).
The first coordinate of a filter's state is the position.
"""

from typing import NamedTuple

import numpy as np

from refh.arrays import Floats
from refh.recording import Recording
from refh.simulate import oscillator
from training.baselines import lds

EM_ITERATIONS = 300
EM_WINDOW = 100

OPTIMAL = lds.System(
    oscillator.TRANSITION.T,
    np.diag(oscillator.NOISE_VARIANCE),
    np.zeros(2),
    np.diag([1e3, oscillator.FIRST_VELOCITY_VARIANCE]),  # A flat prior on the first position.
)


class Reports(NamedTuple):
    """What the neurons say, and the truth. Each is (frames, trials)."""

    position: Floats
    precision: Floats
    truth: Floats

    @classmethod
    def of(cls, recording: Recording) -> "Reports":
        trials = len(recording.segments())
        counts = recording.counts.reshape(trials, -1, len(oscillator.PREFERRED)).swapaxes(0, 1)
        centres = oscillator.centre_of_mass(counts.astype(np.float64))
        return cls(
            np.unwrap(centres, period=oscillator.CIRCLE, axis=0),
            counts.sum(2) / oscillator.TUNING_SD**2,
            recording.behavior[:, 0].reshape(trials, -1).T,
        )


def mse(system: lds.System | None, reports: Reports) -> float:
    """The position error of a Kalman filter. None is the filter with no dynamics."""
    estimate = reports.position
    if system is not None:
        estimate = _filter(system, reports.position, reports.precision).means[..., 0]
    return oscillator.position_mse(estimate, reports.truth)


def learn(reports: Reports, order: int, seed: int) -> tuple[lds.System, float]:
    """EM from a random start, without the truth. Returns the system and its log evidence."""
    position, precision = (
        x[: len(x) // EM_WINDOW * EM_WINDOW].T.reshape(-1, EM_WINDOW).T for x in reports[:2]
    )
    rng, eye = np.random.default_rng(seed), np.eye(order)
    A = eye + rng.normal(0, 0.05, (order, order))
    system = lds.System(A, 10 ** rng.uniform(-5, -3) * eye, np.zeros(order), eye)
    for _ in range(EM_ITERATIONS):
        filtered = _filter(system, position, precision)
        system = lds.maximise(lds.run_smoother(system, filtered))
    return system, filtered.log_evidence


def _filter(system: lds.System, position: Floats, precision: Floats) -> lds.Filtered:
    first = np.eye(len(system.A))[0]
    J = precision[..., None, None] * np.outer(first, first)
    return lds.run_filter(system, J, (precision * position)[..., None] * first)

"""Streaming a session through a model, to measure the regressors of a correction."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refh.arrays import Floats
from refh.backends import INNER
from refh.compiled import cpu_backend
from refh.core import Core
from refh.correction.regressors import Regressors
from refh.recording import Recording

_TINY = 1e-30


class Measured(NamedTuple):
    """How the regressors are made, and what T frames of a session gave.

    Attributes:
        regressors: With the model's targets standardised as they are in those frames.
        values: The (T, P) regressors.
        targets: The model's (T, R0) targets.
    """

    regressors: Regressors
    values: Floats
    targets: Floats


def measure(core: Core, session: Recording, frames: NDArray[np.intp]) -> Measured:
    """Step a stream through a session, and measure these of its frames."""
    regressors = Regressors.of(core, session.bin_s)
    core = regressors.core
    row_of_frame = {frame: row for row, frame in enumerate(frames.tolist())}
    trial_starts = {start for start, _ in session.segments()}
    targets = np.empty((len(frames), len(core.outputs.mean)), dtype=np.float32)
    values = np.empty((len(frames), regressors.size), dtype=np.float32)

    backend = cpu_backend(core)
    state = core.initial_state(1)
    averages = regressors.new_averages()
    for t in range(frames[-1] + 1):
        if t in trial_starts:
            state = core.restart(state)
            averages = regressors.new_averages()
        state, inner = backend.advance(state, session.frames(slice(t, t + 1)), INNER)
        averages = regressors.next_averages(averages, state, inner["frames"])
        if t in row_of_frame:
            row = row_of_frame[t]
            targets[row] = inner["targets"][0]
            values[row] = regressors.values(targets[row], averages)

    mean = targets.mean(axis=0)
    varies = np.ptp(targets, axis=0) > 0
    scale = varies / (targets.std(axis=0) + _TINY)
    values[:, : len(mean)] = (targets - mean) * scale
    return Measured(replace(regressors, target_mean=mean, target_scale=scale), values, targets)

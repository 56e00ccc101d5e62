"""Running a model without input: forecasts, and samples in either direction of time."""

from dataclasses import dataclass

import numpy as np

from refh.arrays import Floats
from refh.core import Core
from refh.errors import OptionError
from refh.models.harmonium import REFH
from refh.slices import Sliced
from refh.stepper import Stepper

_BLOCK = 64
"""Steps drawn at a time in reverse, which bounds the hidden means held in memory."""


@dataclass(frozen=True)
class Forecast:
    """One row for each frame ahead: `prediction` is (steps, N) and `decoded` (steps, K)."""

    prediction: Floats
    decoded: Floats


@dataclass(frozen=True)
class Samples:
    """`frames` is (samples, steps, N) and `decoded` (samples, steps, K), in the order drawn."""

    direction: str
    seed: int
    frames: Floats
    decoded: Floats


def forecast(stepper: Stepper, state: Floats, steps: int) -> Sliced[Forecast]:
    """The frames ahead of a (1, S) state are frames of which nothing has been observed."""
    _check_whole("steps", steps, 1)
    core = stepper.core
    unseen = np.full((1, len(core.mean_counts)), np.nan, dtype=np.float32)
    predictions, decoded = [], []
    for step in range(steps):
        if step:
            yield
        predictions.append(core.parts(state).prediction[0].copy())
        state, targets, _ = stepper.step(state, unseen, ["decoded"])
        decoded.append(core.outputs.decode(targets)[0])
    return Forecast(np.stack(predictions), np.stack(decoded))


def choose_direction(core: Core, kind: str, direction: str | None) -> str:
    able = core.dynamics.directions
    if not able:
        raise OptionError(f"a {kind} model cannot generate; use another kind, such as refh")
    if direction is not None and direction not in able:
        raise OptionError(
            f"a {kind} model cannot generate in direction {direction!r}; use {' or '.join(able)}"
        )
    return direction or able[0]


def generate(
    core: Core, state: Floats | None, direction: str, steps: int, samples: int, seed: int | None
) -> Samples:
    """Sample trajectories from a (1, S) state, or from states that the model met in training."""
    _check_whole("steps", steps, 1)
    _check_whole("samples", samples, 1)
    seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
    _check_whole("seed", seed, 0)
    rng = np.random.default_rng(seed)
    pool = core.origins if state is None else state
    starts = pool[rng.integers(len(pool), size=samples)]
    frames, decoded = (_reverse if direction == "reverse" else _forward)(core, starts, steps, rng)
    return Samples(direction, int(seed), np.stack(frames, axis=1), np.stack(decoded, axis=1))


def _forward(
    core: Core, state: Floats, steps: int, rng: np.random.Generator
) -> tuple[list[Floats], list[Floats]]:
    frames, decoded = [], []
    for _ in range(steps):
        inner, prediction, *_ = core.parts(state)
        frames.append(core.dynamics.draw_next(inner, prediction, core.family, rng))
        state = core.step(state, frames[-1])
        decoded.append(core.decode(core.parts(state).traces))
    return frames, decoded


def _reverse(
    core: Core, state: Floats, steps: int, rng: np.random.Generator
) -> tuple[list[Floats], list[Floats]]:
    dynamics, decoder = core.dynamics, core.decoder
    assert isinstance(dynamics, REFH)
    u = dynamics.features(core.parts(state).dynamics)
    frames: list[Floats] = []
    drives: list[Floats] = []
    for first in range(0, steps, _BLOCK):
        block, means = dynamics.draw_backwards(u, min(_BLOCK, steps - first), core.family, rng)
        frames.extend(block)
        drives.extend(map(decoder.drive, means[:-1], block))
        u = means[-1]
    # The decoder's averages run forward in time, so from the last frame drawn to the first.
    # They start as if the earliest hidden means had always held.
    traces = drives[-1] / (1 - decoder.decay)
    decoded = []
    for drive in reversed(drives):
        traces = decoder.decay * traces + drive
        decoded.append(core.decode(traces))
    return frames, decoded[::-1]


def _check_whole(name: str, value: int, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise OptionError(f"{name} is {value!r}; expected a whole number of at least {least}")

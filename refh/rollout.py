"""Running a model without input: forecasts, and samples in either direction of time."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from refh.arrays import Array, Floats, as_bytes, as_rows
from refh.backends import Backend
from refh.core import Core
from refh.errors import OptionError
from refh.models.blend import Blend
from refh.models.harmonium import REFH
from refh.pausing import Pausable
from refh.readouts import Decoder

_BLOCK_STEPS = 64
_BLOCK_FRAMES = 4096
"""The most steps, and frames of all samples, drawn at a time in reverse. That bounds the memory."""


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


def forecast(backend: Backend, state: bytes, steps: int) -> Pausable[Forecast]:
    """Predict the frames after a state, by filtering frames of which nothing is observed.

    A stream without input comes to rest, and a forecast does not.
    """
    _check_integer("steps", steps, least=1)
    core = backend.core
    lost = lost_frames(steps, len(core.mean_counts))
    start = as_rows(state).copy()
    # Counted from this far below zero, the frames without input never reach the watchdog's limit.
    core.watchdog.parts(core.parts(start).watchdog).idle[...] = -steps
    result = yield from backend.scan(as_bytes(start), lost, ("decoded", "prediction"))
    # A step predicts the frame after its own, so the first prediction is the state's.
    first = core.parts(start).prediction
    prediction = np.concatenate([first, result.outputs["prediction"][:-1]])
    return Forecast(prediction=prediction, decoded=result.outputs["decoded"])


def lost_frames(frames: int, channels: int) -> Floats:
    """Return (frames, channels) counts that are all missing. They take no memory."""
    return np.broadcast_to(np.float32(np.nan), (frames, channels))


def choose_direction(core: Core, kind: str, direction: str | None) -> str:
    """Return the direction asked for, or the kind's default. Refuse one that it cannot take."""
    possible = core.dynamics.directions
    if not possible:
        raise OptionError(f"a {kind} model cannot generate; use another kind, such as refh")
    if direction is None:
        return possible[0]
    if direction not in possible:
        raise OptionError(
            f"a {kind} model cannot generate in direction {direction!r}; "
            f"use {' or '.join(possible)}"
        )
    return direction


def generate(
    core: Core, state: Floats | None, direction: str, steps: int, samples: int, seed: int | None
) -> Samples:
    """Sample trajectories from a (1, S) state, or from states that the model met in training."""
    _check_integer("steps", steps, least=1)
    _check_integer("samples", samples, least=1)
    if seed is None:
        seed = int(np.random.default_rng().integers(2**31))
    _check_integer("seed", seed, least=0)
    rng = np.random.default_rng(seed)
    pool = core.origins if state is None else state
    starts = pool[rng.integers(len(pool), size=samples)]
    draw = _draw_reverse if direction == "reverse" else _draw_forward
    frames = np.empty((samples, steps, len(core.mean_counts)), dtype=np.float32)
    decoded = draw(core, starts, frames, rng)
    _scale_to_senders(core, starts, frames, rng)
    return Samples(direction, int(seed), frames, decoded=np.stack(decoded, axis=1))


def _scale_to_senders(core: Core, states: Floats, frames: Floats, rng: np.random.Generator) -> None:
    """Scale (B, steps, N) samples in place to their streams' rates, and round them at random.

    Features are not rounded, and get their senders' units.
    """
    if core.tracker is None:
        return
    ratios = core.tracker.rate_ratios(core.parts(states).tracker)
    features = 0 if core.scaler is None else core.scaler.features
    counts = frames.shape[2] - features
    for sample, sample_ratios, state in zip(frames, ratios, states[:, None], strict=True):
        scaled = sample * sample_ratios
        whole = np.floor(scaled)
        rounded = whole + (rng.random(sample.shape, dtype=np.float32) < scaled - whole)
        if core.scaler is not None:
            parts = core.parts(state)
            tracked = core.tracker.to_sender(parts.tracker, sample, core.family)
            rounded[:, counts:] = core.scaler.frames_to_sender(parts.scaler, tracked)[:, counts:]
        sample[...] = core.family.clip_values(rounded)


def _draw_forward(
    core: Core, state: Floats, frames: Floats, rng: np.random.Generator
) -> list[Floats]:
    """Draw each next frame into `frames`, and filter it. Return the behaviour, step by step."""
    decoded = []
    for step in range(frames.shape[1]):
        dynamics = core.parts(state).dynamics
        frame = core.dynamics.draw_next(dynamics, core.own_prediction(state), core.family, rng)
        state = core.step_complete(state, frame)
        frames[:, step] = frame
        decoded.append(core.decode(core.parts(state).traces))
    return decoded


def _draw_reverse(
    core: Core, state: Floats, frames: Floats, rng: np.random.Generator
) -> list[Floats]:
    """Draw what led to the states into `frames`, the latest first, and return its behaviour."""
    steps = frames.shape[1]
    dynamics = core.dynamics
    decoder = core.decoder
    assert isinstance(dynamics, REFH)
    hidden: Array = dynamics.hidden(core.parts(state).dynamics)
    drives: list[Floats] = []
    at_a_time = max(min(_BLOCK_STEPS, _BLOCK_FRAMES // len(frames)), 1)
    for first in range(0, steps, at_a_time):
        block_steps = min(at_a_time, steps - first)
        block, means = dynamics.draw_backwards(hidden, block_steps, core.family, rng)
        frames[:, first : first + block_steps] = block.swapaxes(0, 1)
        drives.extend(map(partial(_drive_of_hidden, decoder), means[:-1], block))
        hidden = means[-1]
    if isinstance(dynamics, Blend):
        _add_drives_of_network(dynamics, decoder, frames, drives)
    # The decoder's averages run forward in time, so from the last frame drawn to the first.
    # They start as if the earliest hidden means had always held.
    traces = drives[-1] / (1 - decoder.trace_decays)
    decoded = []
    for drive in reversed(drives):
        traces = decoder.trace_decays * traces + drive
        decoded.append(core.decode(traces))
    return decoded[::-1]


def _drive_of_hidden(decoder: Decoder, hidden: Floats, counts: Floats) -> Floats:
    """Return the decoder's drive, with any features beyond the hidden means at their centres."""
    others = decoder.centre[hidden.shape[1] : len(decoder.centre) - len(decoder.ceiling)]
    features = np.hstack([hidden, np.tile(others, (len(hidden), 1))])
    drive: Floats = decoder.drive(features, counts)
    return drive


def _add_drives_of_network(
    blend: Blend, decoder: Decoder, frames: Floats, drives: list[Floats]
) -> None:
    """Run a blend's network forward through reverse samples, and add its part to the drives."""
    network = blend.network
    rows = blend.network_features
    memory = np.zeros((len(frames), network.size), dtype=np.float32)
    for step in reversed(range(len(drives))):
        memory = network.step(memory, frames[:, step])
        drives[step] += decoder.project(network.features(memory) - decoder.centre[rows], rows)


def _check_integer(name: str, value: int, least: int) -> None:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not is_integer or value < least:
        raise OptionError(f"{name} is {value!r}; expected a whole number of at least {least}")

"""The kernels of `Core.read` and of `refh.fields`: the outputs of a block of states."""

from typing import NamedTuple

from refh.arrays import Floats
from refh.kernels import families, models, readouts, recentring, scaling, uncertainty, watchdog
from refh.kernels.compiling import kernel
from refh.kernels.core import to_sender
from refh.kernels.functions import copy
from refh.kernels.model import Weights


class Seen(NamedTuple):
    """Three forms of the frames that led to the states. Each is (B, N)."""

    counts: Floats  # as they were sent
    expected: Floats  # as they were predicted
    frames: Floats  # as the filter took them


@kernel
def write(
    model: Weights, states: Floats, seen: Seen, out: Floats, columns: tuple[int, ...]
) -> None:
    """Write each of `refh.compiled.OUTPUTS` that has a column in `out`. This overwrites `seen`."""
    frames, targets, filtered, prediction, hidden, surprise, decoded_sd, alerts = columns
    places = model.places
    if targets >= 0:
        _write_targets(model, states, out, targets)
    if filtered >= 0:
        _write_filtered(model, states, out, filtered)
    for row in range(len(states)):
        state = states[row]
        if frames >= 0:
            copy(seen.frames[row], out[row, frames:])
        if prediction >= 0:
            copy(state[places.prediction], out[row, prediction:])
        if hidden >= 0:
            own, of_network = model.dynamics.features
            copy(state[own if own.stop > own.start else of_network], out[row, hidden:])
        if surprise >= 0:
            out[row, surprise] = _surprise(model, state, seen.counts[row], seen.expected[row])
        if decoded_sd >= 0:
            uncertainty.decoded_sd(
                model.uncertainty, state[places.uncertainty], out[row, decoded_sd:]
            )
        out[row, alerts] = state[model.facts.alerts_column]


@kernel
def _write_targets(model: Weights, states: Floats, out: Floats, start: int) -> None:
    """Write what `Core.targets` returns, from column `start` on."""
    places = model.places
    means = model.facts.target_means
    correction = model.recentring
    targets = readouts.targets(model.targets, states, places.traces)
    for row in range(len(states)):
        recentring.correct(correction, states[row, places.recentring], targets[row])
        liveness = watchdog.liveness(model.watchdog, states[row, places.watchdog])
        for r in range(len(means)):
            out[row, start + r] = liveness * targets[row, r] + (1 - liveness) * means[r]


@kernel
def _write_filtered(model: Weights, states: Floats, out: Floats, start: int) -> None:
    """Write what `Core.filtered` returns, from column `start` on."""
    weights = model.filtered
    features = models.features(model.dynamics.features, states)
    filtered = readouts.filtered(weights, model.family, features)
    for row in range(len(states)):
        if model.facts.is_tracked:
            to_sender(model, states[row], filtered[row])
        copy(filtered[row, : len(weights.b)], out[row, start:])


@kernel
def _surprise(model: Weights, state: Floats, counts: Floats, expected: Floats) -> float:
    """Return the field `surprise` of a frame, given the state after it."""
    if model.facts.features:
        first = len(counts) - model.facts.features
        own = state[model.places.scaler]
        scaling.to_model(model.scaler, model.curves, own, counts[first:], expected[first:])
    return families.mean_nll(model.family, counts, expected)

"""The kernels of `refh.models`. The dynamics own the first columns of a state."""

from typing import Any, NamedTuple

from refh.arrays import Floats
from refh.kernels.compiling import kernel
from refh.kernels.functions import clear, copy, sigmoid, tanh
from refh.kernels.products import empty, product
from refh.kernels.weights import Count, Matrices, Matrix, Number, Table, Vector, weights_of
from refh.models import Dynamics
from refh.models.averages import Averages
from refh.models.blend import Blend
from refh.models.harmonium import Harmonium
from refh.models.kalman import Kalman
from refh.models.recurrent import Recurrent
from refh.models.wiener import Wiener

# A network's kind of cell is known by its number of gates.
_RNN_GATES = 1
_GRU_GATES = 3


class HarmoniumWeights(NamedTuple):
    """The fields of a `Harmonium`."""

    W_yz: Matrix
    W_uz: Matrix
    b_z: Vector
    restart_frames: Count
    start: Count  # the first column of its state, which in a blend follows the network's


class NetworkWeights(NamedTuple):
    """The fields of a `Recurrent`."""

    W_in: Matrix
    W_up: Matrices
    W_hh: Matrices
    b_in: Table
    b_hh: Table
    units: Count
    vectors: Count


class KalmanWeights(NamedTuple):
    """The fields of a `Kalman`."""

    A: Matrix
    C: Matrix
    d: Vector
    K: Matrix
    size: Count


class WienerWeights(NamedTuple):
    """The fields of a `Wiener`."""

    mean: Vector
    sd: Vector
    fade: Number
    size: Count


class AveragesWeights(NamedTuple):
    """The fields of an `Averages`."""

    mean: Vector
    sd: Vector
    ceiling: Vector
    decays: Vector


class DynamicsWeights(NamedTuple):
    """The weights of every kind, of which those that a model lacks are empty."""

    harmonium: HarmoniumWeights
    network: NetworkWeights
    kalman: KalmanWeights
    wiener: WienerWeights
    averages: AveragesWeights
    features: tuple[slice, slice]  # the columns of a state that are its features, in two runs


def dynamics_weights(dynamics: Dynamics) -> DynamicsWeights:
    """Convert the weights of any kind that has a kernel."""
    network = dynamics.network if isinstance(dynamics, Blend) else _if_it_is(Recurrent, dynamics)
    start = 0 if network is None else network.size
    own = slice(start, dynamics.size)
    if isinstance(dynamics, Harmonium):
        own = slice(start, start + len(dynamics.b_z))
    of_network = slice(0 if network is None else start - network.units, start)
    return DynamicsWeights(
        harmonium=weights_of(HarmoniumWeights, _if_it_is(Harmonium, dynamics), start=start),
        network=weights_of(NetworkWeights, network),
        kalman=weights_of(KalmanWeights, _if_it_is(Kalman, dynamics)),
        wiener=weights_of(WienerWeights, _if_it_is(Wiener, dynamics)),
        averages=weights_of(AveragesWeights, _if_it_is(Averages, dynamics)),
        features=(own, of_network),
    )


def _if_it_is(kind: type, dynamics: Dynamics) -> Any:
    """Return the dynamics if they are of a kind, and otherwise None."""
    return dynamics if isinstance(dynamics, kind) else None


@kernel
def step(dynamics: DynamicsWeights, states: Floats, frames: Floats) -> None:
    """Do what `Dynamics.step` does."""
    if len(dynamics.harmonium.b_z):
        _step_harmonium(dynamics.harmonium, states, frames)
    if dynamics.network.units:
        _step_network(dynamics.network, states, frames)
    if dynamics.kalman.size:
        _step_kalman(dynamics.kalman, states, frames)
    if dynamics.wiener.size:
        _step_wiener(dynamics.wiener, states, frames)
    if len(dynamics.averages.decays):
        _step_averages(dynamics.averages, states, frames)


@kernel
def features(runs: tuple[slice, slice], states: Floats) -> Floats:
    """Do what `Dynamics.features` does, given `DynamicsWeights.features`."""
    first, second = runs
    split = first.stop - first.start
    out = empty(len(states), split + second.stop - second.start)
    for row in range(len(states)):
        copy(states[row, first], out[row])
        copy(states[row, second], out[row, split:])
    return out


@kernel
def forget(harmonium: HarmoniumWeights, state: Floats) -> None:
    """Do what `Dynamics.forgotten` does. A harmonium's state ends with the age that it keeps."""
    clear(state[:-1] if len(harmonium.b_z) else state[:])


@kernel
def _columns(states: Floats, start: int, width: int) -> Floats:
    """Return a copy of some columns, for `product`."""
    out = empty(len(states), width)
    for row in range(len(states)):
        copy(states[row, start : start + width], out[row])
    return out


@kernel
def _step_harmonium(weights: HarmoniumWeights, states: Floats, frames: Floats) -> None:
    units = len(weights.b_z)
    age_column = weights.start + 2 * units
    copies = empty(2 * len(states), units)
    for row in range(len(copies)):
        start = weights.start + row % 2 * units
        copy(states[row // 2, start : start + units], copies[row])
    recurrent = product(copies, weights.W_uz)
    drive = product(frames, weights.W_yz)
    for row in range(len(copies)):
        start = weights.start + row % 2 * units
        u = states[row // 2, start : start + units]
        from_frame = drive[row // 2]
        from_u = recurrent[row]
        for unit in range(units):
            u[unit] = sigmoid(from_u[unit] + (from_frame[unit] + weights.b_z[unit]))

    for row in range(len(states)):
        states[row, age_column] += 1
        if states[row, age_column] >= weights.restart_frames:
            copy(states[row, age_column - units : age_column], states[row, weights.start :])
            clear(states[row, age_column - units : age_column + 1])


@kernel
def _step_network(weights: NetworkWeights, states: Floats, frames: Floats) -> None:
    units = weights.units
    width = weights.vectors * units
    for layer in range(len(weights.W_hh)):
        stop = (layer + 1) * width
        if layer == 0:
            below = product(frames, weights.W_in)
        else:
            below = product(_columns(states, stop - width - units, units), weights.W_up[layer - 1])
        before = product(_columns(states, stop - units, units), weights.W_hh[layer])
        for row in range(len(states)):
            for gate in range(weights.b_in.shape[1]):
                below[row, gate] += weights.b_in[layer, gate]
                before[row, gate] += weights.b_hh[layer, gate]
            memory = states[row, stop - width : stop]
            _step_cell(below[row], before[row], memory, units, weights.b_in.shape[1] // units)


@kernel
def _step_cell(below: Floats, before: Floats, memory: Floats, h: int, gates: int) -> None:
    """Do what `Recurrent.cell` does, for a layer of `h` units."""
    if gates == _RNN_GATES:
        for unit in range(h):
            memory[unit] = tanh(below[unit] + before[unit])
        return
    opened = empty(gates, h)
    for gate in range(gates):
        own_below = below[gate * h :]
        own_before = before[gate * h :]
        for unit in range(h):
            opened[gate, unit] = sigmoid(own_below[unit] + own_before[unit])
    third_below = below[2 * h :]
    third_before = before[2 * h :]
    if gates == _GRU_GATES:
        for unit in range(h):
            new = tanh(third_below[unit] + opened[0, unit] * third_before[unit])
            memory[unit] = new + opened[1, unit] * (memory[unit] - new)
        return
    output = memory[h:]
    for unit in range(h):
        new = tanh(third_below[unit] + third_before[unit])
        memory[unit] = opened[1, unit] * memory[unit] + opened[0, unit] * new
        output[unit] = opened[3, unit] * tanh(memory[unit])


@kernel
def _step_kalman(weights: KalmanWeights, states: Floats, frames: Floats) -> None:
    prior = product(states, weights.A)
    innovation = product(prior, weights.C)
    for row in range(len(states)):
        for n in range(len(weights.d)):
            innovation[row, n] = frames[row, n] - weights.d[n] - innovation[row, n]
    correction = product(innovation, weights.K)
    for row in range(len(states)):
        for column in range(weights.size):
            states[row, column] = prior[row, column] + correction[row, column]


@kernel
def _step_wiener(weights: WienerWeights, states: Floats, frames: Floats) -> None:
    channels = len(weights.mean)
    before = _columns(states, 0, weights.size - channels)
    for row in range(len(states)):
        older = states[row, channels:]
        for column in range(before.shape[1]):
            older[column] = weights.fade * before[row, column]
        for n in range(channels):
            states[row, n] = (frames[row, n] - weights.mean[n]) / weights.sd[n]


@kernel
def _step_averages(weights: AveragesWeights, states: Floats, frames: Floats) -> None:
    channels = len(weights.mean)
    for row in range(len(states)):
        for index in range(len(weights.decays)):
            decay = weights.decays[index]
            average = states[row, index * channels :]
            for n in range(channels):
                z = (min(frames[row, n], weights.ceiling[n]) - weights.mean[n]) / weights.sd[n]
                average[n] = decay * average[n] + (1 - decay) * z

"""The kernels of `refh.readouts`, and of `Dynamics.filtered`."""

from typing import NamedTuple

import numpy as np

from refh.arrays import Floats
from refh.kernels import families
from refh.kernels.compiling import kernel
from refh.kernels.families import FamilyWeights
from refh.kernels.functions import copy, gelu
from refh.kernels.products import empty, product
from refh.kernels.weights import Count, Flag, Matrices, Matrix, Number, Table, Vector, weights_of
from refh.models import Dynamics
from refh.models.harmonium import Harmonium
from refh.models.kalman import Kalman
from refh.readouts import Decoder


class DriveWeights(NamedTuple):
    """The fields of a `Decoder` that update its traces."""

    W: Matrix  # the decoder's `W`, and then its `W_project`
    centre: Vector
    ceiling: Vector
    trace_decays: Vector
    linear_traces: Count
    projections: Count


class TargetWeights(NamedTuple):
    """The fields of a `Decoder` that read its traces."""

    b: Vector
    V: Matrix
    terms: Count
    targets: Count
    W_first: Matrix
    W_deeper: Matrices
    b_layers: Table
    W_last: Matrix


class PredictorWeights(NamedTuple):
    """The fields of a `Predictor`."""

    W: Matrix
    b: Vector
    cap: Vector
    carry: Number


class FilteredWeights(NamedTuple):
    """The linear map from the first features to the filtered counts, if the kind has those."""

    W: Matrix
    b: Vector
    cap: Vector
    is_natural: Flag  # whether it gives the natural parameters, and not the means


def drive_weights(decoder: Decoder) -> DriveWeights:
    """Convert the first half of a decoder."""
    W_project = decoder.W_project if decoder.has_perceptron else decoder.W[:, :0]
    return weights_of(
        DriveWeights,
        decoder,
        W=np.hstack([decoder.W, W_project]),
        linear_traces=len(decoder.decay),
        projections=W_project.shape[1],
    )


def target_weights(decoder: Decoder) -> TargetWeights:
    """Convert the second half of a decoder."""
    return weights_of(TargetWeights, decoder, targets=decoder.V.shape[1])


def filtered_weights(dynamics: Dynamics) -> FilteredWeights:
    """Convert what a kind's `filtered` uses."""
    if isinstance(dynamics, Harmonium):
        weights = {"W": dynamics.W_yz.T, "b": dynamics.b_y, "cap": dynamics.cap_y}
        return weights_of(FilteredWeights, None, is_natural=True, **weights)
    if isinstance(dynamics, Kalman):
        return weights_of(FilteredWeights, None, W=dynamics.C, b=dynamics.d)
    return weights_of(FilteredWeights, None)


@kernel
def step_traces(
    weights: DriveWeights, states: Floats, place: slice, features: Floats, frames: Floats
) -> None:
    """Do what `Decoder.step` does, to the traces at a place in the states."""
    inputs = empty(len(states), len(weights.centre))
    for row in range(len(states)):
        copy(features[row], inputs[row])
        cut_counts = inputs[row, features.shape[1] :]
        for n in range(len(weights.ceiling)):
            cut_counts[n] = min(frames[row, n], weights.ceiling[n])
        for column in range(len(weights.centre)):
            inputs[row, column] -= weights.centre[column]
    drive = product(inputs, weights.W)

    linear = weights.linear_traces
    for row in range(len(states)):
        traces = states[row, place]
        for column in range(len(traces)):
            traces[column] *= weights.trace_decays[column]
        _add(drive[row, :linear], traces)
        for start in range(linear, len(traces), max(weights.projections, 1)):
            _add(drive[row, linear : linear + weights.projections], traces[start:])


@kernel
def targets(weights: TargetWeights, states: Floats, place: slice) -> Floats:
    """Do what `Decoder.targets` does, with the traces at a place in the states."""
    width = weights.targets
    term_size = len(weights.b)
    linear = weights.terms * term_size
    out = empty(len(states), term_size)
    units = empty(len(states), term_size - width)
    averages = empty(len(states), place.stop - place.start - linear)
    for row in range(len(states)):
        traces = states[row, place]
        copy(weights.b, out[row])
        for term in range(weights.terms):
            _add(traces[term * term_size : (term + 1) * term_size], out[row])
        before_rectifier = out[row, width:]
        for unit in range(len(before_rectifier)):
            units[row, unit] = max(before_rectifier[unit], np.float32(0))
        copy(traces[linear:], averages[row])

    if term_size > width:
        _add_rows(product(units, weights.V), out, width)
    if len(weights.b_layers):
        layer = averages
        for index in range(len(weights.b_layers)):
            layer = product(layer, weights.W_first if index == 0 else weights.W_deeper[index - 1])
            for row in range(len(states)):
                for unit in range(weights.b_layers.shape[1]):
                    layer[row, unit] = gelu(layer[row, unit] + weights.b_layers[index, unit])
        _add_rows(product(layer, weights.W_last), out, width)
    return out


@kernel
def predict(
    weights: PredictorWeights, family: FamilyWeights, features: Floats, frames: Floats
) -> Floats:
    """Do what `Predictor.predict` does."""
    expected = product(features, weights.W)
    natural = family.counts if family.is_poisson else 0
    for row in range(len(features)):
        own = expected[row]
        _add(weights.b, own)
        if natural:
            families.to_means(family, own, weights.cap[:natural])
        for n in range(natural, len(weights.b)):
            mean = own[n] + weights.carry * frames[row, n]
            own[n] = min(max(mean, family.least_mean[n]), family.largest_mean[n])
    return expected


@kernel
def filtered(weights: FilteredWeights, family: FamilyWeights, features: Floats) -> Floats:
    """Do what `Dynamics.filtered` does."""
    expected = product(features, weights.W)
    for row in range(len(features)):
        _add(weights.b, expected[row])
        if weights.is_natural:
            families.to_means(family, expected[row], weights.cap)
        else:
            families.clip_means(family, expected[row])
    return expected


@kernel
def _add(values: Floats, sums: Floats) -> None:
    """Add a vector to the start of another."""
    for index in range(len(values)):
        sums[index] += values[index]


@kernel
def _add_rows(values: Floats, sums: Floats, columns: int) -> None:
    """Add the first columns of one array to those of another."""
    for row in range(len(sums)):
        _add(values[row, :columns], sums[row])

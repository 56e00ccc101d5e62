"""The read-outs: from a model's features to the behaviour, and to the next frame."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from refh.arrays import Array, Floats, join, namespace, sigmoid
from refh.families import Family
from refh.weights import Stage

DECAYS_PER_50_MS = (0.0, 0.6, 0.9)
"""The decays of the running averages, from the frame itself to the slowest."""

GELU_SLOPE = 1.702
"""With this slope, the sigmoid is close to the Gaussian's cumulative distribution."""

_PREDICTION_MARGIN = 2
"""A prediction is capped at one above the largest value of the training data, and is rounded."""


def running_average_decays(
    bin_s: float, per_50_ms: tuple[float, ...] = DECAYS_PER_50_MS
) -> list[float]:
    """Return the decays per frame that give the same time constants at any bin width."""
    return [decay ** (bin_s / 0.05) for decay in per_50_ms]


def gelu(x: Array) -> Array:
    """Return the sigmoid form of the Gaussian error linear unit, a rectifier with a smooth knee."""
    return x * sigmoid(GELU_SLOPE * x)


@dataclass(frozen=True, eq=False)
class Decoder(Stage):
    """Gives R targets from running averages of F inputs: linearly, and through a perceptron.

    The inputs are the features and, if there is a `ceiling`, the counts. Averaging commutes with a
    linear map, so a stream carries projected traces and not copies of the inputs:

    1. D terms of R + U traces, which are added up. A decay of zero is the term for the inputs
       themselves. The U are rectified units, which only checkpoints of format version 1 have.
    2. If there is a perceptron, A averages of P projections. It reads them side by side, through
       M layers of L units.
    """

    W: Array  # (F, D (R + U))
    centre: Array  # (F,)
    ceiling: Array  # (N,) or empty: an artefact is cut to the largest count of the training data
    decay: Array  # (D (R + U),), per frame
    b: Array  # (R + U,)
    V: Array  # (U, R)
    terms: int  # D

    # The perceptron, all of which is None if there is none.
    W_project: Array = None  # (F, P)
    project_decay: Array = None  # (A P,), per frame
    W_first: Array = None  # (A P, L)
    W_deeper: Array = None  # (M - 1, L, L)
    b_layers: Array = None  # (M, L)
    W_last: Array = None  # (L, R)

    @property
    def has_perceptron(self) -> bool:
        """Whether a perceptron adds to the targets."""
        return self.W_project is not None

    @property
    def size(self) -> int:
        return len(self.trace_decays)

    @cached_property
    def trace_decays(self) -> Array:
        """The decay of every trace: those of the terms, and then those of the perceptron."""
        if not self.has_perceptron:
            return self.decay
        return namespace(self.decay).concatenate([self.decay, self.project_decay])

    def with_input_rows(self, convert: Callable[[Array], Array]) -> "Decoder":
        """Return the decoder with each matrix that has a row for each input converted."""
        W_project = convert(self.W_project) if self.has_perceptron else None
        return replace(self, W=convert(self.W), W_project=W_project)

    def inputs(self, features: Array, counts: Array) -> Array:
        """Return the (B, F) centred inputs."""
        if len(self.ceiling) == 0:
            return features - self.centre
        cut_counts = namespace(counts).minimum(counts, self.ceiling)
        return join([features, cut_counts]) - self.centre

    def drive(self, features: Array, counts: Array) -> Array:
        """Return what one frame adds to the traces."""
        return self.project(self.inputs(features, counts))

    def project(self, inputs: Array, rows: slice = slice(None)) -> Array:
        """Return what the centred inputs in these `rows` of the weights add to the traces."""
        linear = inputs @ self.W[rows]
        if not self.has_perceptron:
            return linear
        averages = len(self.project_decay) // self.W_project.shape[1]
        return join([linear] + averages * [inputs @ self.W_project[rows]])

    def step(self, traces: Array, features: Array, counts: Array) -> Array:
        """Return the traces after one frame."""
        return self.trace_decays * traces + self.drive(features, counts)

    def targets(self, traces: Array) -> Array:
        """Return the (B, R) targets: the sum of the D terms, and of any units' outputs."""
        units, targets = self.V.shape
        term_size = targets + units
        total = self.b
        for term in range(self.terms):
            total = total + traces[:, term * term_size : (term + 1) * term_size]
        if units:
            total = total[:, :targets] + total[:, targets:].clip(min=0) @ self.V
        if self.has_perceptron:
            total = total + self._perceptron(traces[:, len(self.decay) :])
        return total

    def _perceptron(self, averages: Array) -> Array:
        """Return what the perceptron adds to the targets, given its (B, A P) traces."""
        units = averages
        for W, b in zip([self.W_first, *self.W_deeper], self.b_layers, strict=True):
            units = gelu(units @ W + b)
        return units @ self.W_last


def intercepts_at(mean: Floats, family: Family, carry: float) -> Floats:
    """Return the (N,) `Predictor.b` that, with weights of zero, predicts the mean after itself."""
    blocks = []
    for own, columns in family.blocks():
        own_mean = mean[columns]
        blocks.append(own.natural(own_mean) if own.predicts_natural else (1 - carry) * own_mean)
    return np.concatenate(blocks)


@dataclass(frozen=True, eq=False)
class Predictor(Stage):
    """Gives the expected next frame from the first P features. Its state is that prediction.

    The family chooses the regression. Counts get a generalised linear model. Other values get a
    linear one that starts from `carry` times the last frame, because an image or a smooth signal is
    predicted best as a change.
    """

    W: Array  # (P, N)
    b: Array  # (N,)
    cap: Array  # (N,): a bound on the natural parameter
    carry: float

    @property
    def size(self) -> int:
        return len(self.b)

    def initial_state(self, mean_counts: Array) -> Array:
        """Return the mean frame, which is what a new stream expects."""
        return mean_counts

    def is_possible(self, state: Floats, family: Family) -> bool:
        """Say whether every prediction lies among the family's values."""
        return all(
            own.smallest <= state[columns].min()
            and state[columns].max() <= own.largest + _PREDICTION_MARGIN
            for own, columns in family.blocks()
        )

    def predict(self, features: Array, counts: Array, family: Family) -> Array:
        """Return the (B, N) expectation of the frame that follows `counts`."""
        linear = features[:, : len(self.W)] @ self.W + self.b
        if family.predicts_natural:
            return family.mean(linear, self.cap)
        return family.predicted(linear, self.carry * counts, self.cap)

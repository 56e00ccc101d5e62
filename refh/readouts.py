"""From a model's features to the behaviour and to the next frame."""

from dataclasses import dataclass

from refh.arrays import Array
from refh.families import POISSON, Family
from refh.weights import Weights


@dataclass(frozen=True, eq=False)
class Decoder(Weights):
    """K outputs, linear in the features and in running averages of them.

    Averaging commutes with a linear map, so a stream carries D K projected traces and not D
    copies of the features. A decay of zero is the term for the features themselves.
    """

    W: Array  # (F, D K)
    centre: Array  # (F,)
    decay: Array  # (D K,), per frame
    mean: Array  # (K,)
    terms: int  # D

    def step(self, traces: Array, features: Array) -> Array:
        return self.decay * traces + (features - self.centre) @ self.W

    def decode(self, traces: Array) -> Array:
        return traces.reshape(len(traces), self.terms, len(self.mean)).sum(1) + self.mean


@dataclass(frozen=True, eq=False)
class Predictor(Weights):
    """The expected next frame, from the first P features.

    Counts get a Poisson regression. Values from 0 to 1 get a linear one that starts from `carry`
    times the last frame, because an image is predicted best as a change.
    """

    W: Array  # (P, N)
    b: Array  # (N,)
    cap: Array  # (N,)
    carry: float

    def predict(self, features: Array, counts: Array, family: Family) -> Array:
        linear = features[:, : len(self.W)] @ self.W + self.b
        if family is POISSON:
            return family.mean(linear, self.cap)
        return family.clip(linear + self.carry * counts)

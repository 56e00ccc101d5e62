"""The shapes that a model's arrays must have for compiled code, which checks no index.

NumPy would also run a model with, say, one number in place of one for each channel. No fit makes
such a model, but a checkpoint can be written by hand.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from refh.core import Core
from refh.models import Dynamics
from refh.models.averages import Averages
from refh.models.blend import Blend
from refh.models.harmonium import Harmonium
from refh.models.kalman import Kalman
from refh.models.recurrent import GRU, LSTM, Recurrent
from refh.models.wiener import Wiener
from refh.readouts import Decoder
from refh.weights import Weights

Shape: TypeAlias = tuple[int, ...]

Rule: TypeAlias = tuple[Weights | None, Shape, dict[str, Shape]]
"""A group of weights, the shape of most of its arrays, and the shapes of the others by name."""


def has_usual_shapes(core: Core) -> bool:
    """Say whether every array of a model has the shape that its class describes."""
    for group, usual, others in _rules(core):
        arrays = {} if group is None else group.arrays()
        if any(array.shape != others.get(name, usual) for name, array in arrays.items()):
            return False
    return True


def _rules(core: Core) -> Iterator[Rule]:
    """Yield a rule for each group of weights. The letters are those of the classes' docstrings."""
    N = core.mean_counts.size
    R = core.outputs.mean.size
    K = len(core.outputs.types)
    F = core.dynamics.features(np.zeros((1, core.dynamics.size))).shape[1]
    yield from _dynamics_rules(core.dynamics, N)
    yield _decoder_rule(core.decoder, F, N, R)
    yield core.predictor, (N,), {"W": (min(len(core.predictor.W), F), N)}
    yield core.filler, (N,), {"L": (N, core.filler.L.shape[-1])}
    yield core.outputs, (R,), {}
    yield core.recentring, (R,), {}
    yield core.monitor, (N,), {}
    yield core.guards, (N,), {}
    if core.tracker is not None:
        A = max(core.tracker.ages.size, 1)
        J = core.tracker.patterns.shape[-1]
        yield core.tracker, (N,), {"ages": (A,), "limits": (A, 2), "patterns": (N, J)}
    if core.scaler is not None:
        M = min(core.scaler.features, N)
        yield core.scaler, (M,), {"array_usual": (2,), "array_limit": (2,)}
    if core.uncertainty is not None:
        yield core.uncertainty, (K,), {"sd": (len(core.uncertainty.sd), K), "importance": (N,)}


def _dynamics_rules(dynamics: Dynamics, N: int) -> Iterator[Rule]:
    if isinstance(dynamics, Blend):
        yield from _dynamics_rules(dynamics.harmonium, N)
        yield from _dynamics_rules(dynamics.network, N)
    elif isinstance(dynamics, Harmonium):
        H = dynamics.b_z.size
        yield dynamics, (H,), {"W_yz": (N, H), "W_uz": (H, H), "b_y": (N,), "cap_y": (N,)}
    elif isinstance(dynamics, Recurrent):
        L = len(dynamics.W_hh)
        H = dynamics.units
        GH = H * {GRU: 3, LSTM: 4}.get(type(dynamics), 1)
        yield dynamics, (L, GH), {"W_in": (N, GH), "W_up": (L - 1, H, GH), "W_hh": (L, H, GH)}
    elif isinstance(dynamics, Kalman):
        D = dynamics.size
        yield dynamics, (N,), {"A": (D, D), "C": (D, N), "K": (N, D)}
    elif isinstance(dynamics, Averages):
        yield dynamics, (N,), {"decays": (len(dynamics.decays), 1)}
    elif isinstance(dynamics, Wiener):
        yield dynamics, (N,), {}


def _decoder_rule(decoder: Decoder, features: int, N: int, R: int) -> Rule:
    counts = N if decoder.ceiling.size else 0
    F = features + counts
    U = len(decoder.V)
    traces = decoder.terms * (R + U)
    shapes: dict[str, Shape] = {
        "W": (F, traces),
        "centre": (F,),
        "ceiling": (counts,),
        "b": (R + U,),
        "V": (U, R),
    }
    if decoder.has_perceptron:
        P = max(decoder.W_project.shape[-1], 1)
        AP = decoder.project_decay.size // P * P
        M = len(decoder.b_layers)
        L = decoder.W_first.shape[-1]
        shapes |= {
            "W_project": (F, P),
            "project_decay": (AP,),
            "W_first": (AP, L),
            "W_deeper": (M - 1, L, L),
            "b_layers": (M, L),
            "W_last": (L, R),
        }
    return decoder, (traces,), shapes

"""The compiled functions that Python calls."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from refh.arrays import Floats
from refh.compiled import OUTPUTS
from refh.core import Core
from refh.kernels import core, fields, models
from refh.kernels.compiling import entry_point, fingerprint
from refh.kernels.functions import copy
from refh.kernels.model import Model, Weights, borrowed, weights_for
from refh.kernels.products import empty
from refh.models import Dynamics

# What `run` does with its rows.
STEP = 0
SCAN = 1
READ = 2

_BLOCK_ROWS = 16
"""So many rows share each product, and their states still fit the processor's cache."""

_ROWS = numba.types.Array(numba.float32, ndim=2, layout="C")
_GIVEN_ROWS = _ROWS.copy(readonly=True)

_compiling = threading.Lock()


def _define(sources: str) -> tuple[Any, ...]:
    """Define the functions so that they close over the `fingerprint` of their sources."""

    def make_model(weights: Weights) -> Model:
        """Return a reference to the weights."""
        _ = sources
        return Model(*borrowed(weights))

    def run(
        model: Weights,
        task: int,
        before: Floats,
        counts: Floats,
        states: Floats,
        out: Floats,
        columns: tuple[int, ...],
    ) -> None:
        """Filter (T, N) counts, and write the (T, S) states after them and their outputs.

        Args:
            model: What `prepared` returned.
            task: With `STEP`, each row is a stream of its own, and `before` has its state. With
                `SCAN`, the rows are consecutive frames, and `before` has the one state before the
                first. `READ` is like `STEP`, but `states` are given, and are left as they are.
            before: The states before the frames.
            counts: The frames, with NaN where a count is missing.
            states: The states after them.
            out: A row of outputs for each frame.
            columns: Where in `out` each of `OUTPUTS` starts, or -1 if it is not wanted.
        """
        _ = sources
        channels = counts.shape[1]
        prediction = model.places.prediction
        for start in range(0, len(counts), _BLOCK_ROWS):
            block = slice(start, min(start + _BLOCK_ROWS, len(counts)))
            rows = block.stop - start
            seen = fields.Seen(empty(rows, channels), empty(rows, channels), empty(rows, channels))
            together = 1 if task == SCAN else rows
            for row in range(rows):
                t = start + row
                previous = states[t - 1] if task == SCAN and t > 0 else before[t]
                copy(previous[prediction], seen.expected[row])
                copy(counts[t], seen.counts[row])
                copy(counts[t], seen.frames[row])
                if task != READ:
                    copy(previous, states[t])
                    if (row + 1) % together == 0:
                        batch = slice(row + 1 - together, row + 1)
                        core.step(model, states[block][batch], seen.frames[batch])
            fields.write(model, states[block], seen, out[block], columns)

    def filter_frames(dynamics: models.DynamicsWeights, state: Floats, frames: Floats) -> Floats:
        """Advance a (1, size) state of the dynamics by (T, N) frames, and return their features."""
        _ = sources
        states = empty(len(frames), state.shape[1])
        for t in range(len(frames)):
            models.step(dynamics, state, frames[t : t + 1])
            copy(state[0], states[t])
        return models.features(dynamics.features, states)

    return make_model, run, filter_frames


_make_model, run, _filter_frames = map(entry_point, _define(fingerprint()))


def dynamics_filter(dynamics: Dynamics) -> Callable[[Floats, Floats], Floats]:
    """Return what `refh.compiled.dynamics_filter` describes."""
    weights = models.dynamics_weights(dynamics)
    # Called in this way, numba does not work out the type of the weights each time.
    compiled = _filter_frames.compile((numba.typeof(weights), _ROWS, _ROWS))

    def filter_frames(state: Floats, frames: Floats) -> Floats:
        features: Floats = compiled(weights, state, np.array(frames, np.float32, order="C"))
        return features

    return filter_frames


def prepared(model: Core) -> Model:
    """Return a model as `run` takes it, and see that `run` is compiled."""
    weights = weights_for(model)
    reference: Model = _make_model(weights)
    reference.owner = weights
    with _compiling:
        if not run.signatures:
            columns = numba.types.UniTuple(numba.intp, len(OUTPUTS))
            own_type = numba.typeof(reference)
            run.compile((own_type, numba.intp, _GIVEN_ROWS, _GIVEN_ROWS, _ROWS, _ROWS, columns))
            run.disable_compile()  # So no frame can ever wait for the compiler.
    return reference

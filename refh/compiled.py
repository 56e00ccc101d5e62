"""The backend that runs the kernels of `refh.kernels`, and the choice of a model's CPU backend."""

from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from refh.arrays import Floats, as_bytes, as_rows
from refh.backends import ArrayBackend, CpuBackend, Result
from refh.core import Core, Reading
from refh.families import Bernoulli, Gaussian, Poisson
from refh.fields import DEFAULT_FIELDS, FIELDS, TABLE, FieldValues, Transition, compute_fields
from refh.models import Dynamics
from refh.models.averages import Averages
from refh.models.blend import Blend
from refh.models.harmonium import REFH, Harmonium
from refh.models.kalman import Kalman
from refh.models.recurrent import GRU, LSTM, RNN
from refh.models.wiener import Wiener
from refh.shapes import has_usual_shapes

_KINDS_WITH_KERNELS = (REFH, Harmonium, Blend, RNN, GRU, LSTM, Kalman, Wiener, Averages)
_FAMILIES_WITH_KERNELS = (Poisson, Bernoulli, Gaussian)

_PIECE_WEIGHTS = 2**23
_MOST_PIECE_FRAMES = 32
"""A scan pauses when it has used about that many weights, which takes under a millisecond."""

OUTPUTS = (
    "frames",
    "targets",
    "filtered",
    "prediction",
    "hidden",
    "surprise",
    "decoded_sd",
    "alerts",
)
"""What the kernel can write. Any other field is computed from those, as `refh.fields` says."""

_UNWANTED = -1


def _has_kernel(dynamics: Dynamics) -> bool:
    """Say whether a kind's state update is compiled. That of a new kind need not be."""
    return type(dynamics) in _KINDS_WITH_KERNELS


def cpu_backend(core: Core) -> CpuBackend:
    """Return the fastest backend that can run a model on the CPU."""
    families = [type(family) for family, _ in core.family.blocks()]
    has_kernels = _has_kernel(core.dynamics) and set(families) <= set(_FAMILIES_WITH_KERNELS)
    if has_kernels and has_usual_shapes(core):
        return CompiledBackend(core)
    return ArrayBackend(core)


def dynamics_filter(dynamics: Dynamics) -> Callable[[Floats, Floats], Floats]:
    """Return a function that runs the dynamics alone, as the fit of a read-out needs.

    It advances a (1, size) float32 state in place by (T, N) frames that have no NaN, and returns
    their (T, F) features.
    """
    if not _has_kernel(dynamics):
        return partial(_filter_with_arrays, dynamics)
    from refh.kernels import entry_points  # Importing numba takes a while.

    return entry_points.dynamics_filter(dynamics)


def _filter_with_arrays(dynamics: Dynamics, state: Floats, frames: Floats) -> Floats:
    """Do what `dynamics_filter` describes, for a kind that has no kernel."""
    features = []
    for frame in frames:
        state[...] = dynamics.step(state, frame[None])
        features.append(dynamics.features(state).copy())
    return np.concatenate(features)


class _Layout(NamedTuple):
    """Where the kernel is to write the outputs for one choice of fields, in one array.

    Attributes:
        width: The number of the array's columns.
        starts: The first column of each of `OUTPUTS`.
        columns: By field, its column or columns in the array, or None if that does not hold it.
        derived: The fields that are computed afterwards.
        targets: The columns of the targets, from which those are computed.
    """

    width: int
    starts: tuple[int, ...]
    columns: dict[str, int | slice | None]
    derived: list[str]
    targets: Any


class CompiledBackend(CpuBackend):
    """Steps a model in machine code, which `prepare` or the first step compiles or loads."""

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        weights = sum(a.size for group in core.groups().values() for a in group.arrays().values())
        self.piece_frames = int(np.clip(_PIECE_WEIGHTS // weights, 1, _MOST_PIECE_FRAMES))
        self._channels = len(core.mean_counts)
        self._shapes_of_one = ((1, core.size), (1, self._channels))
        self._layouts: dict[tuple[str, ...], _Layout] = {}

    def prepare(self) -> None:
        if not self._layouts:
            self.advance(self.core.initial_state(1), self._example.counts, DEFAULT_FIELDS)

    def advance(
        self, before: Floats, counts: Floats, fields: Collection[str], after: Floats | None = None
    ) -> tuple[Floats, FieldValues]:
        if after is None:
            after = np.empty((len(before), self.core.size), np.float32)
        return after, self._run(self._kernels.STEP, before, counts, after, fields)

    def read(
        self, state: Floats, expected: Floats, counts: Floats, fields: Collection[str]
    ) -> FieldValues:
        before = state.copy()  # The kernel takes only the prediction from this.
        before[:, self.core.places.prediction] = expected
        return self._run(self._kernels.READ, before, counts, state.copy(), fields)

    def scan_piece(self, state: bytes, frames: Floats, fields: Collection[str]) -> Result:
        states = np.empty((len(frames), self.core.size), np.float32)
        outputs = self._run(self._kernels.SCAN, as_rows(state), frames, states, fields)
        previous = as_bytes(states[-2]) if len(frames) > 1 else state
        return Result([as_bytes(states[-1])], [previous], [b""], outputs)

    def step_alone(self, state: bytes, counts: Floats) -> tuple[bytes, FieldValues]:
        layout = self._layouts.get(FIELDS)
        before = as_rows(state)
        if layout is None or layout.derived or (before.shape, counts.shape) != self._shapes_of_one:
            return super().step_alone(state, counts)
        after = np.empty(before.shape, np.float32)
        out = np.empty((1, layout.width), np.float32)
        kernels = self._kernels
        kernels.run(self._model, kernels.STEP, before, counts, after, out, layout.starts)
        row = out[0]
        outputs: FieldValues = {}
        for name, columns in layout.columns.items():
            outputs[name] = None if columns is None else row[columns]
        return after.tobytes(), outputs

    def _run(
        self, task: int, before: Floats, counts: Floats, states: Floats, fields: Collection[str]
    ) -> FieldValues:
        """Call the kernel `run`, and return the wanted fields."""
        # The kernel checks no index, so with a wrong shape it would go beyond an array.
        size = self.core.size
        streams = 1 if task == self._kernels.SCAN else len(counts)
        shapes = (before.shape, states.shape, counts.shape[1:])
        if shapes != ((streams, size), (len(counts), size), (self._channels,)):
            raise ValueError(
                f"the model cannot step {before.shape} states by {counts.shape} counts"
            )
        key = tuple(fields)
        layout = self._layouts.get(key) or self._layouts.setdefault(key, self._layout_for(key))
        out = np.empty((len(states), layout.width), np.float32)
        counts = np.ascontiguousarray(counts, np.float32)
        self._kernels.run(self._model, task, before, counts, states, out, layout.starts)

        outputs = {}
        for name, columns in layout.columns.items():
            outputs[name] = None if columns is None else out[:, columns]
        for name in layout.derived:
            expected = before[:, self.core.places.prediction]
            if task == self._kernels.SCAN:
                expected = np.concatenate([expected, states[:-1, self.core.places.prediction]])
            reading = Reading(states, out[:, layout.targets], outputs.get("filtered"))
            outputs[name] = TABLE[name].compute(self.core, Transition(expected, counts, reading))
        return outputs

    def _layout_for(self, fields: tuple[str, ...]) -> _Layout:
        """Lay out the wanted fields, in the shapes that the array code gives them."""
        wanted = compute_fields(self.core, self._example, set(fields) - {"surprise"})
        if "surprise" in fields:  # Computing it would make this frame wait for SciPy's import.
            wanted["surprise"] = np.zeros(1)
            wanted = {name: wanted[name] for name in TABLE if name in wanted}
        inner = {"frames": self._example.counts, "targets": self._example.reading.targets}
        wanted |= {name: values for name, values in inner.items() if name in fields}
        derived = [name for name in wanted if name not in OUTPUTS]
        written = wanted | {"targets": inner["targets"]} if derived else wanted

        columns: dict[str, int | slice] = {}
        starts = []
        width = 0
        for name in OUTPUTS:
            values = written.get(name)
            starts.append(_UNWANTED if values is None else width)
            if values is not None:
                stop = width + values.size
                columns[name] = width if values.ndim == 1 else slice(width, stop)
                width = stop
        if "decoded" in derived and set(self.core.outputs.types) <= {"value"}:
            derived.remove("decoded")
            columns["decoded"] = columns["targets"]
        in_order = {name: columns.get(name) for name in wanted}
        return _Layout(width, tuple(starts), in_order, derived, columns.get("targets"))

    @cached_property
    def _example(self) -> Transition:
        """A frame of a new stream, which shows what fields the model has."""
        frame = self.core.typical_frame()[None]
        return Transition(frame, frame, self.core.read(self.core.initial_state(1)))

    @cached_property
    def _kernels(self) -> Any:
        from refh.kernels import entry_points  # Importing numba takes a while.

        return entry_points

    @cached_property
    def _model(self) -> object:
        return self._kernels.prepared(self.core)

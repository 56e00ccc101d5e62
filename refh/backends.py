"""Backends, which compute a model's steps. Every frame goes through this one interface.

A backend has `step`, for one frame of each of many streams, and `scan`, for many frames of one.
A state crosses the interface as bytes: one row of float32, which is also how a store keeps it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from refh.arrays import Floats, as_bytes, as_rows, split_rows, stack_rows
from refh.core import Core
from refh.fields import (
    FIELDS,
    FieldValues,
    Transition,
    allocate_like,
    compute_fields,
    copy_into,
    select_rows,
)
from refh.pausing import Pausable

INNER = ("frames", "targets")
"""What a learner needs besides the fields: the frames as the filter took them, and the targets."""


@dataclass(slots=True)
class Result:
    """What a backend computed. Each sequence has one item for each stream.

    Attributes:
        states: The state after the stream's last frame.
        previous: The state before that frame.
        products: `Reading.products` of that frame, if its bits depend on the batch that it was
            in, so that they cannot be computed again from the state. Otherwise empty.
        outputs: The wanted fields, with a row for each frame.
    """

    states: Sequence[bytes]
    previous: Sequence[bytes]
    products: Sequence[bytes]
    outputs: FieldValues


class Backend(ABC):
    """One way to compute the steps of one model. Counts are checked, with NaN where missing."""

    piece_frames = 1
    """How many frames a scan filters between two pauses."""

    def __init__(self, core: Core) -> None:
        self.core = core

    @abstractmethod
    def step(self, states: Sequence[bytes], counts: Floats, fields: Collection[str]) -> Result:
        """Advance B streams by one frame each. `counts` is (B, N)."""

    def scan(
        self,
        state: bytes,
        frames: Floats,
        fields: Collection[str],
        after_each: Callable[[int, Result], None] | None = None,
    ) -> Pausable[Result]:
        """Advance one stream by (T, N) frames, a piece at a time, and pause between the pieces.

        The numbers are a live stream's to the last bit. If there is an `after_each`, each piece is
        one frame, and it is given that frame's index and result.
        """
        if len(frames) == 0:
            nothing = Transition(frames, frames, self.core.read(as_rows(state)[:0]))
            return Result([state], [state], [b""], compute_fields(self.core, nothing, fields))
        piece_frames = 1 if after_each else self.piece_frames
        if len(frames) <= piece_frames and not after_each:
            return self.scan_piece(state, frames, fields)
        outputs: FieldValues = {}
        for start in range(0, len(frames), piece_frames):
            if start:
                yield
            piece = slice(start, start + piece_frames)
            result = self.scan_piece(state, frames[piece], fields)
            state = result.states[0]
            if after_each:
                after_each(start, result)
            outputs = outputs or allocate_like(result.outputs, len(frames))
            copy_into(outputs, piece, result.outputs)
        result.outputs = outputs
        return result

    def scan_piece(self, state: bytes, frames: Floats, fields: Collection[str]) -> Result:
        """Advance one stream by at least one frame and at most `piece_frames`."""
        return self.step([state], frames, fields)


class CpuBackend(Backend):
    """A backend on which a stream gets the bits that it would get alone. Threads can share it."""

    @abstractmethod
    def advance(
        self, before: Floats, counts: Floats, fields: Collection[str], after: Floats | None = None
    ) -> tuple[Floats, FieldValues]:
        """Step (B, S) states by (B, N) counts, and return the next states and the wanted fields.

        `fields` may also name `INNER` values, which are then returned with the fields. The next
        states are written into `after`, if that is given.
        """

    @abstractmethod
    def read(
        self, state: Floats, expected: Floats, counts: Floats, fields: Collection[str]
    ) -> FieldValues:
        """Compute a (1, S) state's fields again, given its frame and that frame's prediction."""

    def prepare(self) -> None:
        """Do now whatever the first frame would otherwise wait for."""

    def step(self, states: Sequence[bytes], counts: Floats, fields: Collection[str]) -> Result:
        after, outputs = self.advance(stack_rows(states), counts, fields)
        return Result(split_rows(after), states, [b""] * len(states), outputs)

    def step_alone(self, state: bytes, counts: Floats) -> tuple[bytes, FieldValues]:
        """Advance one stream by (1, N) float32 counts. Return its state, and that row's fields."""
        after, outputs = self.advance(as_rows(state), counts, FIELDS)
        return as_bytes(after), select_rows(outputs, 0)


class ArrayBackend(CpuBackend):
    """The array code of `Core` on NumPy, for one stream after another.

    It is the oracle for the other backends, and it runs any model that the kernels cannot.
    """

    def advance(
        self, before: Floats, counts: Floats, fields: Collection[str], after: Floats | None = None
    ) -> tuple[Floats, FieldValues]:
        core = self.core
        after = np.empty_like(before) if after is None else after
        outputs: FieldValues = {}
        for index in range(len(before)):
            row = slice(index, index + 1)
            frame, state = core.split_screened(core.screen(before[row], counts[row]))
            if np.isnan(frame).any():
                frame = core.fill(state, frame)
            after[row] = core.step_filled(state, frame)
            own = self.read(after[row], before[row, core.places.prediction], counts[row], fields)
            inner = {"frames": frame, "targets": core.targets(after[row])}
            own |= {name: inner[name] for name in INNER if name in fields}
            outputs = outputs or allocate_like(own, len(before))
            copy_into(outputs, row, own)
        return after, outputs

    def read(
        self, state: Floats, expected: Floats, counts: Floats, fields: Collection[str]
    ) -> FieldValues:
        return compute_fields(
            self.core, Transition(expected, counts, self.core.read(state)), fields
        )


def initial_state(core: Core) -> bytes:
    """Return the state of a new stream, as a backend takes it."""
    return as_bytes(core.initial_state(1))


def restarted(core: Core, state: bytes) -> bytes:
    """Return a stream's state at the start of a new trial. See `Core.restart`."""
    return as_bytes(core.restart(as_rows(state)))

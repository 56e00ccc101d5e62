"""A model's step on the CPU, replayed from tapes at fixed batch sizes."""

import threading
from collections.abc import Collection
from functools import cached_property

import numpy as np

from refh.arrays import Floats
from refh.core import Core, Reading
from refh.tape import Tape

LARGEST_BLOCK = 64
"""More rows at a time would not fit the processor's cache."""


class Stepper(threading.local):
    """Each thread has its own buffers."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self._blocks: dict[int, _Block] = {}

    def step(
        self, states: Floats, counts: Floats, fields: Collection[str], exact: bool = True
    ) -> Reading:
        """`Core.step`, then `Core.read`.

        If `exact`, each row gets the bits that it would get alone. Otherwise a large batch is
        about twice as fast, and its states agree with those to float32 rounding.
        """
        if len(counts) == 1:
            return self._block(1).step(states, counts, fields, True).copy()
        result, first = None, 0
        while (left := len(counts) - first) > 0:
            rows = slice(first, first := first + min(1 << left.bit_length() - 1, LARGEST_BLOCK))
            block = self._block(rows.stop - rows.start)
            part = block.step(states[rows], counts[rows], fields, exact or left < 4)
            result = result or part.resized(len(counts))
            result.put(rows, part)
        assert result
        return result

    def read(self, state: Floats, fields: Collection[str]) -> Reading:
        """For a (1, S) state, to the last bit what came with the step that made it."""
        block = self._block(1)
        block.after[...] = state
        return block.read(fields).copy()

    def _block(self, rows: int) -> "_Block":
        if (block := self._blocks.get(rows)) is None:
            block = self._blocks[rows] = _Block(self.core, rows)
        return block


class _Block:
    """What it returns is overwritten by its next call."""

    def __init__(self, core: Core, rows: int) -> None:
        self._core = core
        self._state, self.after = core.initial_state(rows), core.initial_state(rows)
        self._counts = np.zeros((rows, len(core.mean_counts)), dtype=np.float32)
        self._flat = self._counts.reshape(-1)
        self._tapes: dict[tuple[bool, bool], Tape] = {}

    def step(self, states: Floats, counts: Floats, fields: Collection[str], exact: bool) -> Reading:
        self._state[...], self._counts[...] = states, counts
        whole = bool(self._flat.dot(self._flat) >= 0)  # The quickest test for a NaN.
        if (tape := self._tapes.get((whole, exact))) is None:
            function = self._core.step_whole if whole else self._core.step_partial
            tape = self._tapes[whole, exact] = Tape(function, (self._state, self._counts), exact)
        self.after[...] = tape.replay()
        return self.read(fields)

    def read(self, fields: Collection[str]) -> Reading:
        targets = self._targets.replay() if "decoded" in fields else None
        filtered = self._filtered if "filtered" in fields else None
        return Reading(self.after, targets, filtered and filtered.replay())

    @cached_property
    def _targets(self) -> Tape:
        return Tape(self._core.targets, [self.after], by_row=True)

    @cached_property
    def _filtered(self) -> Tape | None:
        if self._core.filtered(self.after) is None:
            return None
        return Tape(self._core.filtered, [self.after], by_row=True)

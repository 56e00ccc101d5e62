"""A model's step on the CPU, replayed from tapes at fixed batch sizes."""

import threading
from collections.abc import Callable, Collection, Iterator
from functools import cached_property

import numpy as np

from refh.arrays import Floats
from refh.core import Core, Reading
from refh.tape import Tape

_LARGEST_BLOCK = 32


class Stepper(threading.local):
    """Each thread has its own buffers."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self._blocks: dict[int, _Block] = {}

    def step(self, states: Floats, counts: Floats, fields: Collection[str]) -> Reading:
        """`Core.step`, then `Core.read`. Each row gets the bits that it would get alone."""
        if len(counts) == 1:
            block = self._block(1)
            return block.read(block.step(states, counts).copy(), fields)
        after = np.empty_like(states)
        for rows, block in self._in_blocks(len(counts)):
            after[rows] = block.step(states[rows], counts[rows])
        return self.read(after, fields)

    def read(self, states: Floats, fields: Collection[str]) -> Reading:
        parts = [
            block.read(states[rows], fields)[1:] for rows, block in self._in_blocks(len(states))
        ]
        columns = zip(*parts, strict=True)
        return Reading(states, *(None if c[0] is None else np.concatenate(c) for c in columns))

    def _in_blocks(self, rows: int) -> Iterator[tuple[slice, "_Block"]]:
        first = 0
        while first < rows:
            size = min(1 << (rows - first).bit_length() - 1, _LARGEST_BLOCK)
            yield slice(first, first := first + size), self._block(size)

    def _block(self, rows: int) -> "_Block":
        if (block := self._blocks.get(rows)) is None:
            block = self._blocks[rows] = _Block(self.core, rows)
        return block


class _Block:
    def __init__(self, core: Core, rows: int) -> None:
        self._core, self._states = core, core.initial_state(rows)
        self._counts = np.zeros((rows, len(core.mean_counts)), dtype=np.float32)
        self._flat = self._counts.reshape(-1)

    def step(self, states: Floats, counts: Floats) -> Floats:
        """The next call overwrites the result."""
        self._states[...], self._counts[...] = states, counts
        whole = self._flat.dot(self._flat) >= 0  # The quickest test for a NaN.
        return self._whole() if whole else self._partial()

    def read(self, states: Floats, fields: Collection[str]) -> Reading:
        self._states[...] = states
        targets = self._targets().copy() if "decoded" in fields else None
        filtered = self._filtered if "filtered" in fields else None
        return Reading(states, targets, filtered().copy() if filtered else None)

    @cached_property
    def _whole(self) -> Callable[[], Floats]:
        return Tape(self._core.step_whole, [self._states, self._counts]).replay

    @cached_property
    def _partial(self) -> Callable[[], Floats]:
        return Tape(self._core.step_partial, [self._states, self._counts]).replay

    @cached_property
    def _targets(self) -> Callable[[], Floats]:
        return Tape(self._core.targets, [self._states]).replay

    @cached_property
    def _filtered(self) -> Callable[[], Floats] | None:
        if self._core.filtered(self._states) is None:
            return None
        return Tape(self._core.filtered, [self._states]).replay

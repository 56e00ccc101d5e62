"""Slabs: the states of many streams that step together, kept in one array between their frames."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from refh.arrays import Floats
from refh.backends import CpuBackend
from refh.fields import FieldValues, allocate_like, copy_into
from refh.pausing import Pausable

_ROWS_FOR_A_FRAME = 4
"""So many rows of a batch take about as long as one frame of a scan."""


class SlabRows(NamedTuple):
    """Some of a slab's streams, as its last kept step left them.

    Attributes:
        states: Their (B, S) states.
        expected: The (B, N) predictions of their last frames.
        products: As in `Result`, with no columns if the states give them again.
    """

    states: Floats
    expected: Floats
    products: Floats


class Slab(ABC):
    """The states of B streams. A step changes them only once it is kept."""

    @abstractmethod
    def step(self, counts: Floats, fields: Collection[str]) -> Pausable[FieldValues]:
        """Compute the states after (B, N) counts, and return the wanted fields."""

    @abstractmethod
    def keep(self) -> None:
        """Make the states of the last step the slab's own."""

    @abstractmethod
    def rows(self, rows: slice) -> Pausable[SlabRows]:
        """Return a copy of some of the streams. A step must have been kept."""


class CpuSlab(Slab):
    """A slab in which each stream gets the bits that it would get alone."""

    def __init__(self, backend: CpuBackend, states: Floats) -> None:
        self._backend = backend
        self._states = states.copy()
        self._next_states = np.empty_like(states)
        self._expected = states[:, backend.core.places.prediction].copy()

    def step(self, counts: Floats, fields: Collection[str]) -> Pausable[FieldValues]:
        piece_rows = _ROWS_FOR_A_FRAME * self._backend.piece_frames
        outputs: FieldValues = {}
        for start in range(0, len(counts), piece_rows):
            if start:
                yield
            rows = slice(start, start + piece_rows)
            after = self._next_states[rows]
            _, own = self._backend.advance(self._states[rows], counts[rows], fields, after)
            outputs = outputs or allocate_like(own, len(counts))
            copy_into(outputs, rows, own)
        return outputs

    def keep(self) -> None:
        before = self._states
        self._expected[...] = before[:, self._backend.core.places.prediction]
        self._states = self._next_states
        self._next_states = before

    def rows(self, rows: slice) -> Pausable[SlabRows]:
        yield from ()
        states = self._states[rows].copy()
        return SlabRows(states, self._expected[rows].copy(), products=states[:, :0])

"""One model's batched step on a torch device, where the streams' states stay between frames.

A batch uploads its counts, replays a CUDA graph, and downloads the new states with their outputs.
The states come back because the store is the authority, and the device only a cache.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from refh.arrays import Floats
from refh.core import Reading
from refh.model import Model
from service import limits
from service.record import as_rows, each_as_bytes

SLOTS = 2 * limits.ROWS
"""Streams that stay on the device. One more slot takes the padding of a batch."""


class DeviceStep:
    def __init__(self, model: Model, device: str) -> None:
        self._core = model.core.map(lambda array: torch.tensor(array, device=device))
        self._states = self._core.initial_state(SLOTS + 1)
        self._slots: dict[str, int] = {}
        self._held: list[bytes | None] = [None] * SLOTS

        like = model.core.read(model.core.initial_state(1))
        widths = [0 if array is None else array.shape[1] for array in like]
        self._edges, self._given = np.cumsum(widths)[:-1], [array is not None for array in like]
        shapes = (limits.ROWS, 1 + len(model.core.mean_counts)), (limits.ROWS, sum(widths))
        self._host_in, self._host_out = (
            torch.zeros(s, pin_memory=device == "cuda") for s in shapes
        )
        self._in, self._out = (torch.zeros(shape, device=device) for shape in shapes)
        self._in[:, 0] = SLOTS
        self._graphs = self._capture() if device == "cuda" else {}

    def step(
        self, streams: Sequence[str], states: Sequence[bytes], counts: Floats
    ) -> tuple[Reading, list[bytes]]:
        if len(streams) > limits.ROWS:
            parts = slice(limits.ROWS), slice(limits.ROWS, None)
            (a, first), (b, rest) = (self.step(streams[p], states[p], counts[p]) for p in parts)
            pairs: Any = zip(a, b, strict=True)
            return Reading(*(p[0] if p[0] is None else np.vstack(p) for p in pairs)), first + rest
        slots = self._place(streams, states)
        reading = Reading(*(x if x is None else x.copy() for x in self.run(slots, counts)))
        after = each_as_bytes(reading.state)
        for slot, state in zip(slots, after, strict=True):
            self._held[slot] = state
        return reading, after

    def run(self, slots: Any, counts: Floats) -> Reading:
        """Advance the states in these slots. The next call overwrites the result."""
        rows = len(counts)
        padded, staged = 1 << (rows - 1).bit_length(), self._host_in.numpy()
        staged[:rows, 0], staged[:rows, 1:] = slots, counts
        staged[rows:padded, 0], staged[rows:padded, 1:] = SLOTS, 0
        self._in[:padded].copy_(self._host_in[:padded], non_blocking=True)
        whole = bool(counts.min() >= 0)
        if whole and self._graphs:
            self._graphs[padded].replay()
        else:  # Inferring missing counts solves a system, which a graph cannot capture.
            self._compute(padded, whole)
        self._host_out[:rows].copy_(self._out[:rows])
        columns = np.hsplit(self._host_out.numpy()[:rows], self._edges)
        return Reading(
            *(c if given else None for c, given in zip(columns, self._given, strict=True))
        )

    def _place(self, streams: Sequence[str], states: Sequence[bytes]) -> list[int]:
        """Uploads a state only if it is not the one that the device last gave out."""
        if len(self._slots) + len(streams) > SLOTS and not self._slots.keys() >= set(streams):
            self._slots.clear()
        slots = [self._slots.setdefault(stream, len(self._slots)) for stream in streams]
        stale = [row for row, slot in enumerate(slots) if self._held[slot] is not states[row]]
        for slot in slots:  # Should the step fail, nothing is known about these.
            self._held[slot] = None
        if stale:
            values = as_rows(b"".join(states[row] for row in stale), len(stale))
            device = self._states.device
            places = torch.tensor([slots[row] for row in stale], device=device)
            self._states.index_copy_(0, places, torch.tensor(values, device=device))
        return slots

    def _compute(self, rows: int, whole: bool) -> None:
        slots, counts = self._in[:rows, 0].long(), self._in[:rows, 1:]
        step = self._core.step_whole if whole else self._core.step_partial
        after = step(self._states.index_select(0, slots), counts)
        self._states.index_copy_(0, slots, after)
        torch.cat([x for x in self._core.read(after) if x is not None], 1, out=self._out[:rows])

    def _capture(self) -> dict[int, torch.cuda.CUDAGraph]:
        """A graph for each power of two, the largest first so that they can share its memory."""
        graphs, stream, pool = {}, torch.cuda.Stream(), torch.cuda.graph_pool_handle()  # type: ignore[no-untyped-call]
        for rows in (2**power for power in reversed(range(limits.ROWS.bit_length()))):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):  # The first calls load kernels and make workspaces.
                self._compute(rows, whole=False)
                self._compute(rows, whole=True)
            graphs[rows] = torch.cuda.CUDAGraph()
            # Another thread may be serving another model meanwhile.
            with torch.cuda.graph(graphs[rows], pool, stream, capture_error_mode="thread_local"):
                self._compute(rows, whole=True)
        torch.cuda.synchronize()
        return graphs

"""A slab on a torch device. Only counts go up, and only what the wanted fields need comes down."""

from collections.abc import Callable, Collection
from functools import partial
from threading import RLock
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from refh.arrays import Floats, to_numpy
from refh.core import Core, Reading
from refh.fields import FieldValues, Transition, compute_fields
from refh.pausing import Pausable
from refh.slabs import Slab, SlabRows

T = TypeVar("T")

_READ_FROM_PRODUCTS = {"decoded", "filtered"}


class _Step(NamedTuple):
    """What one step left on the device."""

    before: torch.Tensor
    reading: Reading


class TorchSlab(Slab):
    """Keeps the states on a device.

    Args:
        core: The model in NumPy.
        device_core: The same on the device.
        lock: It is held while the device is used. A step waits for it, and lets others run.
        states: The (B, S) states to start from.
    """

    def __init__(self, core: Core, device_core: Core, lock: RLock, states: Floats) -> None:
        self._core = core
        self._device_core = device_core
        self._lock = lock
        # Fields are computed on the host, as a repeat's are, from the columns that they need.
        self._host_states = states.copy()
        self._kept: _Step | None = None
        self._last: _Step | None = None

    def step(self, counts: Floats, fields: Collection[str]) -> Pausable[FieldValues]:
        return (yield from self._on_device(partial(self._step, counts, fields)))

    def keep(self) -> None:
        self._kept = self._last

    def rows(self, rows: slice) -> Pausable[SlabRows]:
        return (yield from self._on_device(partial(self._rows, rows)))

    def _on_device(self, work: Callable[[], T]) -> Pausable[T]:
        """Do some work once no other thread has the device."""
        while not self._lock.acquire(blocking=False):
            yield
        try:
            return work()
        finally:
            self._lock.release()

    def _step(self, counts: Floats, fields: Collection[str]) -> FieldValues:
        core = self._device_core
        device = core.mean_counts.device
        if self._kept is None:
            before = torch.tensor(self._host_states, device=device)
        else:
            before = self._kept.reading.state
        reading = core.read(core.step(before, torch.tensor(counts, device=device)))
        self._last = _Step(before, reading)

        for columns in self._columns_for(fields):
            self._host_states[:, columns] = to_numpy(reading.state[:, columns])
        has_filtered = "filtered" in fields and reading.filtered is not None
        filtered = to_numpy(reading.filtered) if has_filtered else None
        on_host = Reading(self._host_states, to_numpy(reading.targets), filtered)
        expected = None
        if not self._is_short_list(fields):
            expected = to_numpy(before[:, core.places.prediction])
        outputs = compute_fields(self._core, Transition(expected, counts, on_host), fields)
        # Some fields are views of the host's states, which the next step overwrites.
        return {name: None if rows is None else np.array(rows) for name, rows in outputs.items()}

    def _is_short_list(self, fields: Collection[str]) -> bool:
        """Say whether the fields need no more of a state than its prediction and its alerts."""
        return set(fields) <= {*_READ_FROM_PRODUCTS, "prediction"}

    def _columns_for(self, fields: Collection[str]) -> list[slice]:
        """Return the columns of the states that must come down for these fields."""
        places = self._core.places
        if not self._is_short_list(fields):
            return [slice(None)]
        return [places.watchdog, places.prediction] if "prediction" in fields else [places.watchdog]

    def _rows(self, rows: slice) -> SlabRows:
        assert self._kept is not None
        before, reading = self._kept
        filtered = None if reading.filtered is None else reading.filtered[rows]
        own = Reading(reading.state[rows], reading.targets[rows], filtered)
        expected = before[rows, self._core.places.prediction]
        return SlabRows(
            *(to_numpy(values).copy() for values in (own.state, expected, own.products()))
        )

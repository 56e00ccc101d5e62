"""Where a batch is computed: in NumPy, or on a torch device once it is large enough to pay."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from refh.arrays import Floats
from refh.core import Reading
from refh.model import Model
from service import limits
from service.logs import log
from service.observation import DEFAULT_FIELDS
from service.record import as_rows, each_as_bytes

if TYPE_CHECKING:
    from service.device import DeviceStep

_LEAST_SHARED = 8
"""With fewer rows, one product for all of them is no faster than one for each."""


class Runner:
    """A step costs less than a hop to a thread, so it runs on the event loop.

    With `if_faster`, each model is timed on the device and in NumPy. Single frames then stay in
    NumPy, where no batch changes their bits, unless the device wins even for one.
    """

    def __init__(self, device: str | None = None, if_faster: bool = False) -> None:
        self._device, self._if_faster = device, if_faster
        self._prepared: dict[str, tuple[DeviceStep, int] | None] = {}
        self.most_at_once = limits.ROWS if device == "cuda" else 256
        """Rows of one request that are stepped before the others get a turn."""

    def prepare(self, models: Iterable[Model]) -> None:
        """This is slow, and belongs on a thread. A model runs in NumPy until it is done."""
        if self._device:
            known = self._prepared
            self._prepared = {
                m.hash: known[m.hash] if m.hash in known else self._on_device(m) for m in models
            }

    def step(
        self,
        model: Model,
        streams: Sequence[str],
        states: Sequence[bytes],
        counts: Floats,
        fields: Collection[str],
        exact: bool,
    ) -> tuple[Reading, list[bytes], list[bytes]]:
        """The reading, each new state, and what each `LastRequest` must keep of the reading.

        Unless `exact`, the rows share matrix products. That is about twice as fast, and agrees
        with single steps to float32 rounding.
        """
        rows, device = len(states), self._prepared.get(model.hash)
        if device and (1 if exact else rows) >= device[1]:
            reading, after = device[0].step(streams, states, counts)
        elif exact or rows < _LEAST_SHARED:
            reading = model.stepper.step(as_rows(b"".join(states), rows), counts, fields)
            return reading, each_as_bytes(reading.state), [b""] * rows
        else:
            reading = shared_step(model, as_rows(b"".join(states), rows), counts)
            after = each_as_bytes(reading.state)
        return reading, after, each_as_bytes(np.hstack([x for x in reading[1:] if x is not None]))

    def _on_device(self, model: Model) -> "tuple[DeviceStep, int] | None":
        from service.device import DeviceStep

        assert self._device
        try:
            step = DeviceStep(model, self._device)
            least = break_even(model, step) if self._if_faster else 1
        except RuntimeError:
            if not self._if_faster:
                raise
            log.exception("The GPU failed, so this model runs on the CPU")
            return None
        log.info("The device is ready", extra={"model_hash": model.hash, "from_batch": least})
        return (step, least) if least else None


def shared_step(model: Model, states: Floats, counts: Floats) -> Reading:
    return model.core.read(model.core.step(states, counts))


def break_even(model: Model, step: "DeviceStep") -> int | None:
    """The least batch, among powers of two, at which the device is faster than NumPy."""
    for rows in (1 << power for power in range(limits.ROWS.bit_length())):
        states, slots = model.core.initial_state(rows), np.arange(rows)
        counts = np.tile(model.core.mean_counts.round(), (rows, 1))
        cpu = partial(shared_step, model, states, counts)
        if rows < _LEAST_SHARED:
            cpu = partial(model.stepper.step, states, counts, DEFAULT_FIELDS)
        if _least_time(partial(step.run, slots, counts)) < _least_time(cpu):
            return rows
    return None


def _least_time(call: Callable[[], object]) -> float:
    stamps = [time.perf_counter()]
    for _ in range(5):
        call()
        stamps.append(time.perf_counter())
    return float(np.diff(stamps).min())

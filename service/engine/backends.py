"""Which backend steps a batch: the CPU's, or a torch device's if the batch is large enough.

A step costs less than a hop to a thread, so every backend runs on the event loop.
"""

import math
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from refh.arrays import Floats
from refh.backends import Backend, initial_state
from refh.fields import DEFAULT_FIELDS
from refh.live.options import Track
from refh.model import Model
from refh.slabs import CpuSlab, Slab
from service import limits
from service.logs import log

if TYPE_CHECKING:
    from service.engine.torch_backend import TorchBackend

_CPU_ROWS_AT_ONCE = 256

_TIMED_STEPS = 5


class _OnDevice(NamedTuple):
    """A model's torch backend, and the smallest batch that is sent to it."""

    backend: "TorchBackend"
    least_rows: int


class BackendChooser:
    """Holds each served model's torch backend, if there is one, and chooses for each batch.

    Args:
        device: The torch device, or None for the CPU alone.
        if_faster: Whether to time each model on the device and on the CPU, and use the device
            only for batches on which it wins. Single frames then stay on the CPU, where no batch
            changes their bits, unless the device wins even for one.

    Attributes:
        rows_at_once: The rows of a bulk request that are stepped before other requests may run.
    """

    def __init__(self, device: str | None = None, if_faster: bool = False) -> None:
        self.rows_at_once = limits.ROWS if device == "cuda" else _CPU_ROWS_AT_ONCE
        self._device = device
        self._if_faster = if_faster
        self._on_device: dict[str, _OnDevice | None] = {}  # By the model's hash.

    def prepare(self, models: Iterable[Model]) -> None:
        """Compile new models, and move them to the device. Another thread may serve meanwhile.

        Moving a model is slow and needs the device to itself, so every model runs on the CPU until
        it is done. A model that fails to move is not tried again, and stays on the CPU.
        """
        served = {model.hash: model for model in models}
        for model in served.values():
            model.backend.prepare()
        if self._device is None:
            return
        for model_hash, model in served.items():
            if model_hash not in self._on_device:
                self._on_device[model_hash] = None
                self._on_device[model_hash] = self._move_to_device(model, self._device)
        # This comes last, so that the serving thread cannot free a backend during a capture.
        for model_hash in self._on_device.keys() - served.keys():
            del self._on_device[model_hash]

    def choose(self, model: Model, rows: int, exact: bool) -> Backend:
        """Return the backend for a batch. If `exact`, it is the one that a lone frame would get."""
        if exact:
            rows = 1
        on_device = self._on_device.get(model.hash)
        if on_device is not None and rows >= on_device.least_rows:
            return on_device.backend
        return model.backend

    def slab(self, model: Model, track: Track | None, states: Floats) -> Slab:
        """Return a slab of these (B, S) states, on the device if a batch of them would go there."""
        own = model.backend_for(track)
        on_device = self._on_device.get(model.hash)
        if own is model.backend and on_device is not None and len(states) >= on_device.least_rows:
            return on_device.backend.slab(states)
        return CpuSlab(own, states)

    def _move_to_device(self, model: Model, device: str) -> _OnDevice | None:
        from service.engine import torch_backend  # Importing torch takes seconds.

        try:
            with torch_backend.DEVICE_LOCK:
                backend = torch_backend.TorchBackend(model.core, device)
                least_rows = break_even(model, backend) if self._if_faster else 1
        except RuntimeError:
            if not self._if_faster:
                raise
            log.exception("The GPU failed, so this model runs on the CPU")
            return None
        log.info("The device is ready", extra={"model_hash": model.hash, "from_batch": least_rows})
        if least_rows is None:
            return None
        return _OnDevice(backend, least_rows)


def break_even(model: Model, backend: Backend) -> int | None:
    """Return the smallest batch, among powers of two, at which a backend beats the CPU."""
    rows = 1
    while rows <= limits.ROWS:
        if step_seconds(backend, rows) < step_seconds(model.backend, rows):
            return rows
        rows *= 2
    return None


def step_seconds(backend: Backend, rows: int) -> float:
    """Return the least time of a few consecutive steps of this many streams."""
    core = backend.core
    counts = np.tile(core.typical_frame(), (rows, 1))
    result = backend.step([initial_state(core)] * rows, counts, DEFAULT_FIELDS)
    least = math.inf
    for _ in range(_TIMED_STEPS):
        began = time.perf_counter()
        result = backend.step(result.states, counts, DEFAULT_FIELDS)
        least = min(least, time.perf_counter() - began)
    return least

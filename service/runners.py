"""Where a step is computed: at once in NumPy, or in torch with whatever else is waiting."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from refh.arrays import Floats
from refh.model import Model

Outputs: TypeAlias = dict[str, Floats | None]

MAX_BATCH = 8192


class Runner(Protocol):
    async def step(
        self, model: Model, state: Floats, counts: Floats, fields: Collection[str]
    ) -> tuple[Floats, Outputs]:
        """One stream's (S,) state after a checked (N,) frame, and the outputs for that frame."""


class NumpyRunner:
    """A step costs less than a hop to a thread, so it runs on the event loop."""

    def __init__(self, on_batch: Callable[[float], None]) -> None:
        self._on_batch = on_batch

    async def step(
        self, model: Model, state: Floats, counts: Floats, fields: Collection[str]
    ) -> tuple[Floats, Outputs]:
        self._on_batch(1)
        after, outputs = model.core.advance(state[None], counts[None], fields)
        return after[0], _row(outputs, fields, 0)


class _Waiting(NamedTuple):
    state: Floats
    counts: Floats
    fields: Collection[str]
    future: "asyncio.Future[tuple[Floats, Outputs]]"


class BatchRunner:
    """Frames that arrive while one batch is computed make up the next. It never waits for more."""

    def __init__(
        self, models: Iterable[Model], device: str, on_batch: Callable[[float], None]
    ) -> None:
        self._device, self._on_batch = device, on_batch
        self._thread = ThreadPoolExecutor(1, "refh-step")
        self._steps: WeakKeyDictionary[Model, Any] = WeakKeyDictionary()
        for model in models:
            self._thread.submit(self._step_of, model).result()
        self._waiting: defaultdict[Model, list[_Waiting]] = defaultdict(list)
        self._draining: asyncio.Task[None] | None = None

    async def step(
        self, model: Model, state: Floats, counts: Floats, fields: Collection[str]
    ) -> tuple[Floats, Outputs]:
        frame = _Waiting(state, counts, fields, asyncio.get_running_loop().create_future())
        self._waiting[model].append(frame)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await frame.future

    def _step_of(self, model: Model) -> Any:
        """Called on the thread that steps, because CUDA warms up for each thread."""
        from service.torch_step import TorchStep

        if model not in self._steps:
            self._steps[model] = TorchStep(model, self._device)
        return self._steps[model]

    async def _drain(self) -> None:
        while self._waiting:
            model = next(iter(self._waiting))
            frames = self._waiting.pop(model)
            for first in range(0, len(frames), MAX_BATCH):
                await self._run(model, frames[first : first + MAX_BATCH])

    async def _run(self, model: Model, batch: list[_Waiting]) -> None:
        self._on_batch(len(batch))
        try:
            states, outputs = await asyncio.get_running_loop().run_in_executor(
                self._thread,
                lambda *arrays: self._step_of(model)(*arrays),
                np.stack([frame.state for frame in batch]),
                np.stack([frame.counts for frame in batch]),
                {field for frame in batch for field in frame.fields},
            )
        except Exception as error:  # Each request reports it, and no stream has advanced.
            for frame in batch:
                if not frame.future.done():
                    frame.future.set_exception(error)
            return
        for row, frame in enumerate(batch):
            if not frame.future.done():
                frame.future.set_result((states[row], _row(outputs, frame.fields, row)))


def _row(outputs: Outputs, fields: Collection[str], row: int) -> Outputs:
    """Copies, so that a long request does not keep every state or batch alive."""
    return {f: None if (batch := outputs[f]) is None else batch[row].copy() for f in fields}

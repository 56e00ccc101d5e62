"""Where a step is computed: at once in NumPy, or in torch with whatever else is waiting."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol, TypeAlias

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

    async def step(
        self, model: Model, state: Floats, counts: Floats, fields: Collection[str]
    ) -> tuple[Floats, Outputs]:
        after, outputs = model.core.advance(state[None], counts[None], fields)
        return after[0], _row(outputs, fields, 0)


class _Waiting(NamedTuple):
    state: Floats
    counts: Floats
    fields: Collection[str]
    future: "asyncio.Future[tuple[Floats, Outputs]]"


class BatchRunner:
    """Frames that arrive while one batch is computed make up the next. It never waits for more."""

    def __init__(self, models: Iterable[Model], device: str) -> None:
        from service.torch_step import TorchStep

        self._thread = ThreadPoolExecutor(1, "refh-step")
        # Made on the thread that will use them, because CUDA warms up for each thread.
        self._steps: dict[str, TorchStep] = {
            model.hash: self._thread.submit(TorchStep, model, device).result() for model in models
        }
        self._waiting: defaultdict[str, list[_Waiting]] = defaultdict(list)
        self._draining: asyncio.Task[None] | None = None

    async def step(
        self, model: Model, state: Floats, counts: Floats, fields: Collection[str]
    ) -> tuple[Floats, Outputs]:
        frame = _Waiting(state, counts, fields, asyncio.get_running_loop().create_future())
        self._waiting[model.hash].append(frame)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await frame.future

    async def _drain(self) -> None:
        while self._waiting:
            model_hash = next(iter(self._waiting))
            frames = self._waiting.pop(model_hash)
            for first in range(0, len(frames), MAX_BATCH):
                await self._run(model_hash, frames[first : first + MAX_BATCH])

    async def _run(self, model_hash: str, batch: list[_Waiting]) -> None:
        try:
            states, outputs = await asyncio.get_running_loop().run_in_executor(
                self._thread,
                self._steps[model_hash],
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

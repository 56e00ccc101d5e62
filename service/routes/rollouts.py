"""`/generate` and `/streams/{id}/predict`, which read a stream and never change it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query, Response

from refh import rollout
from refh.errors import OptionError
from refh.model import Model
from service import limits, wire
from service.engine import Engine
from service.problems import Problem
from service.routes.documentation import StreamId, check_id, model_examples
from service.schemas import GenerateReply, PredictReply

Steps = Annotated[int, Query(ge=1, description=f"At most {limits.STEPS}.")]


class _Aside:
    """A thread for work that is too long for the frame path, with a bounded queue."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "refh-rollout")
        self._waiting = 0

    async def run(self, work: Callable[[], Response]) -> Response:
        if self._waiting >= limits.WAITING_ROLLOUTS:
            raise Problem(429, "overloaded", "too many such requests are waiting; retry shortly")
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            self._waiting -= 1


def add_rollout_routes(router: APIRouter, engine: Engine) -> None:
    catalog, ledger = engine.catalog, engine.ledger
    # Two, so that a control loop's short forecast never queues behind a long sample.
    forecasts, generations = _Aside(), _Aside()

    @router.get("/streams/{id}/predict", response_model=PredictReply)
    async def predict(stream: StreamId, steps: Steps = 1) -> Response:
        """The expected counts and behaviour of each frame ahead."""
        record = await ledger.get(check_id(stream))
        model = await ledger.model(record.model_hash)
        _check_size(model, steps, 1)

        def work() -> Response:
            ahead = rollout.forecast(model.core, record.row(), steps)
            prediction = wire.in_sender_order(ahead.prediction, record, model)
            decoded = wire.by_name(ahead.decoded, model)
            return wire.reply({"prediction": prediction, "decoded": decoded})

        return await forecasts.run(work)

    @router.get("/generate", response_model=GenerateReply)
    async def generate(
        *,
        steps: Steps = 100,
        samples: Annotated[int, Query(ge=1, description=f"At most {limits.SAMPLES}.")] = 1,
        seed: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
        name: Annotated[
            str | None, Query(alias="model", openapi_examples=model_examples(catalog))
        ] = None,
        stream: Annotated[str | None, Query(description="Start from this stream's state.")] = None,
        direction: Literal["reverse", "forward"] | None = None,
    ) -> Response:
        """Sample trajectories. In reverse, which is the rEFH's default, step 0 is the latest."""
        record = None if stream is None else await ledger.get(check_id(stream))
        if record is None:
            name, model = catalog.choose(name)
        else:
            engine.check_model(record, name)
            name, model = record.model, await ledger.model(record.model_hash)
        try:
            chosen = rollout.choose_direction(model.core, model.info.kind, direction)
        except OptionError as error:
            raise Problem(422, "unsupported_direction", str(error)) from None
        _check_size(model, steps, samples)

        def work() -> Response:
            state = None if record is None else record.row()
            drawn = rollout.generate(model.core, state, chosen, steps, samples, seed)
            body = {
                "model": name,
                "direction": chosen,
                "seed": drawn.seed,
                "frames": wire.in_sender_order(drawn.frames, record, model).astype(np.int32),
                "decoded": [wire.by_name(sample, model) for sample in drawn.decoded],
            }
            return wire.reply(body)

        return await generations.run(work)


def _check_size(model: Model, steps: int, samples: int) -> None:
    frames = min(limits.ROLLOUT_FRAMES, limits.REPLY_VALUES // len(model.info.channel_ids))
    asked = {
        "steps": (steps, limits.STEPS),
        "samples": (samples, limits.SAMPLES),
        "steps times samples": (steps * samples, frames),
    }
    for name, (value, most) in asked.items():
        if value > most:
            raise Problem(413, "too_large", f"{name} is {value}; ask for at most {most}")

"""`/generate` and `/streams/{id}/predict`, which read a stream and never change it."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from refh import rollout
from refh.errors import OptionError
from refh.model import Model
from refh.slices import giving_way
from service import limits, rollouts
from service.bodies import Reply
from service.engine import Engine
from service.intake import check_id
from service.problems import Problem
from service.routes.documentation import StreamId, model_examples
from service.schemas import GenerateReply, PredictReply

Steps = Annotated[int, Query(ge=1, description=f"At most {limits.STEPS}.")]


def add_rollout_routes(router: APIRouter, engine: Engine) -> None:
    catalog, ledger = engine.catalog, engine.ledger

    @router.get("/streams/{id}/predict", response_model=PredictReply)
    async def predict(stream: StreamId, steps: Steps = 1) -> Response:
        """The expected counts and behaviour of each frame ahead."""
        record = await ledger.get(check_id(stream))
        model = await ledger.model(record.model_hash)
        _check_size(model, steps, 1)
        if steps <= limits.INLINE_FRAMES:  # A control loop's forecast never waits in a queue.
            return Reply([await giving_way(rollouts.forecast(model, record, steps))])
        return Reply(
            (await engine.rollout_workers.run(rollouts.predict, model, (), record, steps))[1]
        )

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
        asked = record, name, chosen, steps, samples, seed
        return Reply((await engine.rollout_workers.run(rollouts.generate, model, (), *asked))[1])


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

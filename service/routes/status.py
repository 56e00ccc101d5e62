"""`/models`, liveness, readiness and metrics."""

from typing import Annotated

from fastapi import APIRouter, Path, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from service.bodies import reply
from service.catalog import describe
from service.engine import Engine
from service.problems import Problem
from service.routes.documentation import model_examples
from service.upkeep import Upkeep


def add_status_routes(router: APIRouter, engine: Engine, upkeep: Upkeep) -> None:
    catalog = engine.catalog

    @router.get("/models")
    async def list_models() -> Response:
        """What is served, with each checkpoint's metadata."""
        return reply({"models": [describe(*entry) for entry in catalog.models.items()]})

    @router.get("/models/{name}")
    async def get_model(
        name: Annotated[str, Path(openapi_examples=model_examples(catalog))],
    ) -> Response:
        return reply(describe(*catalog.choose(name)))

    @router.get("/healthz")
    async def liveness() -> Response:
        return reply({"status": "ok"})

    @router.get("/readyz")
    async def readiness() -> Response:
        """The store takes writes, and the service is not stopping. It needs no key."""
        if upkeep.draining:
            raise Problem(503, "draining", "the service is stopping; use another replica")
        if await upkeep.store_fault():
            raise Problem(503, "store_unavailable", "the store is out of reach; the log says why")
        return reply({"status": "ready"})

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        await upkeep.store_fault()
        text = generate_latest(engine.metrics.registry)
        return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

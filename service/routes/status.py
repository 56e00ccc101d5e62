"""`/models`, liveness and readiness."""

from typing import Annotated

from fastapi import APIRouter, Path, Response
from fastapi.responses import RedirectResponse

from service import wire
from service.engine import Engine
from service.routes.documentation import model_examples


def add_status_routes(router: APIRouter, engine: Engine) -> None:
    catalog = engine.catalog

    @router.get("/models")
    async def list_models() -> Response:
        """What is served, with each checkpoint's metadata."""
        return wire.reply({"models": [catalog.describe(name) for name in catalog.models]})

    @router.get("/models/{name}")
    async def get_model(
        name: Annotated[str, Path(openapi_examples=model_examples(catalog))],
    ) -> Response:
        return wire.reply(catalog.describe(name))

    @router.get("/healthz")
    async def liveness() -> Response:
        return wire.reply({"status": "ok"})

    @router.get("/readyz")
    async def readiness() -> Response:
        """The models are loaded and the store answers."""
        streams = await engine.store.count()
        return wire.reply({"status": "ready", "models": len(catalog.models), "streams": streams})

    @router.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

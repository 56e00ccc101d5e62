"""The dashboard at `/`, its files, and what it polls. None of these is part of the API.

These routes only read the store, and the engine knows nothing of them. So any replica can show any
stream, and a tab that stalls only stops asking. The page's controls use the public routes.
"""

import mimetypes
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Response
from fastapi.staticfiles import StaticFiles

import service
from refh.live.changing import layout_of
from refh.live.stepping import scores_of
from refh.model import Model
from service import limits
from service.catalog import describe
from service.engine.engine import Engine
from service.engine.validation import check_id
from service.http.replies import Reply, json_reply
from service.http.routes.dashboard_frames import FrameReader, window_frames
from service.http.routes.dashboard_streams import list_streams, summarise

FILES = Path(service.__file__).parent / "dashboard"

_CONTENT_POLICY = b"default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"


def add_dashboard(app: FastAPI, engine: Engine, needs_key: bool) -> None:
    """Add the dashboard's routes."""
    repository = engine.repository
    page = (FILES / "index.html").read_bytes()
    reader = FrameReader(repository.store)
    mimetypes.add_type("text/javascript", ".js")  # Windows may say otherwise.
    app.mount("/dashboard/files", StaticFiles(directory=FILES))

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        """Return the page."""
        headers = [(b"content-security-policy", _CONTENT_POLICY)]
        return Reply([page], "text/html; charset=utf-8", headers=headers)

    @app.get("/dashboard/streams", include_in_schema=False)
    async def streams(prefix: Annotated[str, Query(max_length=limits.ID_LENGTH)] = "") -> Response:
        """Return the list of streams, and whether a command for this service needs a key."""
        async with engine.long_reads.place():
            listed = await list_streams(repository, prefix)
        return json_reply(listed | {"needs_key": needs_key})

    @app.get("/dashboard/frames", include_in_schema=False)
    async def frames(
        stream: str, incarnation: str = "", model_hash: str = "", seq: int = 0
    ) -> Response:
        """Return how a stream is, with the last frames that the page lacks.

        The page has those before `seq`, of that incarnation and that model. If the stream has
        another of either now, the page gets all of its last frames, and its model's description.
        """
        record = await repository.find(check_id(stream))
        if record is None:
            return json_reply({"absent": "There is no such stream now."})
        if not record.live:
            return json_reply({"absent": "It expired while idle."})

        model = await repository.models.get(record.model_hash)
        is_same_run = (incarnation, model_hash) == (record.incarnation, record.model_hash)
        follows = is_same_run and seq <= record.next_seq  # A store may go back to a backup.
        sender_ids = record.channel_ids or model.info.channel_ids
        is_recording = record.recording is not None
        body = summarise(stream, record, model, repository.clock()) | {
            "lost": record.lost,
            "options": record.settings.options.shown(model.core, is_recording, sender_ids),
            "scores": scores_of(model, record.stream_state),
            "description": None if follows else _describe_for_page(record.model, model),
        }
        async with engine.long_reads.place():
            body["frames"] = await reader.read(stream, record, model, seq if follows else 0)
        return json_reply(body)


def _describe_for_page(name: str, model: Model) -> dict[str, Any]:
    """Return what `GET /models` says about a model, and what else the page needs to draw it."""
    return describe(name, model) | {
        "hidden_in_unit_interval": model.core.dynamics.hidden_in_unit_interval,
        "classes": layout_of(model, model.info.channel_ids)["classes"],
        "window_frames": window_frames(model),
    }

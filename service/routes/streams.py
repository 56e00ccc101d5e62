"""`/streams`: opening, listing, saving and ending streams."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from refh.model import health_of
from service import limits, snapshots, wire
from service.bodies import Bodies, reply
from service.engine import Engine
from service.intake import check_id
from service.routes.documentation import StreamId, body_of
from service.schemas import HealthReply, OpenRequest, Snapshot, StreamReply, StreamsReply


def add_stream_routes(router: APIRouter, engine: Engine, bodies: Bodies) -> None:
    catalog, ledger = engine.catalog, engine.ledger
    options = {name: {"model": name, "bin_s": m.info.bin_s} for name, m in catalog.models.items()}

    async def read(request: Request, schema: type[wire.Body]) -> wire.Body:
        pieces = await bodies.read(request.headers.get("content-length"), request.receive)
        return wire.parse(b"".join(pieces), schema)

    @router.put(
        "/streams/{id}",
        response_model=StreamReply,
        responses={201: {"model": StreamReply}},
        openapi_extra=body_of(OpenRequest, options),
    )
    async def open_stream(stream: StreamId, request: Request) -> Response:
        """Create a stream with options. On a live one, equal options change nothing."""
        body = await read(request, OpenRequest)
        record, created = await engine.open(check_id(stream), body)
        return reply(wire.stream_body(stream, record), 201 if created else 200)

    @router.get("/streams/{id}", response_model=HealthReply)
    async def get_stream(stream: StreamId) -> Response:
        """Where a stream stands, and whether it still looks like the training data."""
        record = await ledger.get(check_id(stream))
        health = asdict(health_of(await ledger.model(record.model_hash), record.row()))
        return reply(wire.stream_body(stream, record) | {"health": health})

    @router.get("/streams", response_model=StreamsReply)
    async def list_streams(
        after: str = "", limit: Annotated[int, Query(ge=1, le=limits.PAGE)] = 100
    ) -> Response:
        """Streams in order of id, a page at a time."""
        page = await ledger.store.page(after, limit + 1)
        streams = [
            wire.stream_body(*entry) for entry in page[:limit] if not ledger.is_idle(entry[1])
        ]
        return reply({"streams": streams, "next": page[-2][0] if page[limit:] else None})

    @router.post("/streams/{id}/reset", response_model=StreamReply)
    async def reset_stream(stream: StreamId) -> Response:
        """Start again from seq 0, on the current checkpoint and with the same options."""
        return reply(wire.stream_body(stream, await engine.reset(check_id(stream))))

    @router.delete("/streams/{id}", status_code=204)
    async def delete_stream(stream: StreamId) -> Response:
        await engine.delete(check_id(stream))
        return Response(status_code=204)

    @router.get("/streams/{id}/snapshot", response_model=Snapshot)
    async def get_snapshot(stream: StreamId) -> Response:
        """A stream's whole state, to restore here or on another service that has its model."""
        return reply(snapshots.export(await ledger.get(check_id(stream))))

    examples = {name: snapshots.export(engine.fresh(name)[0]) for name in catalog.models}

    @router.put(
        "/streams/{id}/snapshot",
        response_model=StreamReply,
        responses={201: {"model": StreamReply}},
        openapi_extra=body_of(Snapshot, examples),
    )
    async def put_snapshot(stream: StreamId, request: Request) -> Response:
        """Create or replace a stream from a snapshot. It goes on from the snapshot's next_seq."""
        snapshot = await read(request, Snapshot)
        record, created = await engine.restore(check_id(stream), snapshot)
        return reply(wire.stream_body(stream, record), 201 if created else 200)

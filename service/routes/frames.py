"""The three routes that carry frames.

FastAPI's routing costs more than a step, so the gate calls these directly. They are ordinary routes
too, for the OpenAPI page and for browsers, whose requests need its CORS headers.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.types import Receive, Send

from refh.slices import giving_way
from service import binary, limits, messages, wire
from service.bodies import Bodies, Reply
from service.engine import Engine
from service.intake import check_id
from service.observation import Message, Observation
from service.problems import Problem, as_problem
from service.routes.documentation import StreamId, body_of, bulk_examples, observe_examples
from service.schemas import BulkReply, BulkRequest, FrameReply, FramesReply, ObserveRequest

OBSERVE, BULK, SOCKET = "/streams/{id}/observe", "/observe", "/streams/{id}/ws"

_BINARY = binary.MEDIA_TYPE.encode()


class FrameRoutes:
    def __init__(self, engine: Engine, bodies: Bodies) -> None:
        self._engine, self._bodies = engine, bodies

    async def observe(self, stream: str, headers: Mapping[bytes, bytes], receive: Receive) -> Reply:
        is_binary = headers.get(b"content-type", b"").startswith(_BINARY)
        body = await self._bodies.read(headers.get(b"content-length"), receive)
        pieces = await self._exchange(check_id(stream), body, is_binary)
        return Reply(pieces, binary.MEDIA_TYPE if is_binary else wire.MEDIA_TYPE)

    async def bulk(self, headers: Mapping[bytes, bytes], receive: Receive) -> Reply:
        raw = b"".join(await self._bodies.read(headers.get(b"content-length"), receive))
        if headers.get(b"content-type", b"").startswith(_BINARY):
            groups, refused = await self._engine.observe_each(binary.parse(raw, None))
            sections = [*map(binary.section, groups)]
            sections += [binary.refusal(problem, index) for index, problem in refused.items()]
            return Reply([b"".join(sections)], binary.MEDIA_TYPE)
        ids, rows = await giving_way(wire.parse_bulk(raw))
        groups, refused = await self._engine.observe_each(
            [row for row in rows if isinstance(row, Observation)]
        )
        refused |= {index: row for index, row in enumerate(rows) if isinstance(row, Problem)}
        return Reply(await giving_way(wire.encode_bulk(ids, groups, refused)))

    async def socket(self, stream: str, receive: Receive, send: Send) -> None:
        """Each message gets one reply, in order and in kind. A refusal leaves the socket open."""
        await receive()
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            began, status, text = time.perf_counter(), 200, message.get("text")
            try:
                raw = message["bytes"] if text is None else text.encode()
                answer = b"".join(await self._exchange(stream, [raw], text is None))
            except Exception as error:
                problem = as_problem(error)
                status = problem.status
                answer = binary.refusal(problem) if text is None else problem.body()
            content = {"bytes": answer} if text is None else {"text": answer.decode()}
            with suppress(OSError, RuntimeError):  # It has closed, and the next message says so.
                await send({"type": "websocket.send", **content})
            self._engine.metrics.replied(SOCKET, status, time.perf_counter() - began)
            await asyncio.sleep(0)  # Its next message may be here already, and so may others.

    async def _exchange(self, stream: str, body: list[bytes], is_binary: bool) -> list[bytes]:
        if sum(map(len, body)) <= limits.INLINE_BYTES:
            request = messages.parse(b"".join(body), stream, is_binary)
        else:
            job = messages.envelope
            request, _ = await self._engine.workers.run(job, None, body, stream, is_binary)
            request.message = Message(body, is_binary)
        observed = await self._engine.observe(request)
        return observed.encoded or [messages.encode(observed, is_binary)]


def add_frame_routes(router: APIRouter, engine: Engine, routes: FrameRoutes) -> None:
    @router.post(
        OBSERVE,
        response_model=FrameReply | FramesReply,
        openapi_extra=body_of(ObserveRequest, observe_examples(engine.catalog)),
    )
    async def observe(stream: StreamId, request: Request) -> Response:
        """Advance a stream by one frame or many. The first request to a new id creates it.

        `WS /streams/{id}/ws` is the same exchange on one socket.
        """
        return await routes.observe(stream, dict(request.headers.raw), request.receive)

    @router.post(
        BULK,
        response_model=BulkReply,
        openapi_extra=body_of(BulkRequest, bulk_examples(engine.catalog)),
    )
    async def observe_each(request: Request) -> Response:
        """One frame for each of many streams. A bad row fails alone."""
        return await routes.bulk(dict(request.headers.raw), request.receive)

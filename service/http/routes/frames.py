"""The three routes that carry frames: one stream by HTTP, one stream on a socket, and bulk.

They are plain Starlette routes in front of FastAPI, whose own layers would cost more than a step.
FastAPI lists the two HTTP routes as well, which puts them on the OpenAPI page.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from service import limits
from service.engine.engine import Engine
from service.engine.validation import check_id
from service.http import exchanges, websocket
from service.http.access import Headers
from service.http.bodies import BodyReader
from service.http.replies import Reply, problem_reply
from service.http.routes.documentation import StreamId, body_of
from service.problems import Problem, as_problem
from service.protocol import (
    binary_form,
    binary_replies,
    binary_versions,
    json_form,
)
from service.protocol.observation import Encoding
from service.protocol.schemas import BulkReply, BulkRequest, FrameReply, FramesReply, ObserveRequest

OBSERVE = "/streams/{id}/observe"
BULK = "/observe"
SOCKET = "/streams/{id}/ws"

_BINARY_TYPE = binary_form.MEDIA_TYPE.encode()


class _Endpoint:
    """An ASGI application that sends a handler's reply, or else its error as a refusal."""

    def __init__(self, handler: Callable[[Scope, Receive], Awaitable[Reply]]) -> None:
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._handler(scope, receive)
        except Exception as error:
            reply = problem_reply(as_problem(error))
        await reply(scope, receive, send)


class FrameRoutes:
    """Turns messages into the engine's requests, and its results or refusals into replies."""

    def __init__(self, engine: Engine, bodies: BodyReader) -> None:
        self._engine = engine
        self._bodies = bodies

    def routes(self, api: ASGIApp) -> list[BaseRoute]:
        """Return the routes. Another method on their paths goes to `api`, which refuses it."""
        return [
            Route(OBSERVE, _Endpoint(self.observe), methods=["POST"]),
            Route(BULK, _Endpoint(self.observe_bulk), methods=["POST"]),
            WebSocketRoute(SOCKET, self.observe_on_socket),
            WebSocketRoute("/{path:path}", _refuse_socket),
            Route(OBSERVE, api),
            Route(BULK, api),
        ]

    async def observe(self, scope: Scope, receive: Receive) -> Reply:
        """Answer `POST /streams/{id}/observe`."""
        headers = dict(scope["headers"])
        encoding = _encoding_of(headers)
        body = await self._bodies.read(headers, receive)
        stream = check_id(scope["path_params"]["id"])
        reply = await exchanges.of_one_stream(self._engine, stream, body, encoding)
        return Reply(reply, encoding.media_type)

    async def observe_bulk(self, scope: Scope, receive: Receive) -> Reply:
        """Answer `POST /observe`."""
        headers = dict(scope["headers"])
        encoding = _encoding_of(headers)
        body = await self._bodies.read(headers, receive)
        if encoding is binary_form.ENCODING:
            reply = await exchanges.of_binary_bulk(self._engine, body)
        else:
            reply = await exchanges.of_json_bulk(self._engine, body)
        return Reply(reply, encoding.media_type)

    async def observe_on_socket(self, socket: WebSocket) -> None:
        """Give each message one reply, in order. A refusal leaves the socket open."""
        try:
            stream = check_id(socket.path_params["id"])
        except Problem as problem:
            await socket.send_denial_response(problem_reply(problem))
            return
        await socket.accept()
        message = await socket.receive()
        while message["type"] == "websocket.receive":
            began = time.perf_counter()
            status, answer = await self._answer(stream, message)
            with suppress(WebSocketDisconnect, RuntimeError):  # The next message says so too.
                await socket.send(answer)
            self._engine.metrics.count_reply(SOCKET, status, time.perf_counter() - began)
            del message, answer  # An open socket must not keep a long message.
            self._engine.budget.release(asyncio.current_task())
            await asyncio.sleep(0)  # Its next message may be here already, and so may others.
            message = await socket.receive()

    async def _answer(self, stream: str, message: Message) -> tuple[int, Message]:
        """Return the status and the answer to a socket's message: text for text, or binary."""
        body, is_text = websocket.contents_of(message)
        encoding = json_form.ENCODING if is_text else binary_form.ENCODING
        try:
            if "refusal" in message:
                raise message["refusal"]
            size = sum(map(len, body))
            if size > limits.SHORT_BYTES:
                self._engine.budget.hold_for_task(size)
            reply = await exchanges.of_one_stream(self._engine, stream, body, encoding)
            status = 200
        except Exception as error:
            problem = as_problem(error)
            if is_text:
                reply = [problem.body()]
            else:
                reply = [
                    binary_replies.encode_refusal(problem, binary_versions.reply_version(body[0]))
                ]
            status = problem.status
        return status, websocket.message_of(reply, is_text)


def document_frame_routes(router: APIRouter, frames: FrameRoutes) -> None:
    """List the HTTP routes with FastAPI, for the OpenAPI page."""

    @router.post(
        OBSERVE,
        response_model=FrameReply | FramesReply,
        openapi_extra=body_of(ObserveRequest),
    )
    async def observe(stream: StreamId, request: Request) -> Response:
        """Advance a stream by one frame or many. The first request to a new id creates it.

        `WS /streams/{id}/ws` is the same exchange on one socket.
        """
        return await frames.observe(request.scope, request.receive)

    @router.post(
        BULK,
        response_model=BulkReply,
        openapi_extra=body_of(BulkRequest),
    )
    async def observe_each(request: Request) -> Response:
        """One frame for each of many streams. A bad row fails alone."""
        return await frames.observe_bulk(request.scope, request.receive)


async def _refuse_socket(socket: WebSocket) -> None:
    problem = Problem(404, "not_found", f"the only socket is at {SOCKET}")
    await socket.send_denial_response(problem_reply(problem))


def _encoding_of(headers: Headers) -> Encoding:
    if headers.get(b"content-type", b"").startswith(_BINARY_TYPE):
        return binary_form.ENCODING
    agent = headers.get(b"user-agent", b"")
    if b"MATLAB" in agent or b"Java/" in agent:  # `RefhClient.m` sends through Java.
        return json_form.MATLAB_ENCODING
    return json_form.ENCODING

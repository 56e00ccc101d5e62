"""What every request passes first: the access checks, the bound on the queue, and the stopwatch."""

import logging
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import limits
from service.access import OPEN_PATHS, Access
from service.bodies import refuse
from service.intake import check_id
from service.logs import log
from service.metrics import Metrics
from service.problems import Problem, as_problem
from service.routes.frames import BULK, OBSERVE, SOCKET, FrameRoutes


class Gate:
    def __init__(self, app: ASGIApp, frames: FrameRoutes, access: Access, metrics: Metrics) -> None:
        self._app, self._frames, self._access, self._metrics = app, frames, access, metrics
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        began, headers = time.perf_counter(), dict(scope["headers"])
        method, path = scope.get("method"), scope["path"]
        route, stream = _frame_route(method, path)
        self._in_flight += 1
        try:
            try:
                self._access.check(method or "GET", path, headers)
                if self._in_flight > limits.IN_FLIGHT and path not in OPEN_PATHS:
                    raise Problem(503, "overloaded", "too many requests are waiting; retry shortly")
                if route is SOCKET:
                    await self._frames.socket(check_id(stream), receive, send)
                    return
                if method is None:
                    raise Problem(404, "not_found", f"the only socket is at {SOCKET}")
                if route is None or b"origin" in headers:
                    reply = None
                elif route is OBSERVE:
                    reply = await self._frames.observe(stream, headers, receive)
                else:
                    reply = await self._frames.bulk(headers, receive)
            except Exception as error:
                reply = refuse(as_problem(error))
            if reply is None:
                await self._through_app(scope, receive, send, began)
            else:
                await reply(scope, receive, send)
                self._replied(route or "(other)", reply.status_code, began)
        finally:
            self._in_flight -= 1

    async def _through_app(self, scope: Scope, receive: Receive, send: Send, began: float) -> None:
        status = 500

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watched)
        finally:
            self._replied(getattr(scope.get("route"), "path", "(other)"), status, began)

    def _replied(self, route: str, status: int, began: float) -> None:
        self._metrics.replied(route, status, seconds := time.perf_counter() - began)
        if log.isEnabledFor(logging.DEBUG):
            log.debug("Replied", extra={"route": route, "status": status, "seconds": seconds})


def _frame_route(method: str | None, path: str) -> tuple[str | None, str]:
    """A socket has no method."""
    match method, path.split("/"):
        case "POST", ["", "streams", stream, "observe"] if stream:
            return OBSERVE, stream
        case "POST", ["", "observe"]:
            return BULK, ""
        case None, ["", "streams", stream, "ws"]:
            return SOCKET, stream
    return None, ""

"""What every request passes first: the access checks, the bound on the queue, and the stopwatch."""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import limits
from service.access import OPEN_PATHS, Access
from service.logs import log
from service.metrics import Metrics
from service.problems import Problem


class Gate:
    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app, self._access, self._metrics = app, access, metrics
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        began, status, app = time.perf_counter(), 500, self._app
        try:
            self._access.check(scope.get("method", "GET"), scope["path"], dict(scope["headers"]))
            if self._in_flight >= limits.IN_FLIGHT and scope["path"] not in OPEN_PATHS:
                raise Problem(503, "overloaded", "too many requests are waiting; retry shortly")
        except Problem as problem:
            app = problem.response()

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self._in_flight += 1
        try:
            await app(scope, receive, watched)
        finally:
            self._in_flight -= 1
            route, seconds = (
                getattr(scope.get("route"), "path", "(other)"),
                time.perf_counter() - began,
            )
            self._metrics.replied(route, status, seconds)
            log.debug("Replied", extra={"route": route, "status": status, "seconds": seconds})

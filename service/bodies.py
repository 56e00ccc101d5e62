"""Bodies as ASGI carries them. A large one stays in pieces, so that no copy holds up a frame."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from service import limits, wire
from service.problems import MEDIA_TYPE, Problem


class Bodies:
    """Reads requests' bodies, and bounds the memory that those still arriving take together."""

    def __init__(self) -> None:
        self._held = 0
        # A timer for each body would cost as much as parsing it, so one timer watches them all.
        self._deadlines: dict[asyncio.Task[Any], float] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def read(self, length: bytes | str | None, receive: Receive) -> list[bytes]:
        """`length` is the Content-Length header."""
        self._check(int(length or 0), 0)
        task, pieces, size, more = asyncio.current_task(), [], 0, True
        assert task
        self._deadlines[task] = time.monotonic() + limits.BODY_S
        if self._timer is None:
            self._cancel_late()
        try:
            while more:
                message = await receive()
                if (piece := message.get("body")) is None:
                    detail = "the connection closed before the body ended"
                    raise Problem(400, "invalid_request", detail)
                self._check(size, len(piece))
                pieces.append(piece)
                size, self._held = size + len(piece), self._held + len(piece)
                more = message.get("more_body", False)
        except asyncio.CancelledError:
            if task in self._deadlines or task.uncancel():
                raise
            detail = f"the body took over {limits.BODY_S:g} s to arrive; send it again"
            raise Problem(408, "timeout", detail) from None
        finally:
            self._deadlines.pop(task, None)
            self._held -= size
        return pieces

    def _cancel_late(self) -> None:
        now, self._timer = time.monotonic(), None
        for task in [task for task, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[task]
            task.cancel()
        if self._deadlines:
            pause = min(self._deadlines.values()) - now
            self._timer = asyncio.get_running_loop().call_later(pause + 0.01, self._cancel_late)

    def _check(self, size: int, more: int) -> None:
        if size + more > limits.BODY_BYTES:
            detail = f"the body is over {limits.BODY_BYTES >> 20} MiB; send fewer frames at a time"
            raise Problem(413, "too_large", detail)
        if size and self._held + more > limits.IN_FLIGHT_BYTES:
            raise Problem(429, "overloaded", "too many large bodies are arriving; retry shortly")


class Reply(Response):
    """It gives way between its pieces, and lets go of each as it is sent."""

    def __init__(
        self,
        pieces: list[bytes],
        media_type: str = wire.MEDIA_TYPE,
        status: int = 200,
        headers: Iterable[tuple[bytes, bytes]] = (),
    ) -> None:
        self._pieces, self.status_code, self.background = pieces, status, None
        self.raw_headers = [
            (b"content-type", media_type.encode()),
            (b"content-length", b"%d" % sum(map(len, pieces))),
            *headers,
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        kind = "http.response." if scope["type"] == "http" else "websocket.http.response."
        await send(
            {"type": kind + "start", "status": self.status_code, "headers": self.raw_headers}
        )
        pieces = self._pieces
        pieces.reverse()
        while pieces:
            await send({"type": kind + "body", "body": pieces.pop(), "more_body": bool(pieces)})
            if pieces:
                await asyncio.sleep(0)


def reply(body: object, status: int = 200) -> Reply:
    return Reply([wire.encode(body)], status=status)


def refuse(problem: Problem) -> Reply:
    return Reply([problem.body()], MEDIA_TYPE, problem.status, problem.headers())

"""One request at a time for each stream, in order of arrival."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from service import limits
from service.problems import Problem


class Turns:
    """Holds nothing for a stream with no request in flight."""

    def __init__(self) -> None:
        self._waiting: dict[str, deque[asyncio.Future[None]] | None] = {}

    def take_if_free(self, stream: str) -> bool:
        if stream in self._waiting:
            return False
        self._waiting[stream] = None
        return True

    async def take(self, stream: str) -> None:
        if self.take_if_free(stream):
            return
        queue = self._waiting[stream] = self._waiting[stream] or deque()
        if len(queue) + 1 >= limits.WAITING_PER_STREAM:
            detail = f"{len(queue) + 1} requests are waiting on this stream; send one at a time"
            raise Problem(429, "overloaded", detail)
        queue.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # The turn came just before.
                self.release(stream)
            raise

    def release(self, stream: str) -> None:
        queue = self._waiting[stream]
        while queue:
            if not (turn := queue.popleft()).done():
                turn.set_result(None)
                return
        del self._waiting[stream]

    @asynccontextmanager
    async def holding(self, stream: str) -> AsyncIterator[None]:
        await self.take(stream)
        try:
            yield
        finally:
            self.release(stream)

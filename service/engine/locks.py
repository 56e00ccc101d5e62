"""A lock for each stream, so that its requests are applied one at a time, in order of arrival."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager

from service import limits
from service.problems import Problem


class StreamLocks:
    """Unlike `asyncio.Lock`, it can be tried without waiting, and an idle stream costs nothing."""

    def __init__(self) -> None:
        self._locked: set[str] = set()
        self._waiters: dict[str, deque[asyncio.Future[None]]] = {}

    def try_acquire(self, stream: str) -> bool:
        """Take a stream's lock if it is free, and say whether it was."""
        if stream in self._locked:
            return False
        self._locked.add(stream)
        return True

    def are_free(self, streams: Container[str]) -> bool:
        """Say whether no request holds the lock of any of these streams."""
        return not any(stream in streams for stream in self._locked)

    async def acquire(self, stream: str) -> None:
        """Wait for a stream's lock, or refuse the request if too many wait for it already."""
        if self.try_acquire(stream):
            return
        waiters = self._waiters.setdefault(stream, deque())
        in_line = len(waiters) + 1  # One more request holds the lock.
        if in_line >= limits.WAITING_PER_STREAM:
            detail = f"{in_line} requests are waiting on this stream; send one at a time"
            raise Problem(429, "overloaded", detail)
        handed_over = asyncio.get_running_loop().create_future()
        waiters.append(handed_over)
        try:
            await handed_over
        except asyncio.CancelledError:
            if not handed_over.cancelled():  # The lock came just before the cancellation.
                self.release(stream)
            raise

    def release(self, stream: str) -> None:
        """Hand a stream's lock to the first request that still waits for it, or free it."""
        if stream in self._waiters:
            waiters = self._waiters[stream]
            while waiters:
                handed_over = waiters.popleft()
                if not handed_over.cancelled():
                    handed_over.set_result(None)
                    return
            del self._waiters[stream]
        self._locked.remove(stream)

    @asynccontextmanager
    async def holding(self, stream: str) -> AsyncIterator[None]:
        """Hold a stream's lock for the length of an `async with` block."""
        await self.acquire(stream)
        try:
            yield
        finally:
            self.release(stream)

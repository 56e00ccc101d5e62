"""One request at a time for each stream, in order of arrival."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from service import limits
from service.problems import Problem


@dataclass(slots=True)
class _Queue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0


class Turns:
    """Holds nothing for a stream with no request in flight."""

    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = {}

    @asynccontextmanager
    async def take(self, stream: str) -> AsyncIterator[None]:
        queue = self._queues.setdefault(stream, _Queue())
        if queue.length >= limits.WAITING_PER_STREAM:
            detail = f"{queue.length} requests are waiting on this stream; send one at a time"
            raise Problem(429, "overloaded", detail)
        queue.length += 1
        try:
            async with queue.lock:
                yield
        finally:
            queue.length -= 1
            if not queue.length:
                del self._queues[stream]

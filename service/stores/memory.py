"""Streams that last as long as the process."""

import bisect
from collections.abc import Sequence

from service.record import Record
from service.stores.base import Change


class MemoryStore:
    name = "memory"

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._live: list[str] = []
        self._models: dict[str, bytes] = {}

    async def get(self, stream: str) -> Record | None:
        return self._records.get(stream)

    async def swap_all(self, changes: Sequence[Change]) -> list[bool]:
        records, written = self._records, []
        for stream, old, new in changes:
            stored = records.get(stream)
            written.append(stored is old or (stored and stored.version) == (old and old.version))
            if written[-1]:
                records[stream] = new
                if not (stored and stored.state and new.state):
                    self._index(stream, stored, new.live)
        return written

    async def delete(self, stream: str) -> bool:
        stored = self._records.pop(stream, None)
        self._index(stream, stored, False)
        return stored is not None

    async def page(self, after: str, limit: int) -> list[tuple[str, Record]]:
        first = bisect.bisect_right(self._live, after)
        return [(stream, self._records[stream]) for stream in self._live[first : first + limit]]

    async def count(self) -> int:
        return len(self._live)

    async def has_model(self, model_hash: str) -> bool:
        return model_hash in self._models

    async def get_model(self, model_hash: str) -> bytes | None:
        return self._models.get(model_hash)

    async def put_model(self, model_hash: str, checkpoint: bytes) -> None:
        self._models[model_hash] = checkpoint

    async def probe(self) -> None:
        """Memory is always within reach."""

    async def close(self) -> None:
        self._records.clear()

    def _index(self, stream: str, before: Record | None, live: bool) -> None:
        was_live = before is not None and before.live
        if live and not was_live:
            bisect.insort(self._live, stream)
        elif was_live and not live:
            del self._live[bisect.bisect_left(self._live, stream)]

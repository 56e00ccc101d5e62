"""The authority on each stream. A reply follows the write that it reports."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from service.record import Record

Change: TypeAlias = tuple[str, Record | None, Record]
"""A stream, the record whose version it must have (None: it must be absent), and the new one."""


class Store(Protocol):
    """Any method raises `StoreError` while the store is out of reach, and works again later."""

    name: str
    """For people, and without a password."""

    async def get(self, stream: str) -> Record | None: ...

    async def swap_all(self, changes: Sequence[Change]) -> list[bool]:
        """Compare and swap each, in one commit or round trip. Returns which were written."""

    async def delete(self, stream: str) -> bool:
        """Whether there was such a stream, live or expired."""

    async def page(self, after: str, limit: int) -> list[tuple[str, Record]]:
        """The first live streams whose ids sort after `after`, in order."""

    async def count(self) -> int:
        """Of the live streams, in constant time."""

    async def has_model(self, model_hash: str) -> bool: ...

    async def get_model(self, model_hash: str) -> bytes | None: ...

    async def put_model(self, model_hash: str, checkpoint: bytes) -> None: ...

    async def probe(self) -> None:
        """Raise unless a stream could be written now."""

    async def close(self) -> None: ...

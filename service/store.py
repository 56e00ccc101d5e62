"""The authority on each stream. A reply follows the write that it reports."""

import heapq
from dataclasses import dataclass
from typing import Protocol

from refh.errors import OptionError


@dataclass(frozen=True, slots=True)
class LastRequest:
    """Enough to recognise a repeat of the last request, and to answer it again."""

    seq: int
    digest: bytes
    missed: int
    state: bytes
    """The state just before its first frame."""


@dataclass(frozen=True, slots=True)
class Record:
    """One stream. A state is a row of float32, and means nothing under another `model_hash`."""

    incarnation: str
    next_seq: int
    model: str
    model_hash: str
    state: bytes
    channel_ids: tuple[str, ...] | None = None
    """The sender's order, if it is not the model's."""
    last: LastRequest | None = None


class Store(Protocol):
    async def get(self, stream: str) -> Record | None: ...

    async def swap(self, stream: str, old: Record | None, new: Record) -> bool:
        """Write `new` if the stream is still at `old`'s incarnation and seq, or absent for None."""

    async def delete(self, stream: str) -> bool:
        """Whether there was such a stream."""

    async def page(self, after: str, limit: int) -> list[tuple[str, Record]]:
        """The first streams whose ids sort after `after`, in order."""

    async def count(self) -> int: ...


class MemoryStore:
    """Streams last as long as the process."""

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}

    async def get(self, stream: str) -> Record | None:
        return self._records.get(stream)

    async def swap(self, stream: str, old: Record | None, new: Record) -> bool:
        if _version(self._records.get(stream)) != _version(old):
            return False
        self._records[stream] = new
        return True

    async def delete(self, stream: str) -> bool:
        return self._records.pop(stream, None) is not None

    async def page(self, after: str, limit: int) -> list[tuple[str, Record]]:
        ids = heapq.nsmallest(limit, (stream for stream in self._records if stream > after))
        return [(stream, self._records[stream]) for stream in ids]

    async def count(self) -> int:
        return len(self._records)


def open_store(address: str) -> Store:
    if address != "memory":
        raise OptionError("this version keeps streams in memory only; use --store memory")
    return MemoryStore()


def _version(record: Record | None) -> tuple[str, int] | None:
    return None if record is None else (record.incarnation, record.next_seq)

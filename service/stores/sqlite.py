"""Streams in one SQLite file. Frames that wait together are committed together.

A write takes less time than a hop to a thread would, so it runs on the event loop.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from refh.live.recordings import RecordingInfo
from service.stores import sqlite_changes, sqlite_shared
from service.stores.base import Change, SharedStep, Usage
from service.stores.record import Pending, Record
from service.stores.sqlite_database import Database

_PROBE_BYTES = 2**14
"""A probe writes as much as a large record, so that it notices a full disk."""

_DELETED_BYTES_AT_ONCE = 2**18
"""A recording is removed in pieces of about this size, so that frames do not wait for all of it."""

_DELETE_PAUSE_S = 0.001

_WITH_PENDING = """
LEFT JOIN members ON members.stream = streams.id LEFT JOIN shared ON shared.id = shared
"""
_GET = f"""
SELECT record, weights, shared, frames, written FROM streams
LEFT JOIN learned ON learned.stream = streams.id {_WITH_PENDING} WHERE streams.id = ?
"""
_PAGE = f"""
SELECT streams.id, record, NULL, shared, frames, written FROM streams INDEXED BY live_ids
{_WITH_PENDING} WHERE streams.id > ? AND live ORDER BY streams.id LIMIT ?
"""
_JOURNAL = """
SELECT entry, next_seq FROM journal WHERE stream = ?1 AND next_seq > ?2
UNION ALL
SELECT
    substr(entries, 1 + place * length(entries) / members, length(entries) / members),
    first_seq + position + 1
FROM members JOIN shared ON id = members.shared JOIN shared_entries USING (shared)
WHERE stream = ?1 AND position >= ?2 - first_seq
ORDER BY 2
"""
_RECORDINGS = "SELECT id, stream, started, frames, entries, bytes FROM recordings"

_FORGET_EXPIRED = """
DELETE FROM streams WHERE rowid IN (
    SELECT rowid FROM streams INDEXED BY expired WHERE live = 0 ORDER BY rowid DESC LIMIT ? OFFSET ?
)
"""
_USE_MODEL = """
UPDATE model_uses SET last_use = (SELECT max(last_use) + 1 FROM model_uses) WHERE hash = ?
"""
_DELETE_MODEL = """
DELETE FROM models WHERE hash = (SELECT hash FROM model_uses WHERE hash = ? AND last_use = ?)
"""


class SqliteStore:
    """A `SharingStore` in a SQLite file. With `fsync`, a write also survives a loss of power."""

    def __init__(self, path: Path, fsync: bool) -> None:
        self.name = f"sqlite:///{path}"
        self._db = Database(path, fsync)

    async def get(self, stream: str) -> Record | None:
        rows = await self._db.select(_GET, stream)
        return _record_from(*rows[0]) if rows else None

    async def swap_all(self, changes: Sequence[Change]) -> list[bool]:
        return await self._db.transact(sqlite_changes.swap_all, changes)

    async def append_shared(self, steps: Sequence[SharedStep], written: float) -> bool:
        return await self._db.transact(sqlite_shared.append, steps, written)

    async def delete(self, stream: str) -> bool:
        return await self._db.write("DELETE FROM streams WHERE id = ?", stream) > 0

    async def forget_expired(self, keep: int, limit: int) -> int:
        return await self._db.write(_FORGET_EXPIRED, limit, keep)

    async def page(self, after: str, limit: int) -> list[tuple[str, Record]]:
        rows = await self._db.select(_PAGE, after, limit)
        return [(stream, _record_from(*columns)) for stream, *columns in rows]

    async def count(self) -> int:
        ((live,),) = await self._db.select("SELECT value FROM facts WHERE name = 'live'")
        return int(live)

    async def journal(self, stream: str, seq: int) -> list[bytes]:
        return [entry for entry, _ in await self._db.select(_JOURNAL, stream, seq)]

    async def recording(self, recording_id: str) -> RecordingInfo | None:
        rows = await self._db.select(f"{_RECORDINGS} WHERE id = ? AND NOT deleted", recording_id)
        return RecordingInfo(*rows[0]) if rows else None

    async def recordings(self, after: str, limit: int) -> list[RecordingInfo]:
        query = f"{_RECORDINGS} WHERE id > ? AND NOT deleted ORDER BY id LIMIT ?"
        return [RecordingInfo(*row) for row in await self._db.select(query, after, limit)]

    async def recorded(self, recording: RecordingInfo, start: int, stop: int) -> list[bytes]:
        query = (
            "SELECT entry FROM recorded WHERE recording = ? AND position >= ? AND position < ? "
            "ORDER BY position"
        )
        return [entry for (entry,) in await self._db.select(query, recording.id, start, stop)]

    async def delete_recording(self, recording: RecordingInfo) -> None:
        await self._db.write("UPDATE recordings SET deleted = 1 WHERE id = ?", recording.id)
        # This also finishes any removal that a crash cut short.
        for row in await self._db.select(f"{_RECORDINGS} WHERE deleted"):
            await self._remove_entries(RecordingInfo(*row))

    async def usage(self) -> Usage:
        query = "SELECT count(*), coalesce(sum(bytes), 0) FROM recordings WHERE NOT deleted"
        (row,) = await self._db.select(query)
        return Usage(*row)

    async def use_model(self, model_hash: str) -> bool:
        return await self._db.write(_USE_MODEL, model_hash) > 0

    async def get_model(self, model_hash: str) -> bytes | None:
        rows = await self._db.select("SELECT checkpoint FROM models WHERE hash = ?", model_hash)
        return bytes(rows[0][0]) if rows else None

    async def put_model(self, model_hash: str, checkpoint: bytes) -> None:
        await self._db.write("INSERT OR IGNORE INTO models VALUES (?, ?)", model_hash, checkpoint)

    async def model_uses(self) -> dict[str, int]:
        return dict(await self._db.select("SELECT hash, last_use FROM model_uses"))

    async def delete_model(self, model_hash: str, last_use: int) -> bool:
        return await self._db.write(_DELETE_MODEL, model_hash, last_use) > 0

    async def probe(self) -> None:
        statement = "UPDATE facts SET value = randomblob(?) WHERE name = 'probe'"
        await self._db.write(statement, _PROBE_BYTES)

    async def close(self) -> None:
        self._db.close()

    async def _remove_entries(self, recording: RecordingInfo) -> None:
        """Remove a deleted recording's entries a piece at a time, and then its row."""
        piece = recording.entries_in(_DELETED_BYTES_AT_ONCE)
        for stop in range(piece, recording.entries + piece, piece):
            statement = "DELETE FROM recorded WHERE recording = ? AND position < ?"
            await self._db.write(statement, recording.id, stop)
            await asyncio.sleep(_DELETE_PAUSE_S)
        await self._db.write("DELETE FROM recordings WHERE id = ?", recording.id)


def _record_from(
    raw: bytes, learned: bytes | None, journal: str | None, frames: int, written: float
) -> Record:
    """Return a saved record, with the facts about its shared journal if it is a member of one."""
    record = Record.from_bytes(raw, learned)
    if journal is not None:
        record.pending = Pending(journal, frames, written, record.version)
    return record

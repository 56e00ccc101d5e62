"""Streams in one SQLite file. Frames that wait together are committed together.

A write takes less than a hop to a thread would, so it runs on the event loop.
"""

import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from refh.errors import OptionError
from service.record import FORMAT_VERSION, Record, StoreError
from service.stores.base import Change
from service.stores.wal import LONGEST_LOG, Checkpointer, checkpoint

APPLICATION_ID = int.from_bytes(b"refh")
_BUSY_S = 0.1
"""How long a write waits for another program's lock. Every stream waits with it."""

_PROBE_BYTES = 2**14

# A usual record fits one page of this size, so a frame writes one page.
_SCHEMA = f"""
PRAGMA page_size = 8192;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS streams (
    id TEXT PRIMARY KEY NOT NULL, version TEXT NOT NULL, live INTEGER NOT NULL, record BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS models (hash TEXT PRIMARY KEY NOT NULL, checkpoint BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY NOT NULL, value);
INSERT OR IGNORE INTO facts VALUES ('live', 0), ('probe', NULL);
CREATE TRIGGER IF NOT EXISTS opened AFTER INSERT ON streams
    BEGIN UPDATE facts SET value = value + new.live WHERE name = 'live'; END;
CREATE TRIGGER IF NOT EXISTS changed AFTER UPDATE OF live ON streams WHEN new.live != old.live
    BEGIN UPDATE facts SET value = value + new.live - old.live WHERE name = 'live'; END;
CREATE TRIGGER IF NOT EXISTS deleted AFTER DELETE ON streams
    BEGIN UPDATE facts SET value = value - old.live WHERE name = 'live'; END;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_INSERT = "INSERT OR IGNORE INTO streams (live, version, record, id) VALUES (?, ?, ?, ?)"
_ADVANCE = "UPDATE streams SET version = ?, record = ? WHERE id = ? AND version = ?"
_REPLACE = "UPDATE streams SET live = ?, version = ?, record = ? WHERE id = ? AND version = ?"


class SqliteStore:
    def __init__(self, path: Path, fsync: bool) -> None:
        self.name = f"sqlite:///{path}"
        try:
            # Only its owner may read it. SQLite gives its other files the same mode.
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            self._db = sqlite3.connect(path.absolute(), timeout=5, isolation_level=None)
            if self._is_new(path):
                self._db.executescript(_SCHEMA)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
            self._db.execute(f"PRAGMA busy_timeout = {round(_BUSY_S * 1000)}")
            # Reached only if the disk cannot keep up with the writes.
            self._db.execute(f"PRAGMA wal_autocheckpoint = {8 * LONGEST_LOG}")
            self._db.execute("PRAGMA cache_size = -16384")
        except (OSError, sqlite3.Error) as error:
            raise OptionError(
                f"cannot keep streams in {path.absolute()}: {getattr(error, 'strerror', error)}; "
                "choose another --store sqlite:///PATH (an absolute one makes four slashes)"
            ) from error
        self._cursor, self._checkpointer = self._db.cursor(), Checkpointer(path.absolute())
        self._checkpointer.start()

    def _is_new(self, path: Path) -> bool:
        owner, version, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and owner != APPLICATION_ID:
            raise OptionError(f"{path} is another program's database; choose another --store")
        if tables and version != FORMAT_VERSION:
            raise OptionError(
                f"{path} has format version {version}, and this refh reads {FORMAT_VERSION}; "
                "upgrade refh"
            )
        return not tables

    async def get(self, stream: str) -> Record | None:
        rows, _ = self._run("SELECT record FROM streams WHERE id = ?", stream)
        return Record.from_bytes(rows[0][0]) if rows else None

    async def swap_all(self, changes: Sequence[Change]) -> list[bool]:
        db = self._db
        try:
            if self._checkpointer.rest_is_due:
                self._checkpointer.rest_is_due = False
                checkpoint(db)
            if len(changes) == 1:
                return [self._swap(*changes[0])]
            with db:
                db.execute("BEGIN IMMEDIATE")
                if self._advance_all(changes):
                    return [True] * len(changes)
                db.rollback()
                db.execute("BEGIN IMMEDIATE")
                return [self._swap(*change) for change in changes]
        except sqlite3.DatabaseError as error:
            raise StoreError(f"SQLite says: {error}") from error

    def _advance_all(self, changes: Sequence[Change]) -> bool:
        """The usual batch in one call, which tells only how many rows it changed."""
        rows = [
            (new.version, new.to_bytes(), stream, old.version)
            for stream, old, new in changes
            if old and old.state and new.state
        ]
        return self._cursor.executemany(_ADVANCE, rows).rowcount == len(changes)

    def _swap(self, stream: str, old: Record | None, new: Record) -> bool:
        values: tuple[object, ...] = new.version, new.to_bytes(), stream
        if old is None:
            return self._cursor.execute(_INSERT, (new.live, *values)).rowcount > 0
        if old.state and new.state:
            return self._cursor.execute(_ADVANCE, (*values, old.version)).rowcount > 0
        return self._cursor.execute(_REPLACE, (new.live, *values, old.version)).rowcount > 0

    async def delete(self, stream: str) -> bool:
        return self._run("DELETE FROM streams WHERE id = ?", stream)[1]

    async def page(self, after: str, limit: int) -> list[tuple[str, Record]]:
        query = "SELECT id, record FROM streams WHERE id > ? AND live ORDER BY id LIMIT ?"
        return [(id_, Record.from_bytes(raw)) for id_, raw in self._run(query, after, limit)[0]]

    async def count(self) -> int:
        return int(self._run("SELECT value FROM facts WHERE name = 'live'")[0][0][0])

    async def has_model(self, model_hash: str) -> bool:
        return bool(self._run("SELECT 1 FROM models WHERE hash = ?", model_hash)[0])

    async def get_model(self, model_hash: str) -> bytes | None:
        rows, _ = self._run("SELECT checkpoint FROM models WHERE hash = ?", model_hash)
        return bytes(rows[0][0]) if rows else None

    async def put_model(self, model_hash: str, checkpoint: bytes) -> None:
        self._run("INSERT OR IGNORE INTO models VALUES (?, ?)", model_hash, checkpoint)

    async def probe(self) -> None:
        self._run("UPDATE facts SET value = randomblob(?) WHERE name = 'probe'", _PROBE_BYTES)

    async def close(self) -> None:
        self._checkpointer.stop()
        self._db.close()

    def _run(self, statement: str, *values: object) -> tuple[list[Any], bool]:
        """The rows, and whether any changed."""
        try:
            cursor = self._db.execute(statement, values)
            return cursor.fetchall(), cursor.rowcount > 0
        except sqlite3.DatabaseError as error:
            raise StoreError(f"SQLite says: {error}") from error

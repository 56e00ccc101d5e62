"""The statements that write changes to a SQLite store. The caller holds a transaction."""

import sqlite3
from collections.abc import Sequence
from itertools import compress

from service.stores import sqlite_shared
from service.stores.base import Change

_INSERT = "INSERT OR IGNORE INTO streams (live, version, record, id) VALUES (?, ?, ?, ?)"
_IS_EXPECTED = "id = ? AND version = ? AND NOT EXISTS (SELECT 1 FROM members WHERE stream = id)"
_DELETE = f"DELETE FROM streams WHERE {_IS_EXPECTED}"
_ADVANCE = f"UPDATE streams SET version = ?, record = ? WHERE {_IS_EXPECTED}"
"""For a stream that stays live. It does not set `live`, so it fires no trigger."""

_PUT_RECORDING = """
INSERT INTO recordings (id, stream, started, frames, entries, bytes) VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE
SET frames = excluded.frames, entries = excluded.entries, bytes = excluded.bytes
"""


def swap_all(cursor: sqlite3.Cursor, changes: Sequence[Change]) -> list[bool]:
    """Try every change, and say which ones were written."""
    advanced = _advance_all(cursor, changes)
    if advanced == len(changes):
        _write_beside_records(cursor, changes)
        return [True] * len(changes)
    if advanced:  # Only one statement for each change can tell which ones were refused.
        cursor.execute("ROLLBACK")
        cursor.execute("BEGIN IMMEDIATE")
    saved_versions = sqlite_shared.leave(cursor, changes)
    written = [_swap_record(cursor, each, saved_versions.get(each.stream)) for each in changes]
    _write_beside_records(cursor, list(compress(changes, written)))
    return written


def _advance_all(cursor: sqlite3.Cursor, changes: Sequence[Change]) -> int:
    """Write the records of the streams that stay live in one call, and count those written."""
    rows = [
        (change.new.version, change.new.to_bytes(), change.stream, change.old.version)
        for change in changes
        if change.old is not None
        and change.old.state
        and change.new.state
        and not change.old.pending
    ]
    return cursor.executemany(_ADVANCE, rows).rowcount


def _swap_record(cursor: sqlite3.Cursor, change: Change, saved_version: str | None) -> bool:
    """Try to write one change's record, and say whether it was written.

    `saved_version` is what the store has for a stream that has just left a shared journal.
    """
    old = change.old
    new = change.new
    values = (new.version, new.to_bytes(), change.stream)
    if old is None:
        cursor.execute(_INSERT, (new.live, *values))
    elif old.live and new.live:
        cursor.execute(_ADVANCE, (*values, saved_version or old.version))
    elif cursor.execute(_DELETE, (change.stream, saved_version or old.version)).rowcount:
        # A row that shrank in place would keep its whole page. A new row frees that page, and its
        # rowid gives the order in which streams expired.
        cursor.execute(_INSERT, (new.live, *values))
    return cursor.rowcount > 0


def _write_beside_records(cursor: sqlite3.Cursor, changes: Sequence[Change]) -> None:
    """Write the entries and the learned weights of changes whose records were written."""
    entries = []
    for change in changes:
        stream = change.stream
        if change.ends_incarnation:
            cursor.execute("DELETE FROM journal WHERE stream = ?", (stream,))
        if change.drop_before:
            statement = "DELETE FROM journal WHERE stream = ? AND next_seq <= ?"
            cursor.execute(statement, (stream, change.drop_before))
        for next_seq, entry in change.journal:
            entries.append((stream, next_seq, entry))
        if change.writes_learned:
            _write_learned(cursor, change)
        if change.recorded:
            _write_recorded(cursor, change)
    cursor.executemany("INSERT INTO journal VALUES (?, ?, ?)", entries)


def _write_learned(cursor: sqlite3.Cursor, change: Change) -> None:
    if change.new.learned:
        statement = "INSERT OR REPLACE INTO learned VALUES (?, ?)"
        cursor.execute(statement, (change.stream, change.new.learned))
    else:
        cursor.execute("DELETE FROM learned WHERE stream = ?", (change.stream,))


def _write_recorded(cursor: sqlite3.Cursor, change: Change) -> None:
    recording = change.new.recording
    assert recording is not None
    first = recording.entries - len(change.recorded)
    rows = [(recording.id, *numbered) for numbered in enumerate(change.recorded, start=first)]
    cursor.executemany("INSERT INTO recorded VALUES (?, ?, ?)", rows)
    cursor.execute(_PUT_RECORDING, recording)

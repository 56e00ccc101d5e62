"""The statements for shared journals in a SQLite store. The caller holds a transaction."""

import sqlite3
from collections.abc import Sequence

import numpy as np

from refh.live.journal import Entries, joined_entries
from service.stores.base import Change, SharedStep

_JOIN = """
INSERT OR IGNORE INTO members SELECT id, ?, ?, ? FROM streams WHERE id = ? AND version = ?
"""
_LENGTHEN = (
    "UPDATE shared SET frames = frames + 1, written = ? WHERE id = ? AND frames = ? AND is_open"
)
_PLACE = """
SELECT place FROM members JOIN shared ON id = shared WHERE stream = ? AND id = ? AND frames = ?
"""
_STEPS = """
SELECT entries, members FROM shared_entries JOIN shared ON id = shared WHERE id = ?
ORDER BY position
"""


def append(cursor: sqlite3.Cursor, steps: Sequence[SharedStep], written: float) -> bool:
    """Do what `SharingStore.append_shared` describes."""
    have_joined = all(_make_journal(cursor, step) for step in steps if step.position == 0)
    lengths = [(written, step.journal, step.position) for step in steps]
    if not have_joined or cursor.executemany(_LENGTHEN, lengths).rowcount < len(steps):
        cursor.execute("ROLLBACK")
        return False
    rows = [(step.journal, step.position, step.entries.data) for step in steps]
    cursor.executemany("INSERT INTO shared_entries VALUES (?, ?, ?)", rows)
    return True


def leave(cursor: sqlite3.Cursor, changes: Sequence[Change]) -> dict[str, str]:
    """Take out of their shared journals the members whose old records include all their frames.

    Those frames go to the streams' own journals.

    Returns:
        By stream that has left, the version of its saved record.
    """
    joined: dict[str, list[tuple[list[int], Entries]]] = {}
    saved_versions = {}
    for change in changes:
        stream = change.stream
        old = change.old
        if old is None or old.pending is None or old.is_behind:
            continue
        journal = old.pending.journal
        found = cursor.execute(_PLACE, (stream, journal, old.pending.frames)).fetchall()
        if not found:
            continue
        ((place,),) = found
        if journal not in joined:
            joined[journal] = list(joined_entries(_steps_of(cursor, journal)))
        rows = [(stream, seqs[place], entries[place].data) for seqs, entries in joined[journal]]
        cursor.executemany("INSERT INTO journal VALUES (?, ?, ?)", rows)
        cursor.execute("DELETE FROM members WHERE stream = ?", (stream,))
        saved_versions[stream] = old.pending.saved_version
    return saved_versions


def _make_journal(cursor: sqlite3.Cursor, step: SharedStep) -> bool:
    """Make an empty shared journal, and say whether all its members could join."""
    cursor.execute("INSERT INTO shared VALUES (?, ?, 0, 0, 1)", (step.journal, len(step.members)))
    rows = [
        (step.journal, place, record.next_seq, stream, record.version)
        for place, (stream, record) in enumerate(step.members)
    ]
    return cursor.executemany(_JOIN, rows).rowcount == len(rows)


def _steps_of(cursor: sqlite3.Cursor, journal: str) -> list[Entries]:
    """Return the entries of each frame of a shared journal."""
    rows = cursor.execute(_STEPS, (journal,))
    return [np.frombuffer(raw, np.uint8).reshape(members, -1) for raw, members in rows]

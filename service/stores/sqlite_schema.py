"""The tables of a SQLite store: making them in a new file, and migrating those of an older one."""

import sqlite3
from functools import partial
from pathlib import Path

from refh import versions
from refh.errors import OptionError

APPLICATION_ID = int.from_bytes(b"refh")

_ADDED_IN_VERSION_2 = (
    "CREATE TABLE learned (stream TEXT PRIMARY KEY NOT NULL, weights BLOB NOT NULL)",
    """CREATE TABLE journal (
        stream TEXT, next_seq INTEGER, entry BLOB NOT NULL, PRIMARY KEY (stream, next_seq)
    ) WITHOUT ROWID""",
    """CREATE TABLE recordings (
        id TEXT PRIMARY KEY, stream TEXT NOT NULL, started REAL NOT NULL, frames INTEGER NOT NULL,
        entries INTEGER NOT NULL, bytes INTEGER NOT NULL, deleted INTEGER NOT NULL DEFAULT 0
    ) WITHOUT ROWID""",
    """CREATE TABLE recorded (
        recording TEXT, position INTEGER, entry BLOB NOT NULL, PRIMARY KEY (recording, position)
    ) WITHOUT ROWID""",
    """CREATE TRIGGER forgotten AFTER DELETE ON streams BEGIN
        DELETE FROM learned WHERE stream = old.id;
        DELETE FROM journal WHERE stream = old.id;
    END""",
    "CREATE INDEX live_ids ON streams (id) WHERE live",
    "CREATE INDEX expired ON streams (live) WHERE live = 0",
    # It is a table of its own, because changing a row of `models` would rewrite the checkpoint.
    "CREATE TABLE model_uses (hash TEXT PRIMARY KEY, last_use INTEGER NOT NULL) WITHOUT ROWID",
    "INSERT INTO model_uses SELECT hash, rowid FROM models",
    """CREATE TRIGGER model_kept AFTER INSERT ON models BEGIN
        INSERT INTO model_uses SELECT new.hash, coalesce(max(last_use), 0) + 1 FROM model_uses;
    END""",
    """CREATE TRIGGER model_deleted AFTER DELETE ON models BEGIN
        DELETE FROM model_uses WHERE hash = old.hash;
    END""",
)


_ADDED_IN_VERSION_3 = (
    """CREATE TABLE shared (
        id TEXT PRIMARY KEY, members INTEGER NOT NULL, frames INTEGER NOT NULL,
        written REAL NOT NULL, is_open INTEGER NOT NULL
    ) WITHOUT ROWID""",
    """CREATE TABLE members (
        stream TEXT PRIMARY KEY, shared TEXT NOT NULL, place INTEGER NOT NULL,
        first_seq INTEGER NOT NULL
    ) WITHOUT ROWID""",
    "CREATE INDEX members_of ON members (shared)",
    """CREATE TABLE shared_entries (
        shared TEXT, position INTEGER, entries BLOB NOT NULL, PRIMARY KEY (shared, position)
    )""",
    """CREATE TRIGGER member_deleted AFTER DELETE ON streams BEGIN
        DELETE FROM members WHERE stream = old.id;
    END""",
    """CREATE TRIGGER member_left AFTER DELETE ON members BEGIN
        UPDATE shared SET is_open = 0 WHERE id = old.shared;
        DELETE FROM shared
        WHERE id = old.shared AND NOT EXISTS (SELECT 1 FROM members WHERE shared = old.shared);
    END""",
    """CREATE TRIGGER shared_deleted AFTER DELETE ON shared BEGIN
        DELETE FROM shared_entries WHERE shared = old.id;
    END""",
)


def _execute_all(statements: tuple[str, ...], db: sqlite3.Connection) -> sqlite3.Connection:
    """Run the statements of one migration."""
    for statement in statements:
        db.execute(statement)
    return db


MIGRATIONS: versions.Migrations[sqlite3.Connection] = {
    1: partial(_execute_all, _ADDED_IN_VERSION_2),
    2: partial(_execute_all, _ADDED_IN_VERSION_3),
}
"""A migration runs inside a transaction, and returns the connection. Records migrate singly."""

# A usual record takes one or two pages of this size, and a frame writes only those. The triggers
# keep the number of live streams, so that counting them takes constant time.
_VERSION_1 = f"""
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
PRAGMA user_version = 1;
COMMIT;
"""


def prepare(db: sqlite3.Connection, path: Path) -> None:
    """Bring a database to the current version. A new file starts as version 1, and is migrated.

    Raises:
        OptionError: The file is another program's, or a newer refh's.
    """
    tables, owner = db.execute(
        "SELECT (SELECT count(*) FROM sqlite_master), application_id FROM pragma_application_id"
    ).fetchone()
    if tables == 0:
        db.executescript(_VERSION_1)
    elif owner != APPLICATION_ID:
        raise OptionError(f"{path} is another program's database; choose another --store")

    current = versions.current_version(MIGRATIONS)
    if _version_of(db, path) == current:
        return
    with db:  # A migration that fails leaves the file as it was.
        db.execute("BEGIN IMMEDIATE")
        # The version is read again under the lock, because another replica may have migrated.
        versions.migrate(db, _version_of(db, path), MIGRATIONS)
        db.execute(f"PRAGMA user_version = {current}")


def _version_of(db: sqlite3.Connection, path: Path) -> int:
    version = int(db.execute("PRAGMA user_version").fetchone()[0])
    if not versions.is_readable(version, MIGRATIONS):
        raise OptionError(f"{path} {versions.describe_unreadable(version, MIGRATIONS)}")
    return version

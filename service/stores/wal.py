"""Moving SQLite's log into its file, on a thread, because that waits for the disk."""

import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

EVERY_S = 1.0
LONGEST_LOG = 8192
"""Pages. The log starts again only if no write arrives during a checkpoint."""

_SHORT_REST = 256


class Checkpointer(threading.Thread):
    """Under steady writes it never quite catches up, so it then asks the writer to do the rest."""

    def __init__(self, path: Path) -> None:
        super().__init__(name="refh-checkpoint", daemon=True)
        self._path, self._stopping = path, threading.Event()
        self.rest_is_due = False

    def run(self) -> None:
        with closing(sqlite3.connect(self._path, timeout=0, isolation_level=None)) as db:
            while not self._stopping.wait(EVERY_S):
                with suppress(sqlite3.Error):  # The next write reports a full disk or a lock.
                    self._catch_up(db)

    def stop(self) -> None:
        self._stopping.set()
        self.join()

    def _catch_up(self, db: sqlite3.Connection) -> None:
        before, pages = 0, checkpoint(db)
        if pages > LONGEST_LOG:
            for _ in range(4):  # Each round has only what was written during the last.
                if pages - before > _SHORT_REST:
                    before, pages = pages, checkpoint(db)
            self.rest_is_due = True


def checkpoint(db: sqlite3.Connection) -> int:
    """Returns the pages in the log."""
    return int(db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[1])

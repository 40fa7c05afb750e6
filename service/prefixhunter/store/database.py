"""The SQLite file: its schema, its version, and what happens when it cannot be written."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefixhunter.store.errors import StateError, refuse_newer

log = logging.getLogger(__name__)

FORMAT = 1

STAGED = {
    # The first column is the key. `first` and `last` bound the prefix; see incidents._bounds.
    "detections": """id TEXT PRIMARY KEY, detected REAL, ended REAL, severity INTEGER, kind TEXT,
        direction TEXT, acknowledged INTEGER, vectors TEXT, first BLOB, last BLOB, body TEXT""",
    "histories": "id TEXT PRIMARY KEY, body BLOB",
    "events": "number INTEGER PRIMARY KEY, id TEXT, type TEXT, at REAL, body BLOB",
}
"""Rows go to `unsaved_<table>`, in memory, and move from there to the file in one transaction.
Readers use the view `all_<table>`, so a full disk hides nothing from them."""

SCHEMA = """
    CREATE INDEX by_time ON detections
        (detected, id, ended, severity, kind, direction, acknowledged, vectors, first, last);
    CREATE INDEX by_end ON detections (ended);
    CREATE INDEX by_detection ON events (id, type);
    CREATE TRIGGER supersede AFTER INSERT ON events BEGIN
        DELETE FROM events WHERE id = new.id AND type = 'updated' AND number < new.number;
    END;
    CREATE TABLE documents (kind TEXT, key TEXT, body TEXT, PRIMARY KEY (kind, key));
"""

BUSY_SECONDS = 0.1
"""How long a write waits for an outside tool's lock. An announcement waits with it."""


class Database:
    """One connection that every thread shares."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.problem: str | None = None
        """Why the last write failed, until one succeeds."""
        self.share: Callable[[str, str, str | None], None] = lambda kind, key, body: None
        """Hands a document to the other nodes of a cluster, or raises StateError."""

    def open(self) -> None:
        try:
            try:
                self._connect("NORMAL")
            except sqlite3.OperationalError:
                # On a full disk there is no room for the log's shared index; this mode needs none.
                self._connect("EXCLUSIVE")
        except sqlite3.Error as error:
            raise StateError(
                f"cannot open {self.path}: {error}. If it is damaged, restore it from a backup, "
                "or move it away to start without past incidents"
            ) from error

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    def rows(self, sql: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        with self.lock:
            return self._connection.execute(sql, values).fetchall()

    def put_document(self, kind: str, key: str, body: str | None) -> bool:
        """Without a body, remove it. Returns whether anything was written."""
        with self.writing():
            if body is None:
                sql = "DELETE FROM documents WHERE kind = ? AND key = ? RETURNING key"
                return bool(self.rows(sql, [kind, key]))
            self.rows("REPLACE INTO documents VALUES (?, ?, ?)", [kind, key, body])
            return True

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction that first saves what is staged. On StateError it did nothing."""
        with self.lock:
            try:
                with self._connection:
                    self.rows("BEGIN IMMEDIATE")
                    for table in STAGED:
                        self.rows(f"REPLACE INTO {table} SELECT * FROM unsaved_{table}")
                        self.rows(f"DELETE FROM unsaved_{table}")
                    yield
            except sqlite3.DatabaseError as error:
                problem = f"cannot write incidents to disk: {error}"
                if problem != self.problem:
                    log.error("%s", problem)
                self.problem = problem
                raise StateError(problem) from error
            if self.problem:
                log.info("incidents are being written to disk again")
            self.problem = None

    def _connect(self, locking: str) -> None:
        self._connection = sqlite3.connect(
            self.path or ":memory:",
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            self.rows(f"PRAGMA locking_mode = {locking}")
            [(found,)] = self.rows("PRAGMA user_version")
            refuse_newer(self.path, found, FORMAT)
            if not found:
                tables = "".join(f"CREATE TABLE {name} ({of});" for name, of in STAGED.items())
                self._connection.executescript(
                    "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;"
                    f"BEGIN; {tables} {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT"
                )
            self._connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;"
                "PRAGMA journal_size_limit = 4194304"
            )
            for table, columns in STAGED.items():
                key = columns.split()[0]
                self._connection.executescript(
                    f"""CREATE TEMP TABLE unsaved_{table} ({columns});
                    CREATE TEMP VIEW all_{table} AS SELECT * FROM unsaved_{table} UNION ALL
                    SELECT * FROM {table} WHERE {key} NOT IN (SELECT {key} FROM unsaved_{table})"""
                )
            self.rows("CREATE INDEX temp.unsaved_by_detection ON unsaved_events (id, type)")
        except BaseException:
            self.close()
            raise

"""SQLite: one private file, durable commits, and a fair wait for its single lock."""

import os
import sqlite3
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import random
from typing import Any, TypeVar
from weakref import WeakSet

from sqlalchemy import Connection, Engine, Integer, create_engine, literal_column
from sqlalchemy.pool import QueuePool

from equipoise.errors import Refused, Unavailable
from equipoise.ledger import failures, statements
from equipoise.ledger.chain import Record

T = TypeVar("T")

_BEGIN_WRITING = "BEGIN IMMEDIATE"
_SETTINGS = (
    "PRAGMA journal_mode = DELETE",  # WAL is reported to corrupt under two writers before SQLite 3.51.3.
    "PRAGMA synchronous = EXTRA",
    "PRAGMA fullfsync = ON",  # On macOS a plain fsync stops at the drive's cache.
    "PRAGMA foreign_keys = ON",
)
_CAUSES = {
    sqlite3.SQLITE_BUSY: "busy",
    sqlite3.SQLITE_LOCKED: "busy",
    sqlite3.SQLITE_CANTOPEN: "absent",
    sqlite3.SQLITE_FULL: "full",
    sqlite3.SQLITE_NOMEM: "full",
    sqlite3.SQLITE_IOERR: "disk",
    sqlite3.SQLITE_READONLY: "read_only",
    sqlite3.SQLITE_PERM: "read_only",
    sqlite3.SQLITE_CORRUPT: "corrupt",
    sqlite3.SQLITE_NOTADB: "corrupt",
    sqlite3.SQLITE_CONSTRAINT: "constraint",
    sqlite3.SQLITE_TOOBIG: "value",
}


class SQLite:
    """A database in the file at `path`. Connecting never makes the file: only `create` does."""

    Error = sqlite3.Error
    timeline = literal_column("NULL", Integer)

    def __init__(self, path: Path, lock_seconds: float, **options: Any) -> None:
        self.path, self._lock_seconds = path.absolute(), lock_seconds
        self.engine: Engine = create_engine("sqlite://", creator=self._connect, poolclass=QueuePool, **options)

    def create(self) -> None:
        try:
            if not self.path.exists():
                self.path.touch(0o600)
            elif self.path.is_file() and not self.path.stat().st_size:
                self.path.chmod(0o600)
        except OSError as error:
            raise Unavailable(f"Cannot create {self.path}: {error.strerror}. Check its folder.") from None

    def is_absent(self) -> bool:
        return not os.path.exists(self.path)  # noqa: PTH110 (never raises)

    def require_utf8(self, connection: Connection) -> None:
        """SQLite holds any text."""

    def lock(self, connection: Connection, name: str, *, bulk: bool) -> None:
        """There is one write lock. It is taken at once, since a read that turns into a write cannot wait.

        A write that spills from memory to the file shuts out every reader, even an emergency unblinding.
        """
        connection.exec_driver_sql(f"PRAGMA cache_spill = {'ON' if bulk else 'OFF'}")
        connection.exec_driver_sql(_BEGIN_WRITING)

    def lock_stream(self, connection: Connection, stream: str) -> tuple[list[Record], None]:
        """Take the write lock, and return the stream's last event, if any. SQLite has no timeline."""
        self.lock(connection, stream, bulk=False)
        return [row[:] for row in connection.execute(statements.LAST, {"stream": stream})], None

    def begin_snapshot(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def logs_parameters(self, connection: Connection) -> bool:
        return False

    def explain(self, error: BaseException) -> Refused:
        cause = "schema" if str(error).startswith("no such ") else _CAUSES.get(_code(error), "other")
        return failures.refusal(cause, getattr(error, "sqlite_errorname", None))

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
        )
        connection.cursors, connection.lock_seconds = WeakSet(), self._lock_seconds
        # A damaged byte must reach the audit, which names the event, and not make its page unreadable.
        connection.text_factory = partial(str, encoding="utf-8", errors="replace")
        try:
            for setting in _SETTINGS:
                connection.cursor().execute(setting).fetchall()
        except BaseException:
            connection.close()
            raise
        return connection


class _Connection(sqlite3.Connection):
    """A connection whose statements wait their turn. `lock_seconds` limits the wait to begin or commit a write."""

    cursors: "WeakSet[_Cursor]"
    lock_seconds: float

    def cursor(self, factory: Any = None) -> Any:
        cursor = super().cursor(_Cursor)
        self.cursors.add(cursor)
        return cursor

    def rollback(self) -> None:
        """Also ends any result that was left half read, whose lock would shut out every writer."""
        while self.cursors:
            self.cursors.pop().close()
        super().rollback()

    def close(self) -> None:
        try:
            self.rollback()
        finally:
            super().close()

    def commit(self) -> None:
        _retry_while_locked(self.lock_seconds, super().commit)


class _Cursor(sqlite3.Cursor):
    connection: _Connection

    def execute(self, statement: str, parameters: Any = ()) -> Any:
        seconds = self.connection.lock_seconds if statement == _BEGIN_WRITING else failures.PATIENCE_SECONDS
        return _retry_while_locked(seconds, super().execute, statement, parameters)


def _retry_while_locked(seconds: float, action: Callable[..., T], *arguments: Any) -> T:
    """Retry while the file is locked, about once a millisecond and at random moments.

    SQLite's own wait backs off to a tenth of a second, so whoever has waited longest is the least
    likely to get in, and busy writers starve the rest. Here every waiter has the same chance.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action(*arguments)
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.002 * random())


def _code(error: BaseException) -> int:
    """SQLite's primary result code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF

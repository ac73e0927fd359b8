"""Reading streams, and appending to them under a lock."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice
from typing import Any, Self
from weakref import WeakSet

from sqlalchemy import Connection, Engine, Executable, select

from equipoise.errors import Conflict, NotFound
from equipoise.ledger import failures, guards
from equipoise.ledger import statements as sql
from equipoise.ledger.chain import Head, Record, content_hash, next_hash, origin
from equipoise.ledger.database import Database, committing, connected, locked, open_database

Fetch = Callable[[Executable, Mapping[str, Any]], list[Any]]
"""Runs a query with its parameters, and returns its rows."""

_PROBE_BYTES = 16_000
_engines: WeakSet[Engine] = WeakSet()
_in_emergency = ContextVar("in_emergency", default=False)


def _leave_connections_to_parent() -> None:
    for engine in _engines:
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_connections_to_parent)


class Ledger:
    """The streams and uploads of one database. Threads may share it, and it survives a fork."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._ordinary, self._reserved = open_database(url), open_database(url, emergency=True)
        self.engine = self._ordinary.engine
        _engines.update([self.engine, self._reserved.engine])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()
        self._reserved.engine.dispose()

    @property
    def database(self) -> Database:
        return self._reserved if self.in_emergency else self._ordinary

    @property
    def in_emergency(self) -> bool:
        return _in_emergency.get()

    @contextmanager
    def emergency(self) -> Iterator[None]:
        """Within the block, this thread uses reserved connections, and waits only briefly for a write lock."""
        token = _in_emergency.set(True)
        try:
            yield
        finally:
            _in_emergency.reset(token)

    def read(self, stream: str, after: int = 0, upto: int | None = None) -> Iterator[Record]:
        """The events as stored, gaps included, up to the present head. No connection is held between pages."""
        last = self.head(stream).seq
        return read_pages(self._fetch, stream, after, last if upto is None else min(upto, last))

    def head(self, stream: str) -> Head:
        return head_of(stream, self._fetch(sql.LAST, {"stream": stream}))

    def streams(self, prefix: str = "") -> list[str]:
        """The names that begin with `prefix`, in order."""
        return stream_names(self._fetch, prefix)

    def upload(self, hash: str) -> bytes:
        rows = self._fetch(sql.UPLOAD, {"hash": hash})
        if not rows:
            raise NotFound(f"No upload has the hash {hash}.")
        content: bytes = rows[0][0]
        return content

    def timeline(self) -> int | None:
        """PostgreSQL's timeline, which a failover or a point-in-time recovery raises. None on SQLite or a standby."""
        with self.connected() as connection:
            return connection.scalar(select(self.database.timeline))

    def logs_parameters(self) -> bool:
        """Whether the server is set to write statements' values, and so participants and arms, to its own log."""
        with self.connected() as connection:
            return self.database.logs_parameters(connection)

    def missing_guards(self) -> list[str]:
        with self.connected() as connection:
            return guards.missing(connection)

    def check_writable(self) -> None:
        """Commit a write that is larger than an event and leaves nothing behind. Raises Unavailable if it fails."""
        with locked(self.database, "equipoise write probe") as connection:
            connection.execute(sql.write_probe.insert().values(filler=os.urandom(_PROBE_BYTES // 2).hex()))
            connection.execute(sql.write_probe.delete())

    @contextmanager
    def writing(self, stream: str) -> Iterator["Transaction"]:
        """Hold the stream's write lock. A clean exit commits durably, and an exception rolls back."""
        with committing(self.database) as connection:
            last, timeline = self.database.lock_stream(connection, stream)
            yield Transaction(connection, stream, last, timeline)

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        """A connection for reading other tables. To write to them, use `writing`."""
        with connected(self.database) as connection:
            yield connection

    def _fetch(self, query: Executable, parameters: Mapping[str, Any]) -> list[Any]:
        with connected(self.database) as connection:
            return fetch(connection, query, parameters)


class Transaction:
    """A stream under its write lock. `timeline` is as in `Ledger.timeline`.

    The usual write takes three round trips on PostgreSQL: the lock with the last event, the insert and the commit.
    """

    def __init__(self, connection: Connection, stream: str, last: list[Record], timeline: int | None) -> None:
        self._connection, self._stream, self._last, self.timeline = connection, stream, last, timeline

    @property
    def head(self) -> Head:
        return head_of(self._stream, self._last)

    @property
    def connection(self) -> Connection:
        """For other tables, in this same transaction. Neither commit it nor roll it back."""
        if self._connection.closed:
            raise failures.refusal("abandoned")
        return self._connection

    def read(self, after: int = 0) -> Iterable[Record]:
        """Every event after that seq, this transaction's own included."""
        last = self.head.seq
        if after > 0 and after >= last - 1:
            return self._last[:] if after < last else []
        return read_pages(partial(fetch, self.connection), self._stream, after, last)

    def append(self, head: Head, bodies: Sequence[str]) -> Head:
        """Chain the bodies after `head`, which must be the stream's head, and return the new head."""
        if head != self.head:
            raise Conflict(f"Event {head.seq} with that hash is not the head of {self._stream}.")
        seq, digest = head
        records = []
        for body in bodies:
            seq, digest = seq + 1, next_hash(digest, body)
            records.append((seq, body, digest))
        insert(self.connection, self._stream, records)
        self._last = records[-1:] or self._last
        return self.head

    def store(self, content: bytes) -> str:
        """Keep an upload, once however often it is sent, and return the hash that cites it."""
        digest = content_hash(content)
        self.connection.execute(sql.STORE, {"hash": digest, "content": bytes(content)})
        return digest


def fetch(connection: Connection, query: Executable, parameters: Mapping[str, Any]) -> list[Any]:
    """Returns the driver's own tuples, since a long log is much slower to read as SQLAlchemy's rows."""
    with connection.execute(query, parameters) as result:
        return list(result.cursor.fetchall())


def insert(connection: Connection, stream: str, records: Iterable[Record]) -> None:
    rows = ({"stream": stream, "seq": seq, "body": body, "hash": digest} for seq, body, digest in records)
    while batch := list(islice(rows, sql.PAGE_ROWS)):
        connection.execute(sql.APPEND, batch)


def head_of(stream: str, last: list[Record]) -> Head:
    return Head(last[0][0], last[0][2]) if last else origin(stream)


def read_pages(fetch: Fetch, stream: str, after: int, last: int) -> Iterator[Record]:
    """The events after `after`, up to `last`. From the start, any row forged below seq 1 is included, for the audit.

    Each query asks for one page's range of numbers. Given the whole range and stale statistics, PostgreSQL may
    sort the rest of the stream for every page. Only a gap widens the range.
    """

    def pages(first: int) -> Iterator[list[Record]]:
        in_gap = False
        while first <= last:
            end = last if in_gap else min(last, max(first, 1) + sql.PAGE_ROWS - 1)
            page = fetch(sql.PAGE, {"stream": stream, "first": first, "last": end})
            yield page
            in_gap = len(page) < sql.PAGE_ROWS
            first = (end if in_gap else page[-1][0]) + 1

    return chain.from_iterable(pages(after + 1 if after > 0 else sql.LOWEST_SEQ))


def stream_names(fetch: Fetch, prefix: str) -> list[str]:
    """The streams whose names begin with `prefix`. Each is found by one search of the primary key."""
    names = []
    start = prefix
    while (rows := fetch(sql.NEXT_STREAM, {"start": start})) and rows[0][0].startswith(prefix):
        names.append(rows[0][0])
        start = rows[0][0] + "\x01"
    return names

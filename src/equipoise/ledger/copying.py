"""Copying a live database into an empty one of either kind: a backup, a restore or a move."""

import pickle
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, Any

from sqlalchemy import Connection, MetaData, Table, func, select

from equipoise.errors import Conflict
from equipoise.ledger import guards
from equipoise.ledger import statements as sql
from equipoise.ledger.chain import Record
from equipoise.ledger.database import locked
from equipoise.ledger.schema import revision_of
from equipoise.ledger.store import Ledger, fetch, head_of, insert, stream_names

_NOT_COPIED = ("alembic_version", "timelines")
"""These describe the database itself, and not what it holds."""


def copy(source: Ledger, target: Ledger) -> None:
    """Copy every table as it stood at one moment, all or nothing.

    On SQLite a snapshot holds writers up. So it lasts only long enough to note where the append-only
    tables end and to set the other tables aside; events and uploads follow a page at a time.
    """
    revision = revision_of(source)
    if revision_of(target) != revision:
        raise Conflict("The two databases have different schemas. Run `equipoise db upgrade` on the older.")
    with locked(target.database, "equipoise copy", bulk=True) as writer, TemporaryFile() as spool:
        tables = {name: table for name, table in _tables(writer).items() if name not in _NOT_COPIED}
        if any(writer.execute(select(table).limit(1)).first() for table in tables.values()):
            raise Conflict("The database to copy into already holds data. Choose an empty one.")

        with source.connected() as reader:
            source.database.begin_snapshot(reader)
            streams = stream_names(partial(fetch, reader), "")
            heads = {stream: head_of(stream, fetch(reader, sql.LAST, {"stream": stream})) for stream in streams}
            hashes = reader.scalars(select(sql.uploads.c.hash)).all()
            _spool_tables(reader, [name for name in tables if name not in ("events", "uploads")], spool)

        for digest in hashes:
            writer.execute(sql.STORE, {"hash": digest, "content": source.upload(digest)})
        for stream, head in heads.items():
            _copy_stream(writer, stream, source.read(stream, upto=head.seq))
        for name, rows in _spooled_rows(spool):
            writer.execute(tables[name].insert(), rows)
        if writer.dialect.name == "postgresql":
            for table in tables.values():
                _advance_sequence(writer, table)


def _copy_stream(writer: Connection, stream: str, records: Iterator[Record]) -> None:
    """A gap is copied as it is, so that a log that has lost an event can still be backed up and restored."""
    previous = 0
    while page := list(islice(records, sql.PAGE_ROWS)):
        has_gap = [seq for seq, _, _ in page] != list(range(previous + 1, previous + 1 + len(page)))
        with guards.allowing_gaps(writer) if has_gap else nullcontext():
            insert(writer, stream, page)
        previous = page[-1][0]


def _tables(connection: Connection) -> dict[str, Table]:
    """The database's tables, each after those that it refers to."""
    metadata = MetaData()
    metadata.reflect(connection)
    return {table.name: table for table in metadata.sorted_tables}


def _spool_tables(connection: Connection, names: list[str], spool: IO[bytes]) -> None:
    tables = _tables(connection)
    for name in names:
        query = select(tables[name]).execution_options(yield_per=sql.PAGE_ROWS)
        for rows in connection.execute(query).mappings().partitions():
            pickle.dump((name, [dict(row) for row in rows]), spool)


def _spooled_rows(spool: IO[bytes]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    end = spool.tell()
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)


def _advance_sequence(connection: Connection, table: Table) -> None:
    """Move a serial column's counter past the copied rows, which PostgreSQL does not do by itself."""
    if (serial := table.autoincrement_column) is not None:
        counter = func.pg_get_serial_sequence(table.name, serial.name)
        connection.execute(select(func.setval(counter, func.max(serial))))

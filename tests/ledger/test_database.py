"""Durability, and many writers at once."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest
from sqlalchemy import text

from equipoise.ledger.chain import next_hash, origin
from equipoise.ledger.database import locked
from equipoise.ledger.schema import upgrade
from equipoise.ledger.store import Ledger, insert
from tests.ledger.writes import append, bodies

forking = multiprocessing.get_context("fork")


def assert_chained(ledger, stream):
    head = origin(stream)
    for seq, body, digest in ledger.read(stream):
        assert (seq, digest) == (head[0] + 1, next_hash(head[1], body))
        head = seq, digest


def test_sqlite_keeps_a_private_file_with_a_rollback_journal_and_full_syncs(tmp_path):
    path = tmp_path / "100% é?#.db"
    upgrade(f"sqlite:///{path}")
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o600
    with Ledger(f"sqlite:///{path}") as ledger, ledger.writing("s") as tx:
        assert tx.connection.scalar(text("PRAGMA journal_mode")) == "delete"
        assert tx.connection.scalar(text("PRAGMA synchronous")) == 3


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_postgres_is_durable_and_read_committed_whatever_its_defaults(postgres, postgres_url, default, used):
    name = postgres_url.rsplit("/", 1)[1]
    postgres.execute(f"ALTER DATABASE {name} SET synchronous_commit = {default}")
    postgres.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    upgrade(postgres_url)
    short_url = postgres_url.replace("postgresql://", "postgres://")
    with Ledger(short_url) as ledger, ledger.writing("s") as tx:
        assert tx.connection.scalar(text("SHOW synchronous_commit")) == used
        assert tx.connection.scalar(text("SHOW transaction_isolation")) == "read committed"


def test_a_large_write_to_sqlite_does_not_shut_readers_out(on_sqlite):
    with on_sqlite.writing("s") as tx:
        tx.append(tx.head, ["x" * 100_000] * 100)
        assert on_sqlite.head("s").seq == 0


def test_a_bulk_write_to_sqlite_goes_to_the_file_instead_of_filling_memory(on_sqlite):
    with locked(on_sqlite.database, "copy", bulk=True) as connection:
        insert(connection, "s", [(seq, "x" * 100_000, "") for seq in range(1, 101)])
        assert on_sqlite.database.path.stat().st_size > 7_000_000


def test_postgres_locks_each_stream_apart(on_postgres):
    with on_postgres.writing("a"):
        assert append(on_postgres, "b", "x").seq == 1


def test_more_threads_than_connections_each_append_once(ledger):
    with ThreadPoolExecutor(32) as threads:
        heads = list(threads.map(lambda number: append(ledger, "s", str(number)), range(100)))
    assert sorted(head.seq for head in heads) == list(range(1, 101))
    assert_chained(ledger, "s")


def test_eight_processes_starve_neither_each_other_nor_a_reader(ledger):
    everyone = forking.Barrier(9)

    def write(name):
        everyone.wait(30)
        while append(ledger, "s", name).seq < 400:
            pass

    ledger.head("s")  # The children inherit an open connection, and must leave it alone.
    writers = [forking.Process(target=write, args=(str(number),)) for number in range(8)]
    for writer in writers:
        writer.start()
    everyone.wait(30)
    lengths_seen = set()
    while any(writer.is_alive() for writer in writers):
        lengths_seen.add(ledger.head("s").seq)
    assert [writer.exitcode for writer in writers] == [0] * 8
    assert_chained(ledger, "s")
    assert len(list(groupby(bodies(ledger, "s")))) > 30
    assert len(lengths_seen) > 30


def test_a_killed_writer_leaves_no_event_and_no_lock(ledger):
    written = forking.Event()

    def write():
        with ledger.writing("s") as tx:
            tx.append(tx.head, ["never committed"] * 500)
            written.set()
            forking.Event().wait(30)

    writer = forking.Process(target=write)
    writer.start()
    assert written.wait(30)
    writer.kill()
    writer.join()
    assert append(ledger, "s", "a").seq == 1

"""The contract that both kinds of database keep."""

from hashlib import sha256

import pytest
from sqlalchemy import text

from equipoise.errors import Conflict, NotFound, Unavailable
from equipoise.ledger.chain import Head, origin
from tests.ledger.writes import append, bodies, drop_trigger, execute


def chained(stream, texts):
    digest = sha256(stream.encode()).hexdigest()
    for seq, body in enumerate(texts, 1):
        digest = sha256(digest.encode() + body.encode()).hexdigest()
        yield seq, body, digest


def test_bodies_come_back_exactly_and_chained(ledger):
    texts = [
        '{"b": 1.0, "a": 1e2,  "a": 3}',
        "007",
        "",
        "é😀\r\n\\u0000",
        "'); --  %s :x $1 ?",
        "x" * 3_000_000,
    ]
    assert ledger.head("s") == origin("s")
    assert list(ledger.read("s")) == []
    append(ledger, "s", texts[0])
    append(ledger, "other", "elsewhere")
    head = append(ledger, "s", *texts[1:])
    expected = list(chained("s", texts))
    assert list(ledger.read("s")) == expected
    assert head == ledger.head("s") == (6, expected[-1][2])


def test_any_range_of_a_long_stream_can_be_read(ledger):
    texts = [str(number) for number in range(2345)]
    append(ledger, "s", *texts)
    expected = list(chained("s", texts))
    for after in (0, 1, 345, 1000, 2343, 2344, 2345, 9999):
        for upto in (None, 0, 1, 1000, 1001, 9999):
            assert list(ledger.read("s", after, upto)) == expected[after:upto]
        with ledger.writing("s") as tx:
            assert list(tx.read(after)) == expected[after:]


def test_a_reader_holds_nothing_between_pages_and_stops_at_the_head_it_found(ledger):
    append(ledger, "s", *["x"] * 1500)
    reader = ledger.read("s")
    next(reader)
    assert ledger.engine.pool.checkedout() == 0
    append(ledger, "s", "later")
    assert len(list(reader)) == 1499


def test_a_reader_hides_neither_gaps_nor_rows_before_the_first(ledger):
    append(ledger, "s", *["x"] * 2200)
    drop_trigger(ledger, "events_no_delete")
    drop_trigger(ledger, "events_in_order")
    execute(
        ledger,
        "DELETE FROM events WHERE seq BETWEEN 3 AND 2199",
        "INSERT INTO events VALUES ('s', 0, 'x', 'x'), ('s', -7, 'x', 'x')",
    )
    assert [seq for seq, _, _ in ledger.read("s")] == [-7, 0, 1, 2, 2200]


def test_a_transaction_sees_its_own_events_in_every_way(ledger):
    count = text("SELECT count(*) FROM events")
    with ledger.writing("s") as tx:
        head = tx.append(tx.append(origin("s"), []), ["a", "b"])
        assert [body for _, body, _ in tx.read(0)] == ["a", "b"]
        head = tx.append(head, ["c"])
        assert [body for _, body, _ in tx.read(2)] == ["c"]
        connection = tx.connection
        assert connection.scalar(count) == 3
        tx.append(head, ["d"])
        assert connection.scalar(count) == 4
        assert bodies(ledger, "s") == []
    assert bodies(ledger, "s") == ["a", "b", "c", "d"]


def test_an_exception_undoes_events_uploads_and_other_tables(ledger):
    execute(ledger, "CREATE TABLE notes (note TEXT)")
    with pytest.raises(KeyboardInterrupt), ledger.writing("s") as tx:
        tx.append(tx.head, ["x"] * 150)
        digest = tx.store(b"file")
        tx.connection.execute(text("INSERT INTO notes VALUES ('x')"))
        raise KeyboardInterrupt
    assert bodies(ledger, "s") == []
    with pytest.raises(NotFound):
        ledger.upload(digest)
    with ledger.connected() as connection:
        assert connection.scalar(text("SELECT count(*) FROM notes")) == 0


def test_an_append_after_anything_but_the_head_is_refused(ledger):
    stale = append(ledger, "s", "a")
    head = append(ledger, "s", "b")
    for wrong in (origin("s"), stale, Head(3, head.hash), Head(2, stale.hash)):
        with pytest.raises(Conflict), ledger.writing("s") as tx:
            tx.append(wrong, ["c"])
    assert bodies(ledger, "s") == ["a", "b"]


def test_a_finished_transaction_cannot_be_used_again(ledger):
    with ledger.writing("s") as tx:
        pass
    for late in (lambda: tx.append(origin("s"), ["late"]), lambda: tx.store(b"late"), lambda: tx.connection):
        with pytest.raises(Unavailable):
            late()


def test_an_upload_is_stored_once_under_its_hash(ledger):
    for content in (b"", bytes(range(256)) * 20_000):
        for stream in ("a", "b"):
            with ledger.writing(stream) as tx:
                assert tx.store(content) == tx.store(content) == sha256(content).hexdigest()
        assert ledger.upload(sha256(content).hexdigest()) == content


def test_streams_are_listed_by_their_literal_prefix(ledger):
    names = ["access/a", "trial", "trial/A", "trial/a", "trial/a b", "trial/a%", "trial/é", "trial0"]
    for name in reversed(names):
        append(ledger, name, "x", "y")
    assert ledger.streams("") == names
    assert ledger.streams("trial/") == names[2:7]
    assert ledger.streams("trial/a%") == ["trial/a%"]
    assert ledger.streams("trial_") == []


def test_a_result_left_half_read_blocks_no_writer(ledger):
    append(ledger, "s", "a", "b", "c")
    with ledger.connected() as connection:
        result = connection.execute(text("SELECT * FROM events"))
        result.fetchone()
    with ledger.connected():
        assert append(ledger, "s", "d").seq == 4


def test_damaged_bytes_in_sqlite_reach_the_reader_as_text(on_sqlite):
    append(on_sqlite, "s", "a", "b", "c")
    drop_trigger(on_sqlite, "events_no_update")
    execute(on_sqlite, "UPDATE events SET body = x'62ff' WHERE seq = 2")
    assert bodies(on_sqlite, "s") == ["a", "b\ufffd", "c"]


def test_a_writer_finds_the_head_of_a_stream_whatever_its_name(ledger):
    name = "trial/O'Neil é \\ 5% %s :x"
    append(ledger, name, "a")
    append(ledger, name, "b")
    assert list(ledger.read(name)) == list(chained(name, "ab"))

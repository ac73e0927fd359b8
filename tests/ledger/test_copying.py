from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from equipoise.errors import Conflict
from equipoise.ledger.copying import copy
from equipoise.ledger.schema import upgrade
from equipoise.ledger.store import Ledger
from tests.ledger.writes import append, drop_trigger, execute

AT = datetime(2027, 1, 2, 3, 4, 5, 6, tzinfo=UTC)
metadata = sa.MetaData()
owners = sa.Table("z_owners", metadata, sa.Column("id", sa.Integer, primary_key=True))
notes = sa.Table(
    "notes",
    metadata,
    sa.Column("owner", sa.ForeignKey(owners.c.id)),
    sa.Column("at", sa.DateTime(timezone=True)),
    sa.Column("done", sa.Boolean),
    sa.Column("content", sa.LargeBinary),
)


@pytest.fixture(params=["sqlite", "postgres"])
def target(request, tmp_path):
    url = f"sqlite:///{tmp_path / 'copy.db'}"
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").new_database()
    upgrade(url)
    with Ledger(url) as opened:
        yield opened


def test_a_copy_holds_every_table_as_it_stood_while_writers_go_on(ledger, target, monkeypatch):
    for each in (ledger, target):
        with each.writing("s") as tx:
            metadata.create_all(tx.connection)
    append(ledger, "a", *map(str, range(1234)))
    with ledger.writing("b") as tx:
        tx.append(tx.head, ["é"])
        digest = tx.store(b"\0file")
        tx.connection.execute(owners.insert())
        tx.connection.execute(notes.insert(), [{"owner": 1, "at": AT, "done": True, "content": b"\0"}] * 1001)
    before = {stream: list(ledger.read(stream)) for stream in "ab"}
    real_read = ledger.read

    def write_and_read(*arguments, **options):
        with ledger.writing("b") as tx:
            tx.append(tx.head, ["meanwhile"])
            tx.connection.execute(owners.insert())
        return real_read(*arguments, **options)

    monkeypatch.setattr(ledger, "read", write_and_read)
    copy(ledger, target)

    assert ledger.head("b").seq == 3
    assert {stream: list(target.read(stream)) for stream in target.streams("")} == before
    assert target.upload(digest) == b"\0file"
    with target.writing("s") as tx:
        rows = tx.connection.execute(notes.select()).all()
        assert [(o, at.replace(tzinfo=UTC), d, c) for o, at, d, c in rows] == [(1, AT, True, b"\0")] * 1001
        assert tx.connection.execute(owners.insert()).inserted_primary_key == (2,)


def test_a_database_that_holds_data_is_not_copied_into(on_sqlite, target):
    append(target, "kept", "x")
    with pytest.raises(Conflict, match="already holds data"):
        copy(on_sqlite, target)


def test_a_stream_with_a_gap_is_copied_as_it_is_and_the_copy_is_guarded(on_sqlite, target):
    append(on_sqlite, "b", "x", "y", "z")
    drop_trigger(on_sqlite, "events_no_delete")
    execute(on_sqlite, "DELETE FROM events WHERE seq = 2")
    copy(on_sqlite, target)
    assert [record[:2] for record in target.read("b")] == [(1, "x"), (3, "z")]
    assert target.head("b") == on_sqlite.head("b")
    assert target.missing_guards() == []

import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from equipoise.errors import Conflict, Refused, Unavailable
from equipoise.ledger import database, failures
from equipoise.ledger.schema import upgrade
from equipoise.ledger.store import Ledger
from tests.ledger.faults import SECRET, failing
from tests.ledger.writes import append, bodies, execute


@contextmanager
def refused(words, kind=Unavailable):
    """A refusal that says these words, and from which no secret can be reached."""
    with pytest.raises(kind, match=words) as caught:
        yield
    assert SECRET not in repr(caught.value)
    assert caught.value.__cause__ is None
    assert caught.value.__context__ is None


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(failures, "PATIENCE_SECONDS", 0.1)


@pytest.mark.parametrize("reply_lost", [False, True])
def test_whichever_statement_fails_all_or_nothing_is_stored(ledger, reply_lost):
    execute(ledger, "CREATE TABLE notes (note TEXT)")

    def write(stream):
        with ledger.writing(stream) as tx:
            tx.store(stream.encode())
            head = tx.append(tx.head, [SECRET] * 101)
            tx.connection.execute(text("INSERT INTO notes VALUES (:note)"), {"note": SECRET})
            tx.append(head, [SECRET])

    def counts():
        with ledger.connected() as connection:
            return [connection.scalar(text(f"SELECT count(*) FROM {t}")) for t in ("events", "uploads", "notes")]

    with failing(ledger) as seen:
        write("rehearsal")
    assert len(seen.statements) >= 7
    for number, statement in enumerate(seen.statements):
        with refused("same request again"), failing(ledger, number, reply_lost=reply_lost):
            write("s")
        assert counts() == ([204, 2, 2] if reply_lost and statement == "COMMIT" else [102, 1, 1])
        assert ledger.engine.pool.checkedout() == 0


def test_a_failure_that_the_caller_swallows_still_commits_nothing(ledger):
    with (
        refused("nothing of this request"),
        ledger.writing("s") as tx,
        failing(ledger, 1),
        suppress(DBAPIError),
    ):
        tx.append(tx.head, ["x"] * 1400)
    assert bodies(ledger, "s") == []


def test_an_aborted_postgres_transaction_is_not_taken_for_committed(on_postgres):
    with refused("nothing of this request"), on_postgres.writing("s") as tx, suppress(DBAPIError):
        tx.append(tx.head, ["x"])
        tx.connection.execute(text("SELECT 1 / 0"))


def test_a_broken_constraint_quotes_no_row(ledger):
    execute(ledger, "CREATE TABLE notes (note TEXT PRIMARY KEY)")
    with refused("contradicts", Conflict), ledger.writing("s") as tx:
        tx.connection.execute(text("INSERT INTO notes VALUES (:note)"), [{"note": SECRET}] * 2)


def test_a_lock_that_is_never_released_ends_in_a_refusal(impatient, ledger):
    with ledger.writing("s"), refused("busy"):
        append(ledger, "s", SECRET)
    assert append(ledger, "s", "a").seq == 1


def test_a_commit_that_a_reader_blocks_leaves_no_open_transaction(impatient, on_sqlite):
    append(on_sqlite, "s", "a")
    with on_sqlite.connected() as reader:
        on_sqlite.database.begin_snapshot(reader)
        reader.scalar(text("SELECT count(*) FROM events"))
        with refused("busy"):
            append(on_sqlite, "s", "never committed")
        assert bodies(on_sqlite, "s") == ["a"]
    assert append(on_sqlite, "s", "b").seq == 2


def test_an_exhausted_pool_ends_in_a_refusal(impatient, monkeypatch, database_url):
    monkeypatch.setattr(database, "POOL_SIZE", 2)
    upgrade(database_url)
    with Ledger(database_url) as ledger, ledger.connected(), ledger.connected(), refused("in use"):
        ledger.head("s")


def test_an_emergency_has_connections_of_its_own_and_soon_gives_up_on_a_lock(monkeypatch, database_url):
    monkeypatch.setattr(database, "POOL_SIZE", 1)
    monkeypatch.setattr(failures, "PATIENCE_SECONDS", 10_000)
    upgrade(database_url)
    with Ledger(database_url) as ledger, ledger.writing("s"), ledger.emergency():
        assert ledger.head("s").seq == 0
        with refused("busy"):
            append(ledger, "s", "a")


def test_a_missing_file_is_not_created(tmp_path):
    with refused("equipoise init"):
        Ledger(f"sqlite:///{tmp_path}/ledger.db").head("s")
    with pytest.raises(Unavailable, match="Check its folder"):
        upgrade(f"sqlite:///{tmp_path}/absent/ledger.db")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("pragma", "words"), [("max_page_count = 1", "disk space"), ("query_only = 1", "read-only")])
def test_a_full_or_read_only_file_loses_nothing(on_sqlite, pragma, words):
    append(on_sqlite, "s", "a")
    for write in (lambda: append(on_sqlite, "s", SECRET * 100_000), on_sqlite.check_writable):
        with on_sqlite.connected() as connection:
            connection.execute(text(f"PRAGMA {pragma}"))
        with refused(words):
            write()
    assert bodies(on_sqlite, "s") == ["a"]


def test_a_file_that_was_replaced_while_open_takes_no_write_that_would_be_lost(on_sqlite):
    append(on_sqlite, "s", "a")
    path = on_sqlite.database.path
    path.write_bytes(path.rename(path.with_name("old.db")).read_bytes())
    with refused("moved"):
        append(on_sqlite, "s", "b")
    assert append(on_sqlite, "s", "b").seq == 2


@pytest.mark.parametrize("intact", [0, 4096])
def test_a_damaged_file_is_called_damaged(on_sqlite, intact):
    append(on_sqlite, "s", SECRET)
    on_sqlite.close()
    content = on_sqlite.database.path.read_bytes()
    on_sqlite.database.path.write_bytes(content[:intact].ljust(len(content), b"\xff"))
    with refused("restore the latest backup"):
        on_sqlite.head("s")


def test_the_pool_heals_after_the_server_crashes(postgres, on_postgres):
    append(on_postgres, "s", "acknowledged")
    with ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(on_postgres.connected())
    try:
        with refused("cannot be reached"), on_postgres.writing("s") as tx:
            tx.append(tx.head, [SECRET])
            postgres.halt("immediate")
        with refused("cannot be reached"):
            on_postgres.head("s")
    finally:
        postgres.start()
    with ExitStack() as stack:
        for _ in range(5):
            assert stack.enter_context(on_postgres.connected()).scalar(text("SELECT 1")) == 1
    append(on_postgres, "s", "after")
    assert bodies(on_postgres, "s") == ["acknowledged", "after"]


def test_a_refused_login_names_its_cause_and_no_password(postgres):
    with refused("user and password"):
        Ledger(postgres.url().replace(postgres.password, SECRET)).head("s")
    with refused("no database of that name"):
        Ledger(postgres.url("absent")).head("s")


def test_a_nul_character_cannot_cut_a_name_short_in_postgres(on_postgres):
    with refused("NUL", Refused):
        on_postgres.head("s\0t")


def test_no_body_reaches_the_log_of_the_server(postgres, on_postgres):
    execute(on_postgres, "ALTER TABLE events ADD CHECK (1 / (seq - 1) = 0)")
    with refused("22012", Refused):
        append(on_postgres, "s", "arm=active")
    assert "INSERT INTO events" in postgres.log.read_text()
    assert "arm=active" not in postgres.log.read_text()


@pytest.mark.parametrize(
    "url", [SECRET, f"mysql://u:{SECRET}@127.0.0.1/d", f"postgresql://u:p@127.0.0.1:{SECRET}/d", "sqlite://"]
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with refused("URL", Refused):
        Ledger(url)


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "equipoise.ledger.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(Refused, match=r"equipoise\[postgres\]"):
        Ledger("postgres://127.0.0.1/trials")

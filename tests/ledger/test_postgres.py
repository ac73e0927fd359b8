"""What differs from one PostgreSQL installation to the next: poolers, encodings, TLS, logging and failovers."""

import os
import shutil
import signal
import subprocess

import psycopg
import pytest
from sqlalchemy import text

from equipoise.errors import Refused, Unavailable
from equipoise.ledger import postgres as driver
from equipoise.ledger.schema import require_current, upgrade
from equipoise.ledger.store import Ledger
from tests.daemon.serving import eventually
from tests.databases import PostgresServer, free_port, missing
from tests.ledger.writes import append, bodies


def test_a_backend_that_hangs_ends_in_a_refusal_and_the_next_request_works(on_postgres, monkeypatch):
    monkeypatch.setattr(driver, "SILENCE_SECONDS", 0.5)
    with on_postgres.connected() as connection:
        backend = connection.scalar(text("SELECT pg_backend_pid()"))
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(Unavailable, match="before it answered"):
            on_postgres.head("s")
        monkeypatch.undo()
        assert append(on_postgres, "s", "a").seq == 1
    finally:
        os.kill(backend, signal.SIGCONT)


def test_a_database_that_is_not_utf8_is_refused(postgres):
    postgres.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(Refused, match="encoding is LATIN1"):
        upgrade(postgres.url("latin"))
    with Ledger(postgres.url("latin")) as ledger, pytest.raises(Refused, match="encoding is LATIN1"):
        require_current(ledger)


def test_a_url_may_list_several_hosts(postgres, postgres_url, on_postgres):
    append(on_postgres, "s", "a")
    with Ledger(postgres_url.replace("@", f"@127.0.0.1:{free_port()},") + "?target_session_attrs=read-write") as ledger:
        assert bodies(ledger, "s") == ["a"]


@pytest.mark.parametrize(
    ("settings", "logs"),
    [
        ([], False),
        (["log_statement = 'all'"], True),
        (["log_min_duration_statement = 100"], True),
        (["log_statement = 'all'", "log_parameter_max_length = 0"], False),
    ],
)
def test_a_server_that_would_log_values_is_noticed(postgres, postgres_url, settings, logs):
    for setting in settings:
        postgres.execute(f"ALTER DATABASE {postgres_url.rsplit('/', 1)[1]} SET {setting}")
    with Ledger(postgres_url) as ledger:
        assert ledger.logs_parameters() is logs


def test_behind_pgbouncer_two_nodes_share_one_connection_and_leave_no_setting_on_it(postgres, postgres_url):
    if not (pgbouncer := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        missing("PgBouncer is not installed")
    port, config = free_port(), postgres.folder / "pgbouncer.ini"
    config.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres password={postgres.password}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 1\n"
    )
    url = postgres_url.replace(f":{postgres.port}/", f":{port}/")
    with subprocess.Popen([pgbouncer, config], stderr=subprocess.PIPE, **postgres.account) as pooler:
        try:
            next(line for line in pooler.stderr if b"process up" in line)
            upgrade(url)
            with Ledger(url) as one, Ledger(url) as other:
                for number in range(8):
                    append(one, "s", f"{number}"), append(other, "s", "x", "y")
                assert len(bodies(one, "s")) == 24
            with psycopg.connect(url) as neighbour:
                changed = "SELECT name FROM pg_settings WHERE name ~ 'scan|timeout|jit' AND source = 'session'"
                assert neighbour.execute(changed).fetchall() == []
        finally:
            pooler.kill()


def test_a_standby_has_no_timeline_until_its_promotion_raises_it(on_sqlite):
    assert on_sqlite.timeline() is None
    with PostgresServer() as server, Ledger(server.url()) as ledger:
        upgrade(server.url())
        append(ledger, "s", "a")
        with ledger.writing("s") as old, ledger.writing("new") as new:
            assert ledger.timeline() == old.timeline == new.timeline == 1
        server.halt()
        (server.folder / "data" / "standby.signal").touch(0o644)
        server.start()
        assert (ledger.timeline(), bodies(ledger, "s")) == (None, ["a"])
        with pytest.raises(Unavailable, match="read-only"):
            ledger.check_writable()
        server.execute("SELECT pg_promote()")
        with ledger.writing("s") as transaction:
            assert ledger.timeline() == transaction.timeline == 2
        ledger.check_writable()


def test_a_failure_of_tls_names_its_cause(postgres, tmp_path):
    def refusal(query):
        with Ledger(f"{postgres.url()}?{query}") as ledger, pytest.raises(Unavailable) as caught:
            ledger.head("s")
        return caught.value.code

    assert refusal("sslmode=require") == "no_tls"
    key, certificate = (postgres.folder / "data" / name for name in ("server.key", "server.crt"))
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=another.example"]
    subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True, **postgres.account)
    try:
        postgres.execute("ALTER SYSTEM SET ssl = on")
        postgres.execute("SELECT pg_reload_conf()")
        eventually(lambda: refusal("sslmode=require") != "no_tls")
        assert refusal(f"sslmode=verify-full&sslrootcert={tmp_path}/absent") == "no_root_certificate"
        assert refusal(f"sslmode=verify-full&sslrootcert={certificate}") == "certificate"
    finally:
        postgres.execute("ALTER SYSTEM RESET ssl")
        postgres.execute("SELECT pg_reload_conf()")


def test_an_emergency_gives_up_sooner_on_a_write_and_not_on_a_read(on_postgres, monkeypatch):
    monkeypatch.setattr(driver, "EMERGENCY_SILENCE_SECONDS", 0.1)
    slow = text("SELECT 1 FROM pg_sleep(0.4)")
    with on_postgres.emergency():
        with pytest.raises(Unavailable, match="before it answered"), on_postgres.writing("s") as transaction:
            transaction.connection.execute(slow)
        monkeypatch.undo()
        append(on_postgres, "t", "a")
        monkeypatch.setattr(driver, "EMERGENCY_SILENCE_SECONDS", 0.1)
        with on_postgres.connected() as connection:
            assert connection.scalar(slow) == 1

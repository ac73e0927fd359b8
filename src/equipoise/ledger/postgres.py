"""PostgreSQL: durable commits, a lock for each stream, and a time limit on every wait.

Nothing is set or prepared for a whole session, so that a pooler such as PgBouncer may share the server's
connections between clients.
"""

import selectors
import time
from collections.abc import Generator
from functools import lru_cache
from hashlib import sha256
from typing import Any, Self, cast

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, Connection, Engine, Integer, create_engine, event, literal_column, make_url, select, text
from sqlalchemy.exc import ArgumentError, DisconnectionError

from equipoise.errors import Refused
from equipoise.ledger import failures, statements
from equipoise.ledger.chain import Record

SILENCE_SECONDS = 20.0
EMERGENCY_SILENCE_SECONDS = 2.0
"""For an emergency's write, which can be logged later. Its reads wait the full time, since the arm depends on them."""

_CONNECTION_DEFAULTS: dict[str, Any] = {
    "application_name": "equipoise",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_TIMELINE = """CASE WHEN NOT pg_is_in_recovery()
    THEN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::integer END"""
# Under any stricter isolation, the statement after the lock would not see what its last holder wrote.
# The keepalives free the lock of a node that vanished. The trigger on events keeps its query plan, and is held
# to the primary key, because a plan from when the table was small would scan all of it for every append.
_LOCK = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = {milliseconds};
    SET LOCAL tcp_keepalives_idle = 10; SET LOCAL tcp_keepalives_interval = 5; SET LOCAL tcp_keepalives_count = 4;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
    SELECT pg_advisory_xact_lock({key}),
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)
"""
_LOGS_PARAMETERS = text("""
    SELECT current_setting('log_parameter_max_length_on_error') <> '0'
        OR current_setting('log_parameter_max_length') <> '0' AND (
            current_setting('log_statement') IN ('mod', 'all')
            OR current_setting('log_min_duration_statement') <> '-1'
            OR current_setting('log_min_duration_sample') <> '-1'
            OR current_setting('log_transaction_sample_rate') <> '0')
""")
_CAUSES = {  # By SQLSTATE, or by its first two characters.
    "08": "unreachable",
    "22": "value",
    "23": "constraint",
    "25006": "read_only",
    "25P02": "abandoned",
    "28": "login",
    "40": "busy",
    "42501": "privilege",
    "42703": "schema",
    "42P01": "schema",
    "53": "full",
    "53300": "busy",
    "54": "value",
    "55P03": "busy",
    "57": "unreachable",
    "57014": "busy",
    "58": "disk",
    "XX001": "corrupt",
    "XX002": "corrupt",
}
_CAUSES_AT_LOGIN = {  # libpq gives no SQLSTATE for a connection that was refused.
    "root certificate file": "no_root_certificate",
    "certificate": "certificate",
    "does not support SSL": "no_tls",
    "password": "login",
    "pg_hba.conf": "login",
    'role "': "login",
    'database "': "no_database",
    "too many": "busy",
}


class Postgres:
    """A database on a server, which must exist already."""

    Error = psycopg.Error
    timeline = literal_column(_TIMELINE, Integer)

    def __init__(self, url: str, lock_seconds: float, *, emergency: bool, **options: Any) -> None:
        self._lock_seconds, self._emergency = lock_seconds, emergency
        self._cached_statements = lru_cache(256)(self._lock_and_read_statements)
        try:
            self.engine: Engine = create_engine(_parse(url), use_native_hstore=False, **options)
        except (ArgumentError, ValueError, psycopg.Error):
            example = "postgresql://USER:PASSWORD@HOST:PORT/NAME"
            failures.raise_alone(Refused(f"The database URL is malformed. Write it as {example}."))
        event.listen(self.engine, "do_connect", _connect)
        event.listen(self.engine, "checkout", _replace_if_closed)
        event.listen(self.engine, "checkout", _end_emergency_write)

    def create(self) -> None:
        """Making a database is left to the server's administrator."""

    def is_absent(self) -> bool:
        return False

    def require_utf8(self, connection: Connection) -> None:
        if (encoding := connection.scalar(text("SHOW server_encoding"))) != "UTF8":
            raise Refused(
                f"The database's encoding is {encoding}, which cannot hold every name and reason. Create one with "
                "`createdb --encoding UTF8 --template template0`, and move any data there with pg_dump."
            )

    def lock(self, connection: Connection, name: str, *, bulk: bool) -> None:
        """Begins the transaction and takes the lock, in one round trip."""
        connection.exec_driver_sql(self._lock_statements(name))

    def lock_stream(self, connection: Connection, stream: str) -> tuple[list[Record], int | None]:
        """Lock a stream, and return its last event, if any, and the timeline. This takes one round trip.

        The last event is read by a statement of its own, which therefore sees what the lock's last holder wrote.
        """
        if self._emergency:
            cast("_Connection", connection.connection.driver_connection).in_emergency_write = True
        found = connection.exec_driver_sql(self._cached_statements(stream)).first()
        return ([found[:3]], found[3]) if found else ([], connection.scalar(select(self.timeline)))

    def _lock_statements(self, name: str) -> str:
        key = int.from_bytes(sha256(name.encode()).digest()[:8], signed=True)
        return _LOCK.format(milliseconds=round(1000 * self._lock_seconds), key=key)

    def _lock_and_read_statements(self, stream: str) -> str:
        """Several statements can be sent at once only without parameters, so SQLAlchemy quotes the name."""
        last = statements.LAST.add_columns(self.timeline).params(stream=stream)
        return f"{self._lock_statements(stream)}; {last.compile(self.engine, compile_kwargs={'literal_binds': True})}"

    def begin_snapshot(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def logs_parameters(self, connection: Connection) -> bool:
        return bool(connection.scalar(_LOGS_PARAMETERS))

    def explain(self, error: BaseException) -> Refused:
        if state := getattr(error, "sqlstate", None):
            return failures.refusal(_CAUSES.get(state) or _CAUSES.get(state[:2], "other"), f"SQLSTATE {state}")
        if isinstance(error, psycopg.DataError):
            return failures.refusal("value")
        causes = (cause for words, cause in _CAUSES_AT_LOGIN.items() if words in str(error))
        return failures.refusal(next(causes, "unreachable"))


def _parse(url: str) -> URL:
    try:
        return make_url(url).set(drivername="postgresql+psycopg")
    except ValueError:  # SQLAlchemy does not read libpq's host1:port,host2:port
        return URL.create("postgresql+psycopg", query={key: str(value) for key, value in conninfo_to_dict(url).items()})


def _connect(dialect: object, entry: object, arguments: list[Any], given: dict[str, Any]) -> "_Connection":
    own: dict[str, Any] = {
        "autocommit": True,
        "client_encoding": "utf8",
        "prepare_threshold": None,
        "cursor_factory": _Cursor,
    }
    return _Connection.connect(*arguments, **(_CONNECTION_DEFAULTS | given | own))


def _replace_if_closed(connection: "_Connection", *_: object) -> None:
    """Have the pool replace a closed connection. A server says when it hangs up, so this needs no round trip."""
    if not connection.closed:
        with selectors.PollSelector() as selector:
            selector.register(connection.fileno(), selectors.EVENT_READ)
            if not selector.select(0):
                return
    raise DisconnectionError("The server closed the connection.")


def _end_emergency_write(connection: "_Connection", *_: object) -> None:
    connection.in_emergency_write = False


class _Cursor(psycopg.Cursor[Any]):
    """When several statements are sent at once, it gives the rows of the last."""

    def execute(self, *arguments: Any, **options: Any) -> Self:
        super().execute(*arguments, **options)
        while self.nextset():
            pass
        return self


class _Connection(psycopg.Connection[Any]):
    """Gives up on a server that has gone silent. Keepalives do not notice one that hangs on its disk."""

    in_emergency_write = False

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._until_silence(gen), *arguments, **options)

    def _until_silence(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Wrap psycopg's generator. It is sent the socket's readiness, or ten times a second that there is none."""
        seconds = EMERGENCY_SILENCE_SECONDS if self.in_emergency_write else SILENCE_SECONDS
        ready, heard_at = None, time.monotonic()
        while time.monotonic() < heard_at + seconds:
            try:
                ready = yield steps.send(ready)
            except StopIteration as finished:
                return finished.value
            if ready:
                heard_at = time.monotonic()
        self.close()
        raise psycopg.OperationalError("The server does not answer.")

"""Opening either kind of database, and using its connections so that every failure comes out as a refusal."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from sqlalchemy import Connection, event, exc
from sqlalchemy.engine import ExceptionContext

from equipoise.errors import Refused
from equipoise.ledger import failures
from equipoise.ledger.sqlite import SQLite

if TYPE_CHECKING:
    from equipoise.ledger.postgres import Postgres

Database: TypeAlias = "SQLite | Postgres"

POOL_SIZE = 20
EMERGENCY_POOL_SIZE = 8
EMERGENCY_LOCK_SECONDS = 0.4


def open_database(url: str, *, emergency: bool = False) -> Database:
    """Connects only when first used. All that follows `sqlite:///` is the file's path, as it stands."""
    lock_seconds = EMERGENCY_LOCK_SECONDS if emergency else failures.PATIENCE_SECONDS
    options = {
        "pool_size": EMERGENCY_POOL_SIZE if emergency else POOL_SIZE,
        "max_overflow": 0,
        "pool_timeout": failures.PATIENCE_SECONDS,
        "pool_use_lifo": True,
        "hide_parameters": True,
    }
    scheme, _, rest = url.partition("://")
    database: Database
    if scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        database = SQLite(Path(rest[1:]), lock_seconds, **options)
    elif scheme in ("postgresql", "postgres", "postgresql+psycopg"):
        try:
            from equipoise.ledger.postgres import Postgres
        except ImportError:
            raise Refused("PostgreSQL needs its driver. Run: pip install 'equipoise[postgres]'") from None
        database = Postgres(f"postgresql://{rest}", lock_seconds, emergency=emergency, **options)
    else:
        raise Refused("The database URL must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/NAME.")
    event.listen(database.engine, "handle_error", _close_after_failure)
    return database


@contextmanager
def connected(database: Database) -> Iterator[Connection]:
    """A connection for reading. Each statement is a transaction of its own, and so takes one round trip."""
    try:
        with database.engine.connect() as connection:
            yield connection
    except exc.TimeoutError:
        failures.raise_alone(failures.refusal("busy", "every connection is in use"))
    except exc.PendingRollbackError:
        failures.raise_alone(failures.refusal("abandoned"))
    except exc.DBAPIError as error:
        failures.raise_alone(database.explain(error.orig or error))
    except database.Error as error:
        failures.raise_alone(database.explain(error))


@contextmanager
def committing(database: Database) -> Iterator[Connection]:
    """A connection on which the caller takes a write lock. A clean exit commits, unless any statement failed."""
    with connected(database) as connection:
        yield connection
        if connection.invalidated:  # the caller caught a failure and went on
            raise failures.refusal("abandoned")
        connection.commit()


@contextmanager
def locked(database: Database, name: str, *, bulk: bool = False) -> Iterator[Connection]:
    """A transaction under the write lock of that name.

    A `bulk` write uses bounded memory, but on SQLite it shuts readers out until it ends.
    """
    with committing(database) as connection:
        database.lock(connection, name, bulk=bulk)
        yield connection


def _close_after_failure(context: ExceptionContext) -> None:
    """Discard a connection after any failure, so that half a transaction is never committed or left open."""
    context.invalidate_pool_on_disconnect = context.is_disconnect
    context.is_disconnect = True

"""Making and checking the schema. Only Alembic's migrations make one."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from equipoise.errors import Refused
from equipoise.ledger.database import locked
from equipoise.ledger.store import Ledger

_PACKAGE = Path(__file__).resolve().parents[1]
_IN_WHEEL = _PACKAGE / "migrations"
MIGRATIONS = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parents[1] / "migrations"

_alembic_in_use = threading.Lock()  # Alembic keeps the running migration in module globals.


def upgrade(url: str, revision: str = "head") -> None:
    """Create or migrate the schema, in one transaction and under a lock against other upgrades."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with Ledger(url) as ledger, _alembic_in_use:
        ledger.database.create()
        with locked(ledger.database, "equipoise schema") as connection:
            ledger.database.require_utf8(connection)
            _refuse_if_unknown(_stored_revision(connection))
            config.attributes["connection"] = connection
            command.upgrade(config, revision)


def require_current(ledger: Ledger) -> None:
    """Refuse any schema but this version's own, and say what to run."""
    found, newest = revision_of(ledger), known_revisions()[-1]
    if found != newest:
        raise Refused(
            f"The database's schema ({found}) is older than this version of Equipoise needs ({newest})."
            " Run `equipoise db upgrade`."
        )


def is_absent(ledger: Ledger) -> bool:
    """Whether there is no schema at all yet. A database that cannot be reached is refused instead."""
    return _find_revision(ledger) is None


def revision_of(ledger: Ledger) -> str:
    """The revision of the ledger's schema. An absent or unknown one is refused."""
    found = _find_revision(ledger)
    if found is None:
        raise Refused("The database has not been set up. Run `equipoise init`.")
    _refuse_if_unknown(found)
    return found


def known_revisions() -> list[str]:
    """The revisions, oldest first. They are read from the migrations' file names, so Alembic need not be loaded."""
    return sorted(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9][0-9][0-9][0-9]_*.py"))


def _find_revision(ledger: Ledger) -> str | None:
    if ledger.database.is_absent():
        return None
    with ledger.connected() as connection:
        ledger.database.require_utf8(connection)
        return _stored_revision(connection)


def _stored_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT max(version_num) FROM alembic_version"))
    return revision


def _refuse_if_unknown(revision: str | None) -> None:
    if revision is not None and revision not in known_revisions():
        raise Refused(f"The database's schema ({revision}) is unknown to this version. Install a newer Equipoise.")

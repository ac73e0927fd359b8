"""The triggers that keep events and uploads append-only, and the check that they are still in force.

The first migration installs exactly this text, so a change here needs a migration of its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, text

_SQLITE = {
    name: f"CREATE TRIGGER {name} BEFORE {when} BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
    for name, when in {
        "events_no_update": "UPDATE ON events",
        "events_no_delete": "DELETE ON events",
        "uploads_no_update": "UPDATE ON uploads",
        "uploads_no_delete": "DELETE ON uploads",
        # INSERT OR REPLACE fires neither of those, and can name its victim by key or by rowid.
        "events_in_order": "INSERT ON events"
        " WHEN NEW.seq IS NOT 1 + coalesce((SELECT max(seq) FROM events WHERE stream = NEW.stream), 0)"
        " OR EXISTS (SELECT 1 FROM events WHERE rowid = NEW.rowid)",
        "uploads_no_replace": "INSERT ON uploads"
        " WHEN EXISTS (SELECT 1 FROM uploads WHERE hash = NEW.hash OR rowid = NEW.rowid)",
    }.items()
}

_REFUSE = "RAISE EXCEPTION 'the ledger is append-only' USING ERRCODE = 'integrity_constraint_violation';"
_FUNCTIONS = {
    "ledger_refuse": f"BEGIN {_REFUSE} END",
    "ledger_require_next": "BEGIN IF NEW.seq <> 1 + coalesce("
    "(SELECT seq FROM events WHERE stream = NEW.stream ORDER BY seq DESC LIMIT 1), 0)"
    f" THEN {_REFUSE} END IF; RETURN NEW; END",
}
_POSTGRES = {
    name: (
        table,
        function,
        f"CREATE TRIGGER {name} BEFORE {action} ON {table} FOR EACH {unit} EXECUTE FUNCTION {function}()",
    )
    for name, action, table, unit, function in [
        ("events_no_update", "UPDATE", "events", "ROW", "ledger_refuse"),
        ("events_no_delete", "DELETE", "events", "ROW", "ledger_refuse"),
        ("events_no_truncate", "TRUNCATE", "events", "STATEMENT", "ledger_refuse"),
        ("events_in_order", "INSERT", "events", "ROW", "ledger_require_next"),
        ("uploads_no_update", "UPDATE", "uploads", "ROW", "ledger_refuse"),
        ("uploads_no_delete", "DELETE", "uploads", "ROW", "ledger_refuse"),
        ("uploads_no_truncate", "TRUNCATE", "uploads", "STATEMENT", "ledger_refuse"),
    ]
}

# Each gives a trigger's name, whether it always fires, and its definition.
_FOUND_IN_SQLITE = text(
    "SELECT name, 1, sql FROM sqlite_master WHERE type = 'trigger' AND lower(tbl_name) IN ('events', 'uploads')"
)
_FOUND_IN_POSTGRES = text(
    "SELECT tgname, tgenabled = 'A', pg_get_triggerdef(t.oid, true) || prosrc"
    " FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid"
    " WHERE tgrelid IN (to_regclass('events'), to_regclass('uploads')) AND NOT tgisinternal"
)


def definitions(dialect: str) -> list[str]:
    """The statements that install every guard."""
    if dialect == "sqlite":
        return list(_SQLITE.values())
    statements = [
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $${body}$$" for name, body in _FUNCTIONS.items()
    ]
    for name, (table, _, sql) in _POSTGRES.items():
        # Without ALWAYS, a session in replica mode would pass the trigger by.
        statements += [sql, f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}"]
    return statements


@contextmanager
def allowing_gaps(connection: Connection) -> Iterator[None]:
    """Suspend the trigger that keeps events in order, within one transaction. Only the tables' owner can."""
    if connection.dialect.name == "sqlite":
        suspend, restore = "DROP TRIGGER events_in_order", _SQLITE["events_in_order"]
    else:
        suspend, restore = (f"ALTER TABLE events {to} TRIGGER events_in_order" for to in ("DISABLE", "ENABLE ALWAYS"))
    connection.execute(text(suspend))
    yield
    connection.execute(text(restore))


def missing(connection: Connection) -> list[str]:
    """Returns a sentence for each trigger that is absent, disabled, altered, or not part of the schema."""
    if connection.dialect.name == "sqlite":
        query, expected = _FOUND_IN_SQLITE, _SQLITE
    else:
        query = _FOUND_IN_POSTGRES
        expected = {name: sql + _FUNCTIONS[function] for name, (_, function, sql) in _POSTGRES.items()}
    found = connection.execute(query).all()
    faults = dict.fromkeys(expected.keys() - {name for name, _, _ in found}, "is absent")
    for name, enabled, definition in found:
        if name not in expected:
            faults[name] = "is not one of Equipoise's, and could change what is stored"
        elif definition != expected[name]:
            faults[name] = "has been altered"
        elif not enabled:
            faults[name] = "is disabled for some or all sessions"
    return [f"The trigger {name} {fault}." for name, fault in sorted(faults.items())]

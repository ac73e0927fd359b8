"""The connector's working state: triggers that wait, what it last saw of each record, and its progress.

None of this is part of the trial's record. It is kept in the database so that any node can carry on.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, column, exists, func, select, table

from equipoise.design import Value
from equipoise.service.alerts import Alert, enqueue
from equipoise.service.home import Home

MOST_TRIGGERS = 1000
LEASE_SECONDS = 90

connections = table("redcap_connections", *map(column, ("trial", "trigger_key", "holder", "renewed_at", "progress")))
records = table("redcap_records", *map(column, ("trial", "record", "seen", "problems")))
triggers = table("redcap_triggers", *map(column, ("trial", "record")))

Kind = Literal["refused", "renamed", "absent", "unmatched", "moved", "differs", "unusable", "unwritten"]


class Problem(Struct, frozen=True):
    """`message` gives the cause and what to do. It never holds an arm."""

    record: str
    kind: Kind
    message: str


class Seen(Struct, omit_defaults=True):
    """The assignment that a record was last matched with, and the values on which it and the log last agreed.

    `refusal` is why the trial refused the record's request. It is kept until that request has been emptied in REDCap.
    """

    seq: int = 0
    receipt: str = ""
    values: dict[str, Value | None] = {}
    refusal: str = ""


class SyncState(Struct, frozen=True):
    """`read_up_to` is on REDCap's clock. `fault` says why the latest run stopped, if it did."""

    read_up_to: datetime | None = None
    polled_at: datetime | None = None
    reconciled_at: datetime | None = None
    triggered_at: datetime | None = None
    fault: str | None = None


def connected_trials(home: Home) -> dict[str, bool]:
    """Each connected trial, and whether it has triggers that wait."""
    query = select(connections.c.trial, exists().where(triggers.c.trial == connections.c.trial))
    with home.ledger.connected() as connection:
        return {trial: bool(waits) for trial, waits in connection.execute(query)}


class Store:
    """Reads and writes the connector's working state for one trial."""

    def __init__(self, home: Home, trial: str) -> None:
        self._home, self._trial = home, trial
        self._holder = secrets.token_hex(16)
        self._row = connections.c.trial == trial

    def open(self, *, same_project: bool) -> None:
        """Set up a connection, keeping the trigger's key if there is one. The next poll then reads every record."""
        with self._writing() as connection:
            if not connection.execute(connections.update().where(self._row), {"progress": "{}"}).rowcount:
                key = secrets.token_urlsafe(24)
                connection.execute(connections.insert().values(trial=self._trial, trigger_key=key, progress="{}"))
            if not same_project:
                connection.execute(records.delete().where(records.c.trial == self._trial))

    def close(self) -> None:
        with self._writing() as connection:
            for each in (connections, triggers):
                connection.execute(each.delete().where(each.c.trial == self._trial))

    def trigger_key(self) -> str | None:
        with self._home.ledger.connected() as connection:
            key: str | None = connection.scalar(select(connections.c.trigger_key).where(self._row))
        return key

    def add_trigger(self, record: str) -> None:
        """Queue a record, unless it is queued already. Past the limit a trigger is dropped, and left to the poll."""
        with self._writing() as connection:
            waiting = connection.scalars(select(triggers.c.record).where(triggers.c.trial == self._trial)).all()
            if record not in waiting and len(waiting) < MOST_TRIGGERS:
                connection.execute(triggers.insert().values(trial=self._trial, record=record))

    def take_triggers(self) -> list[str]:
        if not connected_trials(self._home).get(self._trial):
            return []
        with self._writing() as connection:
            taken = triggers.delete().where(triggers.c.trial == self._trial).returning(triggers.c.record)
            return list(connection.scalars(taken))

    def take_lease(self) -> bool:
        """Take or renew the right to run. The lease expires, so a node that has died does not keep it."""
        now = self._home.clock().timestamp()
        free = connections.c.holder.is_(None) | (func.abs(connections.c.renewed_at - now) > LEASE_SECONDS)
        taking = connections.update().where(self._row, free | (connections.c.holder == self._holder))
        with self._writing() as connection:
            return bool(connection.execute(taking.values(holder=self._holder, renewed_at=now)).rowcount)

    def release_lease(self) -> None:
        with self._writing() as connection:
            held = connections.update().where(self._row, connections.c.holder == self._holder)
            connection.execute(held.values(holder=None))

    def progress(self) -> SyncState:
        with self._home.ledger.connected() as connection:
            return self._progress(connection)

    def note(self, **changes: datetime | str | None) -> None:
        """Update the progress. A fault that follows a sound run raises an alert."""
        with self._writing() as connection:
            before = self._progress(connection)
            after = msgspec.structs.replace(before, **changes)
            connection.execute(connections.update().where(self._row).values(progress=_text(after)))
            if after.fault and not before.fault:
                self._alert(connection, "redcap-fault", f"The REDCap connector has stopped. {after.fault}")

    def seen(self, names: Sequence[str]) -> dict[str, Seen]:
        query = select(records.c.record, records.c.seen).where(
            records.c.trial == self._trial, records.c.record.in_(names)
        )
        with self._home.ledger.connected() as connection:
            stored = {row.record: row.seen for row in connection.execute(query)}
        return {name: msgspec.json.decode(stored.get(name, "{}"), type=Seen) for name in names}

    def save(self, seen: Mapping[str, Seen], problems: Iterable[Problem]) -> None:
        """Replace what is known of these records, and their problems. A record's first problem raises an alert."""
        listed: dict[str, list[Problem]] = {}
        for problem in problems:
            listed.setdefault(problem.record, []).append(problem)
        new = {name: (_text(each), _text(listed[name]) if name in listed else None) for name, each in seen.items()}
        in_trial = records.c.trial == self._trial
        with self._home.ledger.connected() as connection:
            stored = connection.execute(select(records).where(in_trial, records.c.record.in_(new)))
            old = {row.record: (row.seen, row.problems) for row in stored}
        nothing = ("{}", None)
        changed = {name: row for name, row in new.items() if row != old.get(name, nothing)}
        if not changed:
            return
        with self._writing() as connection:
            connection.execute(records.delete().where(in_trial, records.c.record.in_(changed)))
            rows = [
                {"trial": self._trial, "record": name, "seen": text, "problems": faults}
                for name, (text, faults) in changed.items()
            ]
            connection.execute(records.insert(), rows)
            if any(old.get(name, nothing)[1] is None for name in listed.keys() & new):
                self._alert(connection, "redcap-records", "Records in REDCap need attention. See the REDCap page.")

    def problems(self) -> list[Problem]:
        query = select(records.c.problems).where(records.c.trial == self._trial, records.c.problems.is_not(None))
        with self._home.ledger.connected() as connection:
            texts = connection.scalars(query.order_by(records.c.record)).all()
        return [problem for text in texts for problem in msgspec.json.decode(text, type=list[Problem])]

    def _progress(self, connection: Connection) -> SyncState:
        text = connection.scalar(select(connections.c.progress).where(self._row))
        return msgspec.json.decode(text or "{}", type=SyncState)

    def _alert(self, connection: Connection, kind: str, message: str) -> None:
        enqueue(connection, [Alert(kind, "operators", message, self._trial)], self._home.clock())

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._home.ledger.writing(f"redcap/{self._trial}") as transaction:
            yield transaction.connection


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()

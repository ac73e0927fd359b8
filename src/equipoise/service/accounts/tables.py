"""The tables that hold credentials, which stay out of the log."""

from typing import Any

from sqlalchemy import Boolean, ColumnElement, Connection, TableClause, column, select, table

from equipoise.ledger.envelope import EventData
from equipoise.service.accounts import events as ev

passwords = table("passwords", column("account"), column("hash"))
tokens = table("tokens", column("digest"), column("id"))
attempts = table("attempts", column("digest"), column("count"), column("last_at"))
second_factors = table("second_factors", *map(column, ("account", "secret", "last_step", "recovery_codes")))
sessions = table(
    "sessions",
    *map(column, ("digest", "account", "epoch", "started_at", "seen_at", "enrolment")),
    column("verified", Boolean),
)

Credential = dict[str, Any]


def credential_of(connection: Connection, data: EventData) -> Credential | None:
    """The stored row that an event set or changed, if it is about a credential."""
    if place := _place(data):
        row = connection.execute(select(place[0]).where(place[1])).mappings().first()
        return dict(row) if row else None
    return None


def store_credential(connection: Connection, data: EventData, credential: Credential | None) -> None:
    """Replace the row that an event is about. With no `credential`, delete it."""
    if place := _place(data):
        connection.execute(place[0].delete().where(place[1]))
        if credential:
            connection.execute(place[0].insert().values(credential))


def _place(data: EventData) -> tuple[TableClause, ColumnElement[bool]] | None:
    match data:
        case ev.PasswordSet():
            return passwords, passwords.c.account == data.account
        case ev.TokenIssued():
            return tokens, tokens.c.id == data.token
        case ev.SecondFactorEnrolled() | ev.RecoveryCodeUsed() | ev.SecondFactorReset():
            return second_factors, second_factors.c.account == data.account
    return None

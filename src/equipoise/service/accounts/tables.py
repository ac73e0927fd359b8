"""The tables that hold credentials, which stay out of the log."""

from hashlib import sha256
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
"""One row of `passwords`, `tokens` or `second_factors`."""


def digest_of(secret: str) -> str:
    return sha256(secret.encode(errors="surrogatepass")).hexdigest()


def credential_of(connection: Connection, data: EventData) -> Credential | None:
    """The stored row that an event set or changed, if it is about a credential."""
    if (found := _table_and_row(data)) is None:
        return None
    stored_in, is_the_row = found
    row = connection.execute(select(stored_in).where(is_the_row)).mappings().first()
    return dict(row) if row else None


def store_credential(connection: Connection, data: EventData, credential: Credential | None) -> None:
    """Replace the row that an event is about. With no `credential`, delete it."""
    if found := _table_and_row(data):
        stored_in, is_the_row = found
        connection.execute(stored_in.delete().where(is_the_row))
        if credential:
            connection.execute(stored_in.insert().values(credential))


def _table_and_row(data: EventData) -> tuple[TableClause, ColumnElement[bool]] | None:
    match data:
        case ev.PasswordSet():
            return passwords, passwords.c.account == data.account
        case ev.TokenIssued():
            return tokens, tokens.c.id == data.token
        case ev.SecondFactorEnrolled() | ev.RecoveryCodeUsed() | ev.SecondFactorReset():
            return second_factors, second_factors.c.account == data.account
    return None

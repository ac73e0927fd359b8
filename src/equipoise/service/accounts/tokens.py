"""API tokens. The database holds only their SHA-256."""

import secrets
from hashlib import sha256

from sqlalchemy import Connection, select

from equipoise.ledger.store import Ledger
from equipoise.service.accounts.tables import tokens

DEFAULT_DAYS, LONGEST_DAYS = 90, 731


def digest_of(secret: str) -> str:
    return sha256(secret.encode(errors="surrogatepass")).hexdigest()


def new_token(connection: Connection) -> tuple[str, str]:
    """Returns its public id and its secret. The prefix lets a scanner find one that was leaked."""
    token_id = secrets.token_hex(6)
    secret = f"equipoise_{token_id}_{secrets.token_hex(32)}"
    connection.execute(tokens.insert().values(digest=digest_of(secret), id=token_id))
    return token_id, secret


def token_id(ledger: Ledger, digest: str) -> str | None:
    with ledger.connected() as connection:
        found: str | None = connection.scalar(select(tokens.c.id).where(tokens.c.digest == digest))
    return found

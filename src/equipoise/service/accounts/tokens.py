"""Issuing, listing and revoking API tokens. The database holds only the SHA-256 of each."""

import secrets
from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import Connection

from equipoise.errors import Conflict, Forbidden, NotFound, Refused
from equipoise.service.accounts import events as ev
from equipoise.service.accounts import tables
from equipoise.service.accounts.credentials import Credentials
from equipoise.service.accounts.directory import Account, Directory, Token
from equipoise.service.accounts.guards import (
    is_self,
    require_admin_or_self,
    require_second_factor,
)
from equipoise.service.accounts.store import Events
from equipoise.service.permissions import Action, Caller
from equipoise.trial.text import clean_name

DEFAULT_DAYS, LONGEST_DAYS = 90, 731


class NewToken(Struct, frozen=True):
    """A token that has just been issued. Its secret, `token`, cannot be shown again."""

    token: str
    id: str
    account: str
    expires_at: datetime


class TokenManagement(Credentials):
    def create_token(
        self, caller: Caller, name: str, *, days: float = DEFAULT_DAYS, label: str | None = None
    ) -> NewToken:
        """Issue a token. A caller must `sign` to get one for their own account.

        An administrator can issue one only for an account that has no password, which is a program's account.
        """
        require_admin_or_self(caller, name)
        require_second_factor(caller)
        own = is_self(caller, name)
        if own and caller.signer is None:
            message = "A new token needs your password, and one that you chose yourself."
            raise Forbidden(message, code="unsigned", field="password")
        if not 0 < days <= LONGEST_DAYS:
            raise Refused(f"A token must last for more than 0 and at most {LONGEST_DAYS} days.", field="days")
        label = clean_name("label", label, "label") if label else None
        made: list[NewToken] = []

        def command(directory: Directory, connection: Connection, now: datetime) -> Events:
            account = directory.known(name)
            if account.disabled:
                raise Conflict(f"The account {account.name} is disabled.", code="account_disabled")
            if account.has_password and not own and caller.grants is not None:
                raise Forbidden(f"{account.name} has a password, and so makes their own tokens.", code="has_password")
            token_id, secret = _store_new_token(connection)
            made.append(NewToken(secret, token_id, account.name, now + timedelta(days=days)))
            yield ev.TokenIssued(account.name, token_id, made[0].expires_at, label)

        if not self._store.write(caller, command):
            message = "That token was issued, and cannot be shown again. Revoke it, and ask for another."
            raise Conflict(message, code="already_sent")
        return made[0]

    def tokens(self, caller: Caller, name: str | None = None) -> list[Token]:
        """One account's tokens, or everyone's. Oldest first, the expired and revoked included."""
        require_admin_or_self(caller, name)
        with self._store.current() as directory:
            owner = None if name is None else directory.known(name).name
            return [token for token in directory.tokens.values() if owner in (None, token.account)]

    def revoke_token(self, caller: Caller, token_id: str) -> Token:
        def find_token(directory: Directory) -> Token:
            token = directory.tokens.get(token_id)
            if token is None or not (is_self(caller, token.account) or caller.may(Action.ADMINISTER, None)):
                raise NotFound("There is no token with that id.", code="unknown_token", field="token")
            return token

        def command(directory: Directory, *_: object) -> Events:
            if not (token := find_token(directory)).revoked:
                yield ev.TokenRevoked(token.account, token.id)

        self._store.write(caller, command)
        with self._store.current() as directory:
            if not (token := find_token(directory)).revoked:
                raise Conflict("That request was already sent for another token.", code="already_sent")
        return token


def revoking_tokens(directory: Directory, account: Account) -> Events:
    """The events that revoke all of an account's tokens."""
    for token in directory.tokens.values():
        if token.account == account.name and not token.revoked:
            yield ev.TokenRevoked(account.name, token.id)


def _store_new_token(connection: Connection) -> tuple[str, str]:
    """Returns the token's public id and its secret. The secret's prefix lets a scanner find one that was leaked."""
    token_id = secrets.token_hex(6)
    secret = f"equipoise_{token_id}_{secrets.token_hex(32)}"
    connection.execute(tables.tokens.insert().values(digest=tables.digest_of(secret), id=token_id))
    return token_id, secret

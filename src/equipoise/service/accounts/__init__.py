"""Accounts, their roles, their passwords and their tokens. Each method takes the acting Caller first."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import Connection

from equipoise.errors import Conflict, Forbidden, NotFound, Refused
from equipoise.service.accounts import log, passwords, tokens
from equipoise.service.accounts.credentials import Credentials
from equipoise.service.accounts.log import Account, AccountFact, Change, Directory, Token
from equipoise.service.accounts.roles import checked_grant, granting, revoking
from equipoise.service.permissions import Action, Caller, Grant
from equipoise.service.store.pending_write import SYSTEM
from equipoise.trial.text import clean_name, folded


class NewToken(Struct, frozen=True):
    """`token` is shown this once."""

    token: str
    id: str
    account: str
    expires_at: datetime


class Accounts(Credentials):
    """Keep one for the life of a process: it caches the directory. Threads may share it."""

    def add_user(
        self,
        caller: Caller,
        name: str,
        grants: Iterable[Grant] = (),
        *,
        full_name: str | None = None,
        password: str | None = None,
    ) -> Account:
        """Signatures carry the `full_name`. Without a password an account can hold tokens, but cannot sign."""
        caller.require(Action.ADMINISTER, None)
        name = clean_name("account name", name)
        if not re.fullmatch(r"\w[\w.@+-]*", name):
            raise Refused("An account name is made of letters, digits and . _ @ + -, and starts with no punctuation.")
        added = log.AccountAdded(name, clean_name("full name", full_name) if full_name else None)
        trials = self._home.trial_ids()
        checked = [checked_grant(grant, trials) for grant in grants]
        hashed = None if password is None else passwords.hash_new(name, password)

        def command(directory: Directory, connection: Connection, now: datetime) -> Iterator[AccountFact]:
            if directory.find(name) or folded(name) == SYSTEM.name:
                raise Conflict(f"The name {name} is taken. A name is never given out twice.")
            yield added
            yield from granting(Account(name, None, now), checked)
            if hashed:
                passwords.keep(connection, name, hashed)
                yield log.PasswordSet(name, temporary=caller.grants is not None)

        self._store.write(caller, command)
        return self.user(caller, name)

    def user(self, caller: Caller, name: str) -> Account:
        require_admin_or_self(caller, name)
        with self._store.current() as directory:
            return directory.known(name)

    def users(self, caller: Caller) -> list[Account]:
        caller.require(Action.ADMINISTER, None)
        with self._store.current() as directory:
            return [account for _, account in sorted(directory.accounts.items())]

    def grant(self, caller: Caller, name: str, grant: Grant) -> Account:
        """The trial need not have started. Sites are added to those that the account has."""
        _require_admin_of_another(caller, name, "change their own roles")
        checked = checked_grant(grant, self._home.trial_ids())
        self._store.write(caller, lambda directory, *_: granting(directory.known(name), [checked]))
        return self.user(caller, name)

    def revoke(self, caller: Caller, name: str, grant: Grant) -> Account:
        """At the given sites, or with none given, everywhere."""
        _require_admin_of_another(caller, name, "change their own roles")
        self._store.write(caller, lambda directory, *_: [revoking(directory.known(name), grant)])
        return self.user(caller, name)

    def disable(self, caller: Caller, name: str) -> Account:
        """Its sessions end and its tokens are revoked, for good."""
        _require_admin_of_another(caller, name, "disable their own account")

        def command(directory: Directory, *_: object) -> Iterator[AccountFact]:
            if not (account := directory.known(name)).disabled:
                yield from _revoking_tokens(directory, account)
                yield log.AccountDisabled(account.name)

        self._store.write(caller, command)
        return self.user(caller, name)

    def enable(self, caller: Caller, name: str) -> Account:
        """This also lifts a lock-out."""
        _require_admin_of_another(caller, name, "enable their own account")

        def command(directory: Directory, connection: Connection, _: datetime) -> Iterator[AccountFact]:
            account = directory.known(name)
            passwords.lift_lock_out(connection, account.name)
            yield log.AccountEnabled(account.name)

        self._store.write(caller, command)
        return self.user(caller, name)

    def set_password(self, caller: Caller, name: str, password: str) -> Account:
        """It ends the account's sessions. An administrator's choice is temporary, and revokes the tokens too."""
        _require_admin_of_another(caller, name, "reset their own password: change it, with the present one")
        return self._set_password(caller, name, password, temporary=caller.grants is not None)

    def change_password(self, caller: Caller, password: str, new_password: str) -> Account:
        """The caller's own. It ends all of their console sessions."""
        account = self._confirmed(caller, password)
        if new_password == password:
            raise Refused("The new password must differ from the present one.")
        return self._set_password(caller, account.name, new_password, temporary=False)

    def create_token(
        self, caller: Caller, name: str, *, days: float = tokens.DEFAULT_DAYS, label: str | None = None
    ) -> NewToken:
        """One's own needs `sign`. An administrator issues them only for programs: accounts with no password."""
        require_admin_or_self(caller, name)
        own = _is_self(caller, name)
        if own and caller.signer is None:
            raise Forbidden("A new token needs your password, and one that you chose yourself.")
        if not 0 < days <= tokens.LONGEST_DAYS:
            raise Refused(f"A token must last for more than 0 and at most {tokens.LONGEST_DAYS} days.")
        label = clean_name("label", label) if label else None
        made: list[NewToken] = []

        def command(directory: Directory, connection: Connection, now: datetime) -> Iterator[AccountFact]:
            account = directory.known(name)
            if account.disabled:
                raise Conflict(f"The account {account.name} is disabled.")
            if account.has_password and not own and caller.grants is not None:
                raise Forbidden(f"{account.name} has a password, and so makes their own tokens.")
            token_id, secret = tokens.new_token(connection)
            made.append(NewToken(secret, token_id, account.name, now + timedelta(days=days)))
            yield log.TokenIssued(account.name, token_id, made[0].expires_at, label)

        self._store.write(caller, command)
        if not made:
            raise Conflict("That token was issued, and cannot be shown again. Revoke it, and ask for another.")
        return made[0]

    def tokens(self, caller: Caller, name: str | None = None) -> list[Token]:
        """One account's, or everyone's. Oldest first, the expired and revoked included."""
        require_admin_or_self(caller, name)
        with self._store.current() as directory:
            owner = None if name is None else directory.known(name).name
            return [token for token in directory.tokens.values() if owner in (None, token.account)]

    def revoke_token(self, caller: Caller, token_id: str) -> Token:
        def command(directory: Directory, *_: object) -> Iterator[AccountFact]:
            token = directory.tokens.get(token_id)
            if token is None or not (_is_self(caller, token.account) or caller.may(Action.ADMINISTER, None)):
                raise NotFound("There is no token with that id.")
            if not token.revoked:
                yield log.TokenRevoked(token.account, token.id)

        self._store.write(caller, command)
        with self._store.current() as directory:
            return directory.tokens[token_id]

    def history(self, caller: Caller, name: str | None = None) -> list[Change]:
        """Every change to one account, or to all. Oldest first."""
        require_admin_or_self(caller, name)
        with self._store.current() as directory:
            owner = None if name is None else directory.known(name).name
            return [change for change in directory.changes if owner in (None, change.data.account)]

    def trial_history(self, caller: Caller, trial: str) -> list[Change]:
        """For those who oversee a trial: all that was done to any account that ever had a role in it."""
        caller.require(Action.OVERSEE, trial)
        with self._store.current() as directory:
            changes = list(directory.changes)
        names = {change.data.account for change in changes if getattr(change.data, "trial", None) == trial}
        return [c for c in changes if c.data.account in names and getattr(c.data, "trial", None) in (None, trial)]

    def _set_password(self, caller: Caller, name: str, password: str, *, temporary: bool) -> Account:
        hashed = passwords.hash_new(name, password)

        def command(directory: Directory, connection: Connection, now: datetime) -> Iterator[AccountFact]:
            account = directory.known(name)
            passwords.keep(connection, account.name, hashed)
            if temporary:
                yield from _revoking_tokens(directory, account)
            yield log.PasswordSet(account.name, temporary)

        self._store.write(caller, command)
        return self.user(caller, name)


def _revoking_tokens(directory: Directory, account: Account) -> Iterator[AccountFact]:
    for token in directory.tokens.values():
        if token.account == account.name and not token.revoked:
            yield log.TokenRevoked(account.name, token.id)


def _is_self(caller: Caller, name: str | None) -> bool:
    """The home's owner has no account, even if one bears their name."""
    return caller.grants is not None and name is not None and folded(caller.name) == folded(name)


def require_admin_or_self(caller: Caller, name: str | None) -> None:
    if not _is_self(caller, name):
        caller.require(Action.ADMINISTER, None)


def _require_admin_of_another(caller: Caller, name: str, deed: str) -> None:
    caller.require(Action.ADMINISTER, None)
    if _is_self(caller, name):
        raise Forbidden(f"An administrator may not {deed}.")

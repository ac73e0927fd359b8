"""Adding accounts, and changing their details, their passwords and whether they are enabled."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime

from msgspec.structs import replace
from sqlalchemy import Connection

from equipoise.errors import Conflict, Forbidden, Refused
from equipoise.service.accounts import events as ev
from equipoise.service.accounts import passwords, roles, second_factor
from equipoise.service.accounts.credentials import Credentials
from equipoise.service.accounts.directory import Account, Directory
from equipoise.service.accounts.guards import (
    is_self,
    require_admin_of_another,
    require_admin_or_self,
    require_second_factor,
)
from equipoise.service.accounts.store import Command, Events
from equipoise.service.accounts.tables import store_credential
from equipoise.service.accounts.tokens import revoking_tokens
from equipoise.service.permissions import Action, Caller, Grant
from equipoise.service.store.pending_write import SYSTEM
from equipoise.trial.text import clean_name, folded


class UserManagement(Credentials):
    def add_user(
        self,
        caller: Caller,
        name: str,
        grants: Iterable[Grant] = (),
        *,
        full_name: str | None = None,
        contact: str | None = None,
        password: str | None = None,
        before_start: bool = False,
        waive_second_factor: bool = False,
    ) -> Account:
        """Add an account. It can sign only if it has a `full_name` and a `password`.

        `before_start` allows roles in a trial that has not started. Only the home folder's user can waive the second
        factor.
        """
        caller.require(Action.OPERATE if waive_second_factor else Action.ADMINISTER, None)
        name = clean_name("account name", name, "name")
        if not re.fullmatch(r"\w[\w.@+-]*", name):
            message = "An account name is made of letters, digits and . _ @ + -, and starts with no punctuation."
            raise Refused(message, field="name")
        added = ev.AccountAdded(name, *_clean_details(full_name, contact), waive_second_factor)
        checked = [self._checked_grant(caller, grant, before_start=before_start) for grant in grants]
        hashed = None if password is None else passwords.hash_new(name, password, "password")

        def command(directory: Directory, connection: Connection, now: datetime) -> Events:
            if directory.find(name) or folded(name) == SYSTEM.name:
                message = f"The name {name} is taken. A name is never given out twice."
                raise Conflict(message, code="name_taken", field="name")
            yield added
            yield from roles.granting(Account(name, None, now), checked, now, None)
            if hashed:
                yield self._new_password(connection, name, hashed, temporary=caller.grants is not None)

        def is_done(account: Account) -> bool:
            return not password or self._has_password(caller, account, password)

        return self._change(caller, name, command, is_done)

    def user(self, caller: Caller, name: str) -> Account:
        require_admin_or_self(caller, name)
        with self._store.current() as directory:
            account = directory.known(name)
        return self._with_locks([account])[0]

    def users(self, caller: Caller) -> list[Account]:
        caller.require(Action.ADMINISTER, None)
        with self._store.current() as directory:
            accounts = [account for _, account in sorted(directory.accounts.items())]
        return self._with_locks(accounts)

    def set_details(
        self, caller: Caller, name: str, *, full_name: str | None = None, contact: str | None = None
    ) -> Account:
        """Change an account's full name or contact. Only someone else can change a full name once it is set.

        None leaves a detail as it is, and an empty `contact` removes it.
        """
        require_admin_or_self(caller, name)
        require_second_factor(caller)
        new_name, new_contact = _clean_details(full_name, contact)

        def wanted(account: Account) -> tuple[str | None, str | None]:
            return new_name or account.full_name, account.contact if contact is None else new_contact

        def is_done(account: Account) -> bool:
            return wanted(account) == (account.full_name, account.contact)

        def command(directory: Directory, *_: object) -> Events:
            account = directory.known(name)
            if is_self(caller, name) and account.full_name not in (None, wanted(account)[0]):
                message = "Your signatures carry your full name, so ask an administrator to change it."
                raise Forbidden(message, code="own_account", field="full_name")
            if not is_done(account):
                yield ev.DetailsChanged(account.name, *wanted(account))

        return self._change(caller, name, command, is_done)

    def disable(self, caller: Caller, name: str) -> Account:
        """Disable an account. Its sessions end, and its tokens are revoked permanently."""
        require_admin_of_another(caller, name, "disable their own account")

        def command(directory: Directory, *_: object) -> Events:
            if not (account := directory.known(name)).disabled:
                yield from revoking_tokens(directory, account)
                yield ev.AccountDisabled(account.name)

        return self._change(caller, name, command, lambda account: account.disabled)

    def enable(self, caller: Caller, name: str) -> Account:
        """Enable an account again. This also lifts a lock-out that came from wrong passwords."""
        require_admin_of_another(caller, name, "enable their own account")

        def command(directory: Directory, connection: Connection, _: datetime) -> Events:
            account = directory.known(name)
            self._attempts.lift_lock_out(connection, account.name)
            yield ev.AccountEnabled(account.name)

        return self._change(caller, name, command, lambda account: account.state == "active")

    def set_password(self, caller: Caller, name: str, password: str, *, keep_tokens: bool = False) -> Account:
        """Set someone else's password. This ends their sessions and tokens, and keeps their second factor.

        A password that an administrator sets is temporary. Only the home folder's user can `keep_tokens`.
        """
        require_admin_of_another(caller, name, "reset their own password: change it, with the present one")
        temporary = caller.grants is not None
        hashed = passwords.hash_new(name, password, "password")
        return self._set_password(
            caller, name, password, hashed, temporary=temporary, keep_tokens=keep_tokens and not temporary
        )

    def change_password(
        self, caller: Caller, password: str, new_password: str, *, keep_tokens: bool = False
    ) -> Account:
        """Change the caller's own password. This ends their sessions, and their tokens unless they `keep_tokens`."""
        account = self._confirmed(caller, password)
        if new_password == password:
            message = "The new password must differ from the present one."
            raise Refused(message, code="weak_password", field="new_password")
        hashed = passwords.hash_new(account.name, new_password, "new_password")
        return self._set_password(caller, account.name, new_password, hashed, temporary=False, keep_tokens=keep_tokens)

    def reset_second_factor(self, caller: Caller, name: str) -> Account:
        """Remove a second factor. One administrator asks, and another completes it. The home folder needs one call."""
        require_admin_of_another(caller, name, "reset their own second factor")
        return self._change(
            caller,
            name,
            lambda directory, connection, _: second_factor.reset(directory, connection, caller, directory.known(name)),
            lambda account: not account.has_second_factor or account.second_factor_reset_by == caller.name,
        )

    def already_sent(self, caller: Caller) -> bool:
        """Whether the caller's idempotency key has been used for any change to the accounts."""
        with self._store.current() as directory:
            return caller.request is not None and (caller.name, caller.request[0]) in directory.requests

    def _change(
        self,
        caller: Caller,
        name: str,
        command: Command,
        is_done: Callable[[Account], bool],
        signed_as: Action | None = None,
    ) -> Account:
        """Run the command, and return the account as it then is.

        A request that is sent again changes nothing. It is refused unless `is_done` finds the account as the request
        asks.
        """
        written = self._store.write(caller, command, signed_as)
        account = self.user(caller, name)
        if not written and not is_done(account):
            raise Conflict(
                f"That request was already sent, so nothing was changed this time. The account {account.name} is "
                f"{account.state}, and is not as this request asks. Make the change again as a new request.",
                code="already_sent",
            )
        return account

    def _checked_grant(self, caller: Caller, grant: Grant, *, before_start: bool) -> Grant:
        return roles.checked_grant(self._home, grant, before_start=before_start or caller.grants is None)

    def _with_locks(self, accounts: list[Account]) -> list[Account]:
        locks = self._attempts.locked_until(account.name for account in accounts)
        return [replace(account, locked_until=locks.get(account.name)) for account in accounts]

    def _set_password(
        self, caller: Caller, name: str, password: str, hashed: str, *, temporary: bool, keep_tokens: bool
    ) -> Account:
        def command(directory: Directory, connection: Connection, _: datetime) -> Events:
            account = directory.known(name)
            if not keep_tokens:
                yield from revoking_tokens(directory, account)
            yield self._new_password(connection, account.name, hashed, temporary=temporary)

        return self._change(caller, name, command, lambda account: self._has_password(caller, account, password))

    def _has_password(self, caller: Caller, account: Account, password: str) -> bool:
        """Whether this is the account's password, for a request that is sent again.

        Once the owner has chosen a password, an administrator always gets False, and so cannot use this to test
        guesses.
        """
        may_know = account.must_change_password or caller.grants is None or is_self(caller, account.name)
        return may_know and passwords.matches(self._store, account.name, password)

    def _new_password(self, connection: Connection, account: str, hashed: str, *, temporary: bool) -> ev.PasswordSet:
        event = ev.PasswordSet(account, temporary)
        store_credential(connection, event, {"account": account, "hash": hashed})
        self._attempts.lift_lock_out(connection, account)
        return event


def _clean_details(full_name: str | None, contact: str | None) -> tuple[str | None, str | None]:
    return (
        clean_name("full name", full_name, "full_name") if full_name else None,
        clean_name("contact", contact, "contact") if contact else None,
    )

"""Accounts, their roles, their passwords and their tokens. Each method takes the acting Caller first."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from equipoise.errors import Conflict, Forbidden, NotFound, Refused
from equipoise.service.accounts import events as ev
from equipoise.service.accounts import history, passwords, roles, second_factor, tokens
from equipoise.service.accounts.credentials import Credentials
from equipoise.service.accounts.log import Account, Change, Directory, Token
from equipoise.service.accounts.roles import Contact
from equipoise.service.accounts.store import Command
from equipoise.service.accounts.tables import store_credential
from equipoise.service.permissions import BLINDED_ROLES, UNBLINDED_ROLES, Action, Caller, Grant
from equipoise.service.store.pending_write import SYSTEM
from equipoise.trial.text import clean_name, clean_reason, folded

Events = Iterator[ev.AccountEvent]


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
        contact: str | None = None,
        password: str | None = None,
        before_start: bool = False,
        waive_second_factor: bool = False,
    ) -> Account:
        """Signing needs a `full_name` and a `password`. Only the home folder can waive the second factor."""
        caller.require(Action.OPERATE if waive_second_factor else Action.ADMINISTER, None)
        name = clean_name("account name", name, "name")
        if not re.fullmatch(r"\w[\w.@+-]*", name):
            message = "An account name is made of letters, digits and . _ @ + -, and starts with no punctuation."
            raise Refused(message, field="name")
        added = ev.AccountAdded(name, *_details(full_name, contact), waive_second_factor)
        checked = [self._checked(caller, grant, before_start=before_start) for grant in grants]
        hashed = None if password is None else passwords.hash_new(name, password, "password")

        def command(directory: Directory, connection: Connection, now: datetime) -> Events:
            if directory.find(name) or folded(name) == SYSTEM.name:
                message = f"The name {name} is taken. A name is never given out twice."
                raise Conflict(message, code="name_taken", field="name")
            yield added
            yield from roles.granting(Account(name, None, now), checked, now, None)
            if hashed:
                yield self._new_password(connection, name, hashed, temporary=caller.grants is not None)

        return self._change(caller, name, command, lambda account: not password or self._has(caller, account, password))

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
        """None leaves a detail as it is, and an empty `contact` removes it. Nobody changes their own full name."""
        require_admin_or_self(caller, name)
        _require_second_factor(caller)
        new_name, new_contact = _details(full_name, contact)

        def wanted(account: Account) -> tuple[str | None, str | None]:
            return new_name or account.full_name, account.contact if contact is None else new_contact

        def holds(account: Account) -> bool:
            return wanted(account) == (account.full_name, account.contact)

        def command(directory: Directory, *_: object) -> Events:
            account = directory.known(name)
            if _is_self(caller, name) and account.full_name not in (None, wanted(account)[0]):
                message = "Your signatures carry your full name, so ask an administrator to change it."
                raise Forbidden(message, code="own_account", field="full_name")
            if not holds(account):
                yield ev.DetailsChanged(account.name, *wanted(account))

        return self._change(caller, name, command, holds)

    def grant(
        self, caller: Caller, name: str, grant: Grant, *, reason: str | None = None, before_start: bool = False
    ) -> Account:
        """Add a role or sites, or change their end date.

        A blinded role for someone who has read the trial's unblinded data needs a `reason` and a signature.
        """
        _require_admin_of_another(caller, name, "change their own roles")
        checked = self._checked(caller, grant, before_start=before_start)
        blinded_in = checked.trial if checked.role in BLINDED_ROLES else None
        has_read = blinded_in is not None and self._has_read_unblinded(name, blinded_in)
        reason = clean_reason(reason) if reason else None

        def command(directory: Directory, _: Connection, now: datetime) -> Events:
            for event in roles.granting(directory.known(name), [checked], now, reason):
                if has_read and not reason:
                    message = f"{name} has read unblinded data of {blinded_in}. A blinded role needs a signed reason."
                    raise Conflict(message, code="has_read_unblinded", field="reason")
                yield event

        signed_as = Action.GRANT_AFTER_UNBLINDING if has_read and reason else None
        return self._change(caller, name, command, lambda account: all(roles.places_held(account, checked)), signed_as)

    def revoke(self, caller: Caller, name: str, grant: Grant) -> Account:
        """Take a role away at the given sites, or with none given, everywhere."""
        _require_admin_of_another(caller, name, "change their own roles")
        return self._change(
            caller,
            name,
            lambda directory, *_: [roles.revoking(directory.known(name), grant)],
            lambda account: not any(roles.places_held(account, grant)),
        )

    def disable(self, caller: Caller, name: str) -> Account:
        """Keep an account out. Its sessions end and its tokens are revoked, for good."""
        _require_admin_of_another(caller, name, "disable their own account")

        def command(directory: Directory, *_: object) -> Events:
            if not (account := directory.known(name)).disabled:
                yield from _revoking_tokens(directory, account)
                yield ev.AccountDisabled(account.name)

        return self._change(caller, name, command, lambda account: account.disabled)

    def enable(self, caller: Caller, name: str) -> Account:
        """Let an account in again. This also lifts a lock-out that came from wrong passwords."""
        _require_admin_of_another(caller, name, "enable their own account")

        def command(directory: Directory, connection: Connection, _: datetime) -> Events:
            account = directory.known(name)
            self._attempts.lift_lock_out(connection, account.name)
            yield ev.AccountEnabled(account.name)

        return self._change(caller, name, command, lambda account: account.state == "active")

    def set_password(self, caller: Caller, name: str, password: str, *, keep_tokens: bool = False) -> Account:
        """End the account's sessions and tokens, and leave its second factor. An administrator's choice is temporary.

        Only the home folder can `keep_tokens`.
        """
        _require_admin_of_another(caller, name, "reset their own password: change it, with the present one")
        temporary = caller.grants is not None
        hashed = passwords.hash_new(name, password, "password")
        return self._set_password(caller, name, password, hashed, temporary, keep_tokens and not temporary)

    def change_password(
        self, caller: Caller, password: str, new_password: str, *, keep_tokens: bool = False
    ) -> Account:
        """Change the caller's own. It ends their console sessions, and their tokens unless they `keep_tokens`."""
        account = self._confirmed(caller, password)
        if new_password == password:
            message = "The new password must differ from the present one."
            raise Refused(message, code="weak_password", field="new_password")
        hashed = passwords.hash_new(account.name, new_password, "new_password")
        return self._set_password(caller, account.name, new_password, hashed, False, keep_tokens)

    def reset_second_factor(self, caller: Caller, name: str) -> Account:
        """One administrator's call asks for the reset, and another's completes it. The home folder needs one call."""
        _require_admin_of_another(caller, name, "reset their own second factor")
        return self._change(
            caller,
            name,
            lambda directory, connection, _: second_factor.reset(directory, connection, caller, directory.known(name)),
            lambda account: not account.has_second_factor or account.second_factor_reset_by == caller.name,
        )

    def create_token(
        self, caller: Caller, name: str, *, days: float = tokens.DEFAULT_DAYS, label: str | None = None
    ) -> NewToken:
        """One's own needs `sign`. An administrator issues them only for programs: accounts with no password."""
        require_admin_or_self(caller, name)
        _require_second_factor(caller)
        own = _is_self(caller, name)
        if own and caller.signer is None:
            message = "A new token needs your password, and one that you chose yourself."
            raise Forbidden(message, code="unsigned", field="password")
        if not 0 < days <= tokens.LONGEST_DAYS:
            raise Refused(f"A token must last for more than 0 and at most {tokens.LONGEST_DAYS} days.", field="days")
        label = clean_name("label", label, "label") if label else None
        made: list[NewToken] = []

        def command(directory: Directory, connection: Connection, now: datetime) -> Events:
            account = directory.known(name)
            if account.disabled:
                raise Conflict(f"The account {account.name} is disabled.", code="account_disabled")
            if account.has_password and not own and caller.grants is not None:
                raise Forbidden(f"{account.name} has a password, and so makes their own tokens.", code="has_password")
            token_id, secret = tokens.new_token(connection)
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
        def allowed(directory: Directory) -> Token:
            token = directory.tokens.get(token_id)
            if token is None or not (_is_self(caller, token.account) or caller.may(Action.ADMINISTER, None)):
                raise NotFound("There is no token with that id.", code="unknown_token", field="token")
            return token

        def command(directory: Directory, *_: object) -> Events:
            if not (token := allowed(directory)).revoked:
                yield ev.TokenRevoked(token.account, token.id)

        self._store.write(caller, command)
        with self._store.current() as directory:
            if not (token := allowed(directory)).revoked:
                raise Conflict("That request was already sent for another token.", code="already_sent")
        return token

    def history(self, caller: Caller, name: str | None = None) -> list[Change]:
        """Every change to one account, or to all. Oldest first."""
        require_admin_or_self(caller, name)
        with self._store.current() as directory:
            owner = None if name is None else directory.known(name).name
            return [change for change in directory.changes if owner in (None, change.data.account)]

    def trial_history(self, caller: Caller, trial: str) -> list[Change]:
        """For those who oversee a trial: every change to any account that ever had a role in it."""
        caller.require(Action.OVERSEE, trial)
        with self._store.current() as directory:
            changes = list(directory.changes)
        names = {change.data.account for change in changes if getattr(change.data, "trial", None) == trial}
        return [c for c in changes if c.data.account in names and getattr(c.data, "trial", None) in (None, trial)]

    def sign_ins(self, caller: Caller, name: str | None = None, limit: int = 200) -> list[Change]:
        """The sign-ins and failed attempts of one account, or of all. Newest first."""
        require_admin_or_self(caller, name)
        owner = None if name is None else self.user(caller, name).name
        self._attempts.flush()
        found = (change for change in history.sign_ins(self._home.ledger) if owner in (None, change.data.account))
        return list(islice(found, limit))

    def contacts(self, caller: Caller, trial: str) -> list[Contact]:
        """Whom a trial's staff can ask for help: its coordinators and statisticians, and the administrators."""
        caller.require(Action.SEE_TRIAL, trial)
        with self._store.current() as directory:
            return roles.contacts(directory.accounts.values(), trial, self._home.clock())

    def trials_and_sites(self, caller: Caller) -> dict[str, list[str]]:
        """What an administrator can give roles in."""
        caller.require(Action.ADMINISTER, None)
        return {trial: list(self._home.trial(trial).overview().sites) for trial in self._home.trial_ids()}

    def already_sent(self, caller: Caller) -> bool:
        """Whether the caller's idempotency key has been used for any change to the accounts."""
        with self._store.current() as directory:
            return caller.request is not None and (caller.name, caller.request[0]) in directory.requests

    def mixed_roles(self) -> list[tuple[str, str]]:
        """For the nightly check: each enabled account and trial with both a blinded and an unblinded role."""
        enabled = (account for account in self.users(SYSTEM) if not account.disabled)
        now = self._home.clock()
        return [(account.name, trial) for account in enabled for trial in roles.mixed_trials(account.grants_at(now))]

    def doubt(self) -> str | None:
        """For the nightly check: why a revocation may have been lost, or could be lost in a rollback."""
        with self._store.current() as directory:
            return directory.doubt or self._store.journal_fault

    def confirm(self, caller: Caller, reason: str) -> None:
        """Sign that the accounts are right after damage or a restore, so that they can do all of their work again."""
        caller.require(Action.OPERATE, None)
        reason = clean_reason(reason)

        def command(directory: Directory, *_: object) -> Iterator[ev.AccountsConfirmed]:
            if directory.doubt is None:
                raise Conflict("The accounts are not in doubt, so there is nothing to confirm.", code="not_in_doubt")
            yield ev.AccountsConfirmed(reason, tuple(directory.reader.damaged))

        self._store.write(caller, command, Action.OPERATE)

    def _change(
        self,
        caller: Caller,
        name: str,
        command: Command,
        holds: Callable[[Account], bool],
        signed_as: Action | None = None,
    ) -> Account:
        """A request that is sent again changes nothing, and is refused unless what it asks for `holds` now."""
        written = self._store.write(caller, command, signed_as)
        account = self.user(caller, name)
        if not written and not holds(account):
            raise Conflict(
                f"That request was already sent, so nothing was changed this time. The account {account.name} is "
                f"{account.state}, and is not as this request asks. Make the change again as a new request.",
                code="already_sent",
            )
        return account

    def _checked(self, caller: Caller, grant: Grant, *, before_start: bool) -> Grant:
        return roles.checked_grant(self._home, grant, before_start=before_start or caller.grants is None)

    def _has_read_unblinded(self, name: str, trial: str) -> bool:
        with self._store.current() as directory:
            name = directory.known(name).name
            given = (each.data for each in directory.changes if isinstance(each.data, ev.RoleGranted))
            roles_held = {each.role for each in given if (each.account, each.trial) == (name, trial)}
        return history.has_read_unblinded(self._home.ledger, trial, name, not roles_held.isdisjoint(UNBLINDED_ROLES))

    def _with_locks(self, accounts: list[Account]) -> list[Account]:
        locks = self._attempts.locked_until(account.name for account in accounts)
        return [replace(account, locked_until=locks.get(account.name)) for account in accounts]

    def _set_password(
        self, caller: Caller, name: str, password: str, hashed: str, temporary: bool, keep_tokens: bool
    ) -> Account:
        def command(directory: Directory, connection: Connection, _: datetime) -> Events:
            account = directory.known(name)
            if not keep_tokens:
                yield from _revoking_tokens(directory, account)
            yield self._new_password(connection, account.name, hashed, temporary=temporary)

        return self._change(caller, name, command, lambda account: self._has(caller, account, password))

    def _has(self, caller: Caller, account: Account, password: str) -> bool:
        """Once its owner has chosen a password, an administrator must not be able to test guesses by resending."""
        may_know = account.must_change_password or caller.grants is None or _is_self(caller, account.name)
        return may_know and passwords.matches(self._store, account.name, password)

    def _new_password(self, connection: Connection, account: str, hashed: str, *, temporary: bool) -> ev.PasswordSet:
        event = ev.PasswordSet(account, temporary)
        store_credential(connection, event, {"account": account, "hash": hashed})
        self._attempts.lift_lock_out(connection, account)
        return event


def _details(full_name: str | None, contact: str | None) -> tuple[str | None, str | None]:
    return (
        clean_name("full name", full_name, "full_name") if full_name else None,
        clean_name("contact", contact, "contact") if contact else None,
    )


def _revoking_tokens(directory: Directory, account: Account) -> Events:
    for token in directory.tokens.values():
        if token.account == account.name and not token.revoked:
            yield ev.TokenRevoked(account.name, token.id)


def _is_self(caller: Caller, name: str | None) -> bool:
    """The home folder's user has no account, even if one has the same name."""
    return caller.grants is not None and name is not None and folded(caller.name) == folded(name)


def require_admin_or_self(caller: Caller, name: str | None) -> None:
    if not _is_self(caller, name):
        caller.require(Action.ADMINISTER, None)


def _require_admin_of_another(caller: Caller, name: str, deed: str) -> None:
    caller.require(Action.ADMINISTER, None)
    if _is_self(caller, name):
        raise Forbidden(f"An administrator may not {deed}.", code="own_account")


def _require_second_factor(caller: Caller) -> None:
    if caller.second_factor_due:
        raise Forbidden("This needs the code of your second factor.", code="second_factor_due", field="code")

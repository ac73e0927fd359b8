"""The directory of accounts and tokens, which is built from the events of the `system` stream."""

import copy
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime
from typing import Literal, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from equipoise.errors import NotFound
from equipoise.ledger.chain import Record, content_hash
from equipoise.ledger.envelope import Envelope, Signature
from equipoise.service.accounts import events as ev
from equipoise.service.permissions import Grant, Role
from equipoise.service.store import system_log
from equipoise.trial.text import folded


class Account(Struct, frozen=True):
    """An account as it stands.

    `grants` includes roles that have ended. `second_factor_reset_by` names the administrator who has asked for the
    second factor to be reset.
    """

    name: str
    full_name: str | None
    added_at: datetime
    grants: tuple[Grant, ...] = ()
    disabled: bool = False
    has_password: bool = False
    must_change_password: bool = False
    contact: str | None = None
    has_second_factor: bool = False
    second_factor_waived: bool = False
    second_factor_reset_by: str | None = None
    locked_until: datetime | None = None

    @property
    def state(self) -> Literal["disabled", "locked out", "active"]:
        return "disabled" if self.disabled else "locked out" if self.locked_until else "active"

    def grants_at(self, now: datetime) -> tuple[Grant, ...]:
        return tuple(grant for grant in self.grants if grant.holds(now))

    def sites(self, role: Role, trial: str | None) -> tuple[str, ...] | None:
        """The sites at which the account was given this role, or None if it was not given the role."""
        ends = self.end_dates(role, trial)
        return tuple(filter(None, ends)) if ends else None

    def end_dates(self, role: Role, trial: str | None) -> dict[str, date | None]:
        """The role's last day at each site. A role that has no sites is under the empty name."""
        fitting = (grant for grant in self.grants if (grant.role, grant.trial) == (role, trial))
        return {site: grant.until for grant in fitting for site in grant.sites or ("",)}


class Token(Struct, frozen=True):
    """A token without its secret."""

    id: str
    account: str
    label: str | None
    issued_by: str
    issued_at: datetime
    expires_at: datetime
    revoked: bool = False


class Change(Struct, frozen=True, omit_defaults=True):
    """One line of an account's history, or of its sign-ins."""

    seq: int
    at: datetime
    by: str
    interface: str
    data: ev.AccountEvent | ev.SignedIn | ev.AttemptFailed
    signature: Signature | None = None


class Logged(NamedTuple):
    """An event, both as it is stored and decoded."""

    record: Record
    event: Envelope[ev.AccountEvent | ev.RecoveryEvent]


class Directory:
    """Every account and token, as of `reader.head`."""

    def __init__(self) -> None:
        self.reader = system_log.Reader(*get_args(ev.AccountEvent), *get_args(ev.RecoveryEvent))
        self.accounts: dict[str, Account] = {}
        self.tokens: dict[str, Token] = {}
        self.changes: list[Change] = []
        self.change_records: list[Record] = []
        """The stored form of each of the `changes`."""
        self.requests: dict[tuple[str, str], str] = {}
        """The digest of each request that was made with an idempotency key, by its caller's name and that key."""
        self.epochs: dict[str, str] = {}
        """For each account, the hash of the last event that ended its console sessions."""
        self.logged: dict[str, Logged] = {}
        """Each event, under an id that depends on its text and not on its place in the stream."""
        self.from_backup = False
        """Whether the database is a restored backup whose accounts have not been brought up to date."""
        self.unstored_passwords: dict[str, str] = {}
        """Hashes of passwords that the database has lost, for as long as it cannot be written."""
        self._confirmed: set[int] = set()
        self._bodies: Counter[str] = Counter()

    @property
    def doubt(self) -> str | None:
        """Why a revocation may be missing from this directory, or None if there is no reason to think so."""
        if damaged := sorted(set(self.reader.damaged) - self._confirmed):
            return f"The record of accounts is damaged at event {damaged[0]:,}."
        if self.from_backup:
            return "The accounts come from a backup, and this home folder has no record of later changes to them."
        return None

    def find(self, name: str) -> Account | None:
        return self.accounts.get(folded(name))

    def known(self, name: str) -> Account:
        if (account := self.find(name)) is None:
            raise NotFound(f"There is no account {name!r:.70}.", code="unknown_account", field="name")
        return account

    def follow(self, records: Iterable[Record]) -> None:
        for record, event in self.reader.follow(records):
            digest = content_hash(record[1].encode())
            self._bodies[digest] += 1
            self.logged[f"{digest}-{self._bodies[digest]}"] = Logged(record, event)
            self._apply(record, event)

    def with_unstored(self, changes: Iterable[Logged], passwords: dict[str, str]) -> "Directory":
        """Returns a copy that also has changes which the database has lost."""
        extended = Directory()
        vars(extended).update({name: copy.copy(value) for name, value in vars(self).items()})
        extended.from_backup, extended.unstored_passwords = False, passwords
        for record, event in changes:
            extended._apply(record, event)
        return extended

    def _apply(self, record: Record, event: Envelope[ev.AccountEvent | ev.RecoveryEvent]) -> None:
        data, actor = event.data, event.actor
        if isinstance(data, ev.RecoveryEvent):
            self.from_backup = isinstance(data, ev.BackupTaken) and bool(self.accounts)
            self._confirmed.update(data.damaged if isinstance(data, ev.AccountsConfirmed) else ())
            return
        # An account whose first event is damaged still has the roles and the password of its later events.
        before = self.find(data.account) or Account(data.account, None, event.at)
        self.accounts[folded(data.account)] = _changed(before, data, actor.name)
        self.changes.append(Change(record[0], event.at, actor.name, actor.interface, data, actor.signature))
        self.change_records.append(record)
        match data:
            case ev.PasswordSet() | ev.AccountDisabled() | ev.SecondFactorReset():
                self.epochs[before.name] = record[2]
            case ev.TokenIssued(token=token):
                self.tokens[token] = Token(token, before.name, data.label, actor.name, event.at, data.expires_at)
            case ev.TokenRevoked(token=token) if token in self.tokens:
                self.tokens[token] = replace(self.tokens[token], revoked=True)
        if event.request:
            self.requests[actor.name, event.request.key] = event.request.digest


def _changed(account: Account, data: ev.AccountEvent, by: str) -> Account:
    match data:
        case ev.AccountAdded(full_name=full_name, contact=contact, second_factor_waived=waived):
            return replace(account, full_name=full_name, contact=contact, second_factor_waived=waived)
        case ev.DetailsChanged():
            return replace(account, full_name=data.full_name, contact=data.contact)
        case ev.RoleGranted() | ev.RoleRevoked():
            return replace(account, grants=_grants_after(account, data))
        case ev.AccountDisabled() | ev.AccountEnabled():
            return replace(account, disabled=isinstance(data, ev.AccountDisabled))
        case ev.PasswordSet():
            return replace(account, has_password=True, must_change_password=data.temporary)
        case ev.SecondFactorEnrolled() | ev.SecondFactorReset():
            enrolled = isinstance(data, ev.SecondFactorEnrolled)
            return replace(account, has_second_factor=enrolled, second_factor_reset_by=None)
        case ev.SecondFactorResetRequested():
            return replace(account, second_factor_reset_by=by)
    return account


def _grants_after(account: Account, data: ev.RoleGranted | ev.RoleRevoked) -> tuple[Grant, ...]:
    """The account's grants after this event. There is one for each role, trial and end date, with all of its sites."""
    ends, named = account.end_dates(data.role, data.trial), data.sites or ("",)
    if isinstance(data, ev.RoleGranted):
        ends |= dict.fromkeys(named, data.until)
    else:
        ends = {site: until for site, until in ends.items() if site not in named}
    others = (grant for grant in account.grants if (grant.role, grant.trial) != (data.role, data.trial))
    regrouped = (
        Grant(data.role, data.trial, tuple(site for site in ends if site and ends[site] == until), until)
        for until in dict.fromkeys(ends.values())
    )
    return (*others, *regrouped)

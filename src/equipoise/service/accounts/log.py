"""What the system log says of accounts, and the directory that follows from it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from equipoise.errors import NotFound
from equipoise.ledger.chain import Record
from equipoise.ledger.envelope import Envelope, EventData, Instant
from equipoise.service.permissions import Grant, Role
from equipoise.service.store import system_log
from equipoise.trial.text import folded

Purpose = Literal["sign-in", "signature"]


class AccountAdded(EventData, frozen=True):
    account: str
    full_name: str | None = None


class RoleGranted(EventData, frozen=True):
    account: str
    role: Role
    trial: str | None = None
    sites: tuple[str, ...] = ()


class RoleRevoked(EventData, frozen=True):
    account: str
    role: Role
    trial: str | None = None
    sites: tuple[str, ...] = ()


class AccountDisabled(EventData, frozen=True):
    account: str


class AccountEnabled(EventData, frozen=True):
    account: str


class PasswordSet(EventData, frozen=True):
    """A `temporary` password was chosen by an administrator, so it signs nothing."""

    account: str
    temporary: bool = False


class TokenIssued(EventData, frozen=True):
    account: str
    token: str
    expires_at: Instant
    label: str | None = None


class TokenRevoked(EventData, frozen=True):
    account: str
    token: str


class LockedOut(EventData, frozen=True):
    account: str
    purpose: Purpose
    until: Instant


AccountFact = (
    AccountAdded
    | RoleGranted
    | RoleRevoked
    | AccountDisabled
    | AccountEnabled
    | PasswordSet
    | TokenIssued
    | TokenRevoked
    | LockedOut
)


class Account(Struct, frozen=True):
    name: str
    full_name: str | None
    added_at: datetime
    grants: tuple[Grant, ...] = ()
    disabled: bool = False
    has_password: bool = False
    must_change_password: bool = False

    def sites(self, role: Role, trial: str | None) -> tuple[str, ...] | None:
        """None if the account does not hold that role."""
        return next((grant.sites for grant in self.grants if (grant.role, grant.trial) == (role, trial)), None)


class Token(Struct, frozen=True):
    """All about a token but its secret."""

    id: str
    account: str
    label: str | None
    issued_by: str
    issued_at: datetime
    expires_at: datetime
    revoked: bool = False


class Change(Struct, frozen=True):
    seq: int
    at: datetime
    by: str
    interface: str
    data: AccountFact


class Directory:
    """Every account and token, as of `reader.head`."""

    def __init__(self) -> None:
        self.reader = system_log.Reader(*get_args(AccountFact))
        self.accounts: dict[str, Account] = {}
        self.tokens: dict[str, Token] = {}
        self.changes: list[Change] = []
        self.requests: dict[tuple[str, str], str] = {}
        self.epochs: dict[str, str] = {}
        """For each account, the hash of the last event that ended its console sessions."""

    def find(self, name: str) -> Account | None:
        return self.accounts.get(folded(name))

    def known(self, name: str) -> Account:
        if (account := self.find(name)) is None:
            raise NotFound(f"There is no account {name!r:.70}.")
        return account

    def follow(self, records: Iterable[Record]) -> None:
        for event in self.reader.follow(records):
            fact, actor, head = event.data, event.actor, self.reader.head
            self.accounts[folded(fact.account)] = self._applied(event)
            self.changes.append(Change(head.seq, event.at, actor.name, actor.interface, fact))
            if isinstance(fact, PasswordSet | AccountDisabled):
                self.epochs[fact.account] = head.hash
            if event.request:
                self.requests[actor.name, event.request.key] = event.request.digest

    def _applied(self, event: Envelope[AccountFact]) -> Account:
        fact = event.data
        if isinstance(fact, AccountAdded):
            return Account(fact.account, fact.full_name, event.at)
        account = self.known(fact.account)
        match fact:
            case RoleGranted() | RoleRevoked():
                return replace(account, grants=_regranted(account, fact))
            case AccountDisabled() | AccountEnabled():
                return replace(account, disabled=isinstance(fact, AccountDisabled))
            case PasswordSet():
                return replace(account, has_password=True, must_change_password=fact.temporary)
            case TokenIssued(token=token):
                self.tokens[token] = Token(token, account.name, fact.label, event.actor.name, event.at, fact.expires_at)
            case TokenRevoked(token=token):
                self.tokens[token] = replace(self.tokens[token], revoked=True)
        return account


def _regranted(account: Account, fact: RoleGranted | RoleRevoked) -> tuple[Grant, ...]:
    """One grant for each role and trial, which holds all of its sites."""
    others = tuple(grant for grant in account.grants if (grant.role, grant.trial) != (fact.role, fact.trial))
    held = account.sites(fact.role, fact.trial) or ()
    if isinstance(fact, RoleGranted):
        return (*others, Grant(fact.role, fact.trial, held + fact.sites))
    left = tuple(site for site in held if site not in fact.sites)
    return (*others, Grant(fact.role, fact.trial, left)) if left else others

"""The events that record accounts and sign-ins. None holds a credential."""

from datetime import date
from typing import Literal

from equipoise.ledger.envelope import EventData, Instant
from equipoise.service.permissions import Role

Purpose = Literal["sign-in", "signature", "second factor"]
"""What a password or a code was given for. Wrong attempts are counted separately for each."""


class AccountAdded(EventData, frozen=True):
    account: str
    full_name: str | None = None
    contact: str | None = None
    second_factor_waived: bool = False


class DetailsChanged(EventData, frozen=True):
    account: str
    full_name: str | None = None
    contact: str | None = None


class RoleGranted(EventData, frozen=True):
    """`reason` says why someone who has read unblinded data is given a blinded role."""

    account: str
    role: Role
    trial: str | None = None
    sites: tuple[str, ...] = ()
    until: date | None = None
    reason: str | None = None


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
    """A `temporary` password was chosen by an administrator, so it cannot sign."""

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


class SecondFactorEnrolled(EventData, frozen=True):
    account: str


class RecoveryCodeUsed(EventData, frozen=True):
    account: str


class SecondFactorResetRequested(EventData, frozen=True):
    account: str


class SecondFactorReset(EventData, frozen=True):
    account: str


AccountEvent = (
    AccountAdded
    | DetailsChanged
    | RoleGranted
    | RoleRevoked
    | AccountDisabled
    | AccountEnabled
    | PasswordSet
    | TokenIssued
    | TokenRevoked
    | LockedOut
    | SecondFactorEnrolled
    | RecoveryCodeUsed
    | SecondFactorResetRequested
    | SecondFactorReset
)


class BackupTaken(EventData, frozen=True):
    """This event is written only to a backup's copy, so a database that holds it has been restored."""


class AccountsRestored(EventData, frozen=True):
    """The database was rolled back. The next `changes` events are put back from a home folder's journal."""

    changes: int


class AccountsConfirmed(EventData, frozen=True):
    """Someone has checked the accounts after a restore, or after the `damaged` events were found."""

    reason: str
    damaged: tuple[int, ...] = ()


RecoveryEvent = BackupTaken | AccountsRestored | AccountsConfirmed


class SignedIn(EventData, frozen=True):
    account: str
    purpose: Purpose


class AttemptFailed(EventData, frozen=True):
    account: str
    purpose: Purpose

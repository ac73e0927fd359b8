"""Events that start, amend, pause or close a trial, and those that manage its sites."""

from typing import Any

from equipoise.ledger.envelope import EventData, Hex32


class TrialStarted(EventData, frozen=True):
    algorithm: int
    design: dict[str, Any]
    documents: dict[str, str]
    public_key: Hex32
    salt: str
    commitment: Hex32
    chain_length: int


class DesignAmended(EventData, frozen=True):
    """`algorithm` is there when the amendment moves the trial to a later one."""

    design: dict[str, Any]
    reason: str
    closed_arms: list[str] = []
    documents: dict[str, str] = {}
    algorithm: int | None = None


class SiteAdded(EventData, frozen=True):
    site: str


class SiteSuspended(EventData, frozen=True):
    site: str
    reason: str


class SiteReinstated(EventData, frozen=True):
    site: str
    reason: str


class SiteZoneSet(EventData, frozen=True):
    """`zone` is an IANA name. It serves only to show times."""

    site: str
    zone: str


class RedcapConnected(EventData, frozen=True):
    """`mapping` replaces any earlier one. It never holds the token."""

    mapping: dict[str, Any]


class RedcapDisconnected(EventData, frozen=True):
    reason: str


class TrialPaused(EventData, frozen=True):
    reason: str


class TrialResumed(EventData, frozen=True):
    reason: str


class RecruitmentEnded(EventData, frozen=True):
    reason: str


class TrialClosed(EventData, frozen=True):
    outstanding: int
    reason: str | None = None


class TrialReopened(EventData, frozen=True):
    reason: str


ConductEvent = (
    TrialStarted
    | DesignAmended
    | SiteAdded
    | SiteSuspended
    | SiteReinstated
    | SiteZoneSet
    | RedcapConnected
    | RedcapDisconnected
    | TrialPaused
    | TrialResumed
    | RecruitmentEnded
    | TrialClosed
    | TrialReopened
)

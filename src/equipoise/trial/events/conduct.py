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
    design: dict[str, Any]
    reason: str
    closed_arms: list[str] = []
    documents: dict[str, str] = {}


class SiteAdded(EventData, frozen=True):
    site: str


class SiteSuspended(EventData, frozen=True):
    site: str
    reason: str


class SiteReinstated(EventData, frozen=True):
    site: str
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
    | TrialPaused
    | TrialResumed
    | RecruitmentEnded
    | TrialClosed
    | TrialReopened
)

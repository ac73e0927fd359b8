"""Events about looks and verdicts, and the record of a draw."""

from typing import Literal

from msgspec import Struct

from equipoise.ledger.envelope import EventData, Hex32

LookCause = Literal["allocation", "stopping", "unscheduled", "upload", "final"]
Note = Literal["fallback", "relaxed"]


class Draw(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """`look` and `probabilities` are there when an adaptive rule gave the weights."""

    link: str
    weights: list[int]
    look: int | None = None
    probabilities: dict[str, list[int]] | None = None
    notes: list[Note] = []


class Check(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """What stopping rule number `rule` (from 1) was tested on."""

    rule: int
    probabilities: list[int]


class Verdict(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    rule: int
    then: Literal["drop", "win", "stop"]
    arms: list[str]


class LookTaken(EventData, frozen=True):
    """tallies[target][group][arm][cell]. `groups` lists each group's arms, unless all had every arm."""

    cause: LookCause
    tallies: dict[str, list[list[list[int | float]]]]
    groups: list[list[str]] | None = None
    probabilities: dict[str, list[int]] | None = None
    checks: list[Check] = []
    verdicts: list[Verdict] = []
    failed: bool = False
    reason: str | None = None


class DrawsUploaded(EventData, frozen=True):
    """`upload` is the hash of the stored draws, which were fitted to the log as of `data_as_of`."""

    upload: Hex32
    rows: int
    data_as_of: int


class VerdictDecided(EventData, frozen=True):
    verdict: int
    accepted: bool
    reason: str


LookEvent = LookTaken | DrawsUploaded | VerdictDecided

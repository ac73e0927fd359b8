"""The kinds of thing that the nightly check can find, in words that a blinded reader may see."""

from typing import NamedTuple

from msgspec import Struct


class Kind(NamedTuple):
    meaning: str
    remedy: str | None = None
    """What whoever runs the server should do."""


FAULTS = {
    "integrity": Kind("The audit found a fault in the log.", "Run `equipoise audit`."),
    "access-log": Kind("The record of unblinded reads was changed.", "Run `equipoise audit`."),
    "halted": Kind("The trial is halted.", "Run `equipoise trial resume` or `equipoise trial recover`."),
    "key": Kind("This node's key does not fit the trial, so it cannot randomize.", "Put the right `key` file back."),
    "missing-trial": Kind("This home has written to a trial that the database lacks: it was restored or replaced."),
    "unchecked": Kind("The check itself failed.", "Run `equipoise nightly` to see why."),
    "triggers": Kind("The triggers that keep the log append-only are absent, disabled or altered."),
    "system-log": Kind("The record of accounts, sign-ins or nightly checks was changed."),
    "accounts": Kind("The accounts are in doubt after damage or a restore.", "Run `equipoise user confirm`."),
    "statement-log": Kind(
        "The database server is set to write participants and their arms to its own log.",
        "Run `deploy/role.sql` again, as a superuser.",
    ),
    "unlogged-unblinding": Kind(
        "An emergency unblinding or a pharmacist's look-up has not been logged yet.",
        "Run `equipoise nightly` on this node to see which.",
    ),
}
WARNINGS = {
    "cache": Kind("A node's cached state differed from the log, and was dropped."),
    "clock": Kind("The clock stepped back between two events."),
    "clock-gap": Kind(
        "By this node's clock, no check has run for over a week.",
        "If that is not so, the clock is ahead: set it right, and tell each trial's statistician.",
    ),
    "misdated": Kind(
        "The log has events that are dated in the future, so the trial refuses new ones.",
        "Set the clock right, or have the statistician run `equipoise trial correct-times`.",
    ),
    "overdue": Kind("Participants have overdue outcomes."),
    "acknowledged": Kind("The log still has faults that someone has signed for."),
    "checkpoint": Kind("A checkpoint could not be read or signed.", "Run `equipoise nightly` to see why."),
    "stock": Kind("Sites are short of kits, or have kits that will soon be too old to give."),
    "mixed-roles": Kind(
        "Accounts hold both a blinded and an unblinded role.", "Run `equipoise nightly` to see which, and revoke one."
    ),
    "redcap": Kind("Records in REDCap disagree with the log, or could not be used.", "Run `equipoise redcap status`."),
    "redcap-unread": Kind("REDCap could not be reconciled with the log.", "Run `equipoise redcap status`."),
}
KINDS = FAULTS | WARNINGS

LASTING_WARNINGS = ("overdue", "acknowledged", "redcap")
"""These go on for weeks, so they raise an alert only when their count has grown."""

IMBALANCE = "balance"
"""An arm was drawn more or less often than its weights predict. That is unblinded, so it never becomes a Notice."""


class Notice(Struct, frozen=True):
    """How many things of one kind were found. With no `trial`, it is about the whole installation."""

    trial: str | None
    kind: str
    count: int = 1

    @property
    def is_fault(self) -> bool:
        return self.kind in FAULTS

    @property
    def meaning(self) -> str:
        return KINDS.get(self.kind, Kind(self.kind)).meaning

    @property
    def remedy(self) -> str | None:
        return KINDS.get(self.kind, Kind(self.kind)).remedy


class Detail(Struct, frozen=True):
    """One thing that was found, in words that may be unblinded. `kind` is IMBALANCE, or one of KINDS."""

    trial: str | None
    kind: str
    message: str
    count: int = 1
    site: str | None = None

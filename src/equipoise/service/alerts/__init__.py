"""Raising alerts. Each is worded so that it holds nothing unblinded, and is queued with the event that causes it."""

import secrets
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

import msgspec
from sqlalchemy import Connection, column, table

from equipoise.ledger.checkpoint import Checkpoint
from equipoise.service.stock import is_low
from equipoise.trial import events as ev
from equipoise.trial.state.trial_state import TrialState

alerts = table("alerts", column("id"), column("raised_at"), column("body"), column("delivery"))
"""`delivery` is null while the alert is queued. No row is ever deleted."""


class Alert(msgspec.Struct, frozen=True, omit_defaults=True):
    """A message for one audience.

    Operators may be blinded, so whether they get an alert must never depend on anyone's arm. Only `unblinded`
    recipients may learn that a verdict exists, or that a look could not be computed.
    """

    kind: str
    audience: Literal["operators", "unblinded", "pharmacists"]
    message: str
    trial: str | None = None
    site: str | None = None
    checkpoint: Checkpoint | None = None


def alerts_for(state: TrialState, fact: ev.TrialFact) -> Iterator[Alert]:
    """The alerts that an event raises. `state` is the trial just after that event."""
    trial = state.design.id
    match fact:
        case ev.ParticipantRandomized(kit=str(code)) | ev.KitReplaced(kit=code):
            yield from _low_stock(state, [code])
        case ev.KitsRetired():
            yield from _low_stock(state, fact.codes)
        case ev.LookTaken(failed=True):
            yield Alert("look-failed", "unblinded", "A look could not be computed. The one before it stands.", trial)
        case ev.LookTaken() if state.looks.verdicts and state.looks.verdicts[-1].seq == state.seq:
            yield Alert("verdict", "unblinded", "A stopping rule gave a verdict. Sign in to see it.", trial)
        case ev.ParticipantUnblinded():
            site = state.roster[fact.participant].site
            yield Alert("unblinding", "operators", "A participant was unblinded in an emergency.", trial, site)
        case ev.TrialHalted():
            yield Alert("halt", "operators", f"Randomization is halted. {fact.reason}", trial)
        case ev.TrialRecovered() | ev.TrialResumed():
            for site in sorted(state.stock.uncounted):
                yield Alert("count-kits", "pharmacists", "No kit is given here until you count the shelf.", trial, site)


def enqueue(connection: Connection, raised: Iterable[Alert], now: datetime) -> None:
    """Queue the alerts in the connection's transaction. Equal alerts are queued once."""
    rows = [
        {
            "id": secrets.token_hex(16),
            "raised_at": now.timestamp(),
            "body": msgspec.json.encode(alert).decode(),
        }
        for alert in dict.fromkeys(raised)
    ]
    if rows:
        connection.execute(alerts.insert(), rows)


def _low_stock(state: TrialState, codes: Iterable[str]) -> Iterator[Alert]:
    for kit in filter(None, map(state.stock.find, codes)):
        if is_low(state, state.last_event_at, kit.site, kit.arm):
            yield Alert("low-stock", "pharmacists", "Kits are running low.", state.design.id, kit.site)

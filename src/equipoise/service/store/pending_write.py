"""The events of one write to a trial, from a command's facts to the transaction, and the answer to a repeat."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from equipoise.errors import Conflict, Refused, Unavailable
from equipoise.ledger.chain import Head
from equipoise.ledger.envelope import Actor, Envelope, Idempotency, encode
from equipoise.ledger.store import Transaction
from equipoise.service.alerts import Alert, alerts_for, enqueue
from equipoise.service.permissions import Caller
from equipoise.service.store.head_note import Noted
from equipoise.trial import events as ev
from equipoise.trial.state.trial_state import TrialState

Command = Callable[[TrialState, datetime], Iterable[ev.TrialFact]]
"""Each fact is applied to the state before the next is asked for. Those yielded before a refusal stand."""

SYSTEM = Caller("equipoise", "system", None)
BODIES_AN_APPEND = 10_000


class Stored(Struct, frozen=True):
    """How many events of each type a write stored, and the hash of the last. Looks are not told of."""

    changes: dict[str, int] = {}
    receipt: str | None = None


class PendingWrite:
    """The events of one transaction. The last is held back, since it carries the idempotency key."""

    def __init__(self, transaction: Transaction, state: TrialState, now: datetime) -> None:
        self.state = state
        self.touched = self.recovered = False
        self._transaction, self._now = transaction, now
        self._events: list[ev.Event] = []
        self._alerts: list[Alert] = []

    def holds(self, noted: Noted) -> bool:
        found = next(iter(self._transaction.read(noted.seq - 1)), None)
        return found is not None and (found[0], found[2]) == (noted.seq, noted.hash)

    def add_own(self, facts: Iterable[ev.TrialFact]) -> None:
        for fact in facts:
            self._add(SYSTEM.actor(None, self._now), fact)

    def run(self, caller: Caller, actor: Actor, command: Command) -> Stored | Refused:
        changes: Counter[str] = Counter()
        try:
            for fact in command(self.state, self._now):
                self._add(actor, fact)
                if not isinstance(fact, ev.LookTaken) or fact.cause == "unscheduled":
                    changes[type(fact).__name__] += 1
        except Unavailable:
            raise
        except Refused as refusal:
            if changes:
                raise
            return refusal
        if not changes:
            return Stored()
        self.recovered = "TrialRecovered" in changes
        if caller.request:
            self._events[-1] = replace(self._events[-1], request=idempotency(caller, changes))
            self.state.remember_request(self._events[-1])
        return Stored(dict(changes), self._append().hash)

    def finish(self) -> None:
        self._append()
        if self._alerts:
            enqueue(self._transaction.connection, self._alerts, self._now)

    def _add(self, actor: Actor, fact: ev.TrialFact) -> None:
        if len(self._events) >= BODIES_AN_APPEND:
            self._append()
        self.touched = True
        event = Envelope(1, self._now, actor, fact)
        self.state.apply(event)
        self._events.append(event)
        self._alerts += alerts_for(self.state, fact)

    def _append(self) -> Head:
        events, self._events = self._events, []
        return self._transaction.append(self._transaction.head, [encode(event) for event in events])


def idempotency(caller: Caller, changes: dict[str, int]) -> Idempotency | None:
    return caller.request and Idempotency(*caller.request, dict(changes))


def repeat(caller: Caller, state: TrialState, transaction: Transaction) -> Stored | Refused | None:
    """The first answer to a request whose idempotency key has been used."""
    seq = caller.request and state.requests.get((caller.name, caller.request[0]))
    if not seq:
        return None
    _, body, receipt = next(iter(transaction.read(seq - 1)))
    first = ev.decode(body).request
    if first is None or caller.request != (first.key, first.digest):
        return Conflict("That idempotency key was used for another request.")
    return Stored(first.changes, receipt)

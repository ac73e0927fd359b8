"""The events of one write to a trial, between the command that yields them and the transaction that stores them."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from equipoise.errors import Conflict, Refused, Unavailable
from equipoise.ledger.envelope import Actor, Idempotency, encode, new_event
from equipoise.ledger.store import Transaction
from equipoise.service.alerts import Alert, alerts_for, enqueue
from equipoise.service.permissions import Action, Caller, unsigned
from equipoise.service.store.clock import Clock, require_steady
from equipoise.trial import events as ev
from equipoise.trial.commands import running
from equipoise.trial.commands.running import Command as Command
from equipoise.trial.signatures import signature_meaning
from equipoise.trial.state.trial_state import TrialState

Changes = dict[str, int]
"""Numbers of events by type. Scheduled looks are left out, because blinded callers read this."""

SYSTEM = Caller("equipoise", "system", None)


class Stored(Struct, frozen=True):
    """How many events of each type a write stored, and the hash of the last."""

    changes: Changes = {}
    receipt: str | None = None


class PendingWrite:
    """Applies events to a state, and holds them until they are appended. Until then it needs no database."""

    def __init__(self, state: TrialState, clock: Clock) -> None:
        self.state, self.now = state, clock()
        self.state_changed = self.recovered = False
        self._clock = clock
        self._bodies: list[str] = []
        self._alerts: list[Alert] = []

    def add_halts(self, halts: Iterable[ev.TrialFact]) -> None:
        for halt in halts:
            self._add(SYSTEM.actor(None, self.now), halt)

    def run(self, caller: Caller, action: Action | None, command: Command) -> Changes | Refused:
        """Run a command, apply its events, and count them.

        If it refuses before it has changed anything, the refusal is returned. If it refuses later, the refusal is
        raised, so that the whole write is undone.
        """
        changes: Counter[str] = Counter()
        last: ev.Event | None = None

        def append(fact: ev.TrialFact) -> None:
            nonlocal last
            if last is None and action is not Action.UNBLIND:
                require_steady(self._clock)
            if not actor.signature and signature_meaning(self.state, fact):
                raise unsigned()
            last = self._add(actor, fact)
            if not isinstance(fact, ev.LookTaken) or fact.cause == "unscheduled":
                changes[type(fact).__name__] += 1

        try:
            actor = caller.actor(action, self.now)
            running.run(command, self.state, self.now, append)
        except Unavailable:
            raise
        except Refused as refusal:
            if changes:
                raise
            return refusal
        self.recovered |= "TrialRecovered" in changes
        if last and changes and caller.request:  # the last event carries the idempotency key
            last = replace(last, request=idempotency(caller, changes))
            self._bodies[-1] = encode(last)
            self.state.remember_request(last)
        return dict(changes)

    def append_to(self, transaction: Transaction) -> str:
        """Append the events so far and queue their alerts. Returns the hash of the log's last event."""
        bodies, alerts, self._bodies, self._alerts = self._bodies, self._alerts, [], []
        head = transaction.append(transaction.head, bodies)
        if alerts:
            enqueue(transaction.connection, alerts, self.now)
        return head.hash

    def _add(self, actor: Actor, fact: ev.TrialFact) -> ev.Event:
        self.state_changed = True
        event = new_event(self.now, actor, fact)
        self.state.apply(event)
        self._bodies.append(encode(event))
        self._alerts += alerts_for(self.state, fact)
        return event


def idempotency(caller: Caller, changes: Changes) -> Idempotency | None:
    return caller.request and Idempotency(*caller.request, dict(changes))


def earlier_seq(caller: Caller, state: TrialState) -> int | None:
    """The event that carries the caller's idempotency key, if that key has been used."""
    return caller.request and state.requests.get((caller.name, caller.request[0]))


def earlier_answer(caller: Caller, state: TrialState, transaction: Transaction) -> Stored | Refused | None:
    """The first answer to a request whose idempotency key has been used. Another request under it is refused."""
    seq = earlier_seq(caller, state)
    if not seq:
        return None
    _, body, receipt = next(iter(transaction.read(seq - 1)))
    first = ev.decode(body).request
    if first is None or caller.request != (first.key, first.digest):
        return key_reused()
    return Stored(first.changes, receipt)


def key_reused() -> Conflict:
    return Conflict("That idempotency key was used for another request.", code="key_reused")

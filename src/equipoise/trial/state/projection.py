"""From stored records to a trial's state, checking the chain of hashes on the way."""

from collections.abc import Callable, Iterable
from copy import copy

from msgspec import DecodeError, Struct

from equipoise.errors import Unavailable
from equipoise.ledger.chain import Head, Record, content_hash, next_hash, origin
from equipoise.ledger.envelope import refuse_later_format
from equipoise.trial.events import Event, decode
from equipoise.trial.state.external import Uploads
from equipoise.trial.state.trial_state import TrialState
from equipoise.versions import GUARDS, LOG_FORMAT, LaterRelease

MOST_FINDINGS = 1000


class Finding(Struct, frozen=True, order=True):
    """A fault, a warning or a headline about the event at `seq`."""

    seq: int
    kind: str
    message: str

    @property
    def name(self) -> str:
        """An identifier that differs for every finding, even for two about the same event."""
        return f"{self.kind}@{self.seq}#{content_hash(self.message.encode())[:12]}"


Observer = Callable[[TrialState, Event], None]
"""Sees each event after the first, with the state just before it and the guards of the event's format."""


def stream_of(trial: str) -> str:
    return f"trial/{trial}"


class Projection:
    """Builds a trial's state from its records.

    A damaged event is noted in `faults` and passed over, so that the rest can still be read. An event that only a
    later release can read is not damage, and raises `LaterRelease`.
    """

    def __init__(self, trial: str, uploads: Uploads) -> None:
        self.trial = trial
        self.head = origin(stream_of(trial))
        self.state: TrialState | None = None
        self.faults: list[Finding] = []
        self._uploads = uploads

    @property
    def unacknowledged(self) -> list[Finding]:
        """The faults that nobody has signed for."""
        signed_for = self.state.acknowledged if self.state else ()
        return [fault for fault in self.faults if fault.name not in signed_for]

    def copy(self) -> "Projection":
        twin = copy(self)
        twin.state, twin.faults = self.state and self.state.copy(), list(self.faults)
        return twin

    def follow(self, records: Iterable[Record], observe: Observer | None = None) -> None:
        last, previous = self.head
        state = self.state
        try:
            for seq, body, digest in records:
                linked = seq == last + 1 and digest == next_hash(previous, body)
                if not linked:
                    self._note_broken_link(Head(last, previous), (seq, body, digest))
                try:
                    event = decode(body)
                    if state is None:
                        state = self.state = TrialState(event, self._uploads)
                    else:
                        state.seq = seq - 1
                        if observe:
                            state.guards = GUARDS[event.version]
                            observe(state, event)
                        state.apply(event)
                except Unavailable:
                    raise
                except LaterRelease as error:
                    if linked:
                        raise
                    self._fault(seq, "format", f"The event cannot be read: {error}")
                except DecodeError as error:
                    if linked:
                        refuse_later_format(body)
                    self._fault(seq, "format", f"The event cannot be read: {error}")
                except Exception as error:  # a forged event can break the projector in any way
                    self._fault(seq, "state", f"The event cannot follow those before it: {error!r:.200}")
                last, previous = seq, digest
        finally:
            self.head = Head(last, previous)
            if state:
                state.seq, state.guards = last, GUARDS[LOG_FORMAT]

    def _note_broken_link(self, head: Head, record: Record) -> None:
        seq, body, digest = record
        if seq != head.seq + 1:
            self._fault(head.seq + 1, "sequence", f"Event {head.seq + 1} is missing: the next one is {seq}.")
        else:
            found = next_hash(head.hash, body)
            message = f"The event hashes to {found:.12}, not {digest!s:.12}: it was changed, moved or replaced."
            self._fault(seq, "hash", message)

    def _fault(self, seq: int, kind: str, message: str) -> None:
        if len(self.faults) < MOST_FINDINGS:
            self.faults.append(Finding(seq, kind, message))

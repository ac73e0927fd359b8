"""The installation's own streams: `system` holds accounts and nightly runs, and `sign-ins` holds sign-ins."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from equipoise.ledger.chain import Head, Record, link_fault, next_hash, origin
from equipoise.ledger.envelope import Envelope, EventData, Idempotency, encode, new_event, refuse_later_format
from equipoise.ledger.store import Transaction
from equipoise.service.permissions import Action, Caller

STREAM = "system"
SIGN_INS = "sign-ins"


class _Tag(msgspec.Struct):
    type: str


class _Tagged(msgspec.Struct):
    data: _Tag


def append(
    transaction: Transaction, caller: Caller, now: datetime, *facts: EventData, signed_as: Action | None = None
) -> Head:
    """Append the facts to the transaction's stream. Each carries the caller's idempotency key, if there is one."""
    actor = caller.actor(signed_as, now)
    request = caller.request and Idempotency(*caller.request, {})
    return transaction.append(transaction.head, [encode(new_event(now, actor, fact, request)) for fact in facts])


class Reader:
    """Follows the `system` stream from its start, checks every link, and decodes the events of the given types.

    Damage does not stop it. `damaged` lists each event that is missing, or is changed and may concern an account.
    """

    def __init__(self, *types: type[EventData]) -> None:
        self.head = origin(STREAM)
        self.damaged: list[int] = []
        self._recomputed = self.head.hash
        self._decoders = {kind.__name__: msgspec.json.Decoder(Envelope[kind]) for kind in types}  # type: ignore[valid-type]

    def follow(self, records: Iterable[Record]) -> Iterator[tuple[Record, Envelope[Any]]]:
        """Yield the wanted events among `records`, which must follow `head`. A changed event is yielded if readable."""
        for record in records:
            seq, body, digest = record
            event, fault = self.decode(body), link_fault(self.head, record)
            if fault == "hash" and not link_fault((self.head.seq, self._recomputed), record):
                fault = None  # The damage is in the hash of the event before, and not in this one.
            is_wanted = event is not None or any(f'"type":"{name}"' in body for name in self._decoders)
            unreadable = is_wanted and event is None
            if unreadable and not fault:
                refuse_later_format(body)
            # A changed byte may hide an event's type or its `account` key, but not both, so both are looked for.
            if fault == "sequence" or unreadable or (fault and (is_wanted or '"account"' in body)):
                self.damaged.append(self.head.seq + 1)
            self._recomputed, self.head = next_hash(self.head.hash, body), Head(seq, digest)
            if event:
                yield record, event

    def decode(self, body: str) -> Envelope[Any] | None:
        """Returns None for an event of another type, or one that cannot be read."""
        try:
            decoder = self._decoders.get(msgspec.json.decode(body, type=_Tagged).data.type)
            return decoder.decode(body) if decoder else None
        except msgspec.DecodeError:
            return None

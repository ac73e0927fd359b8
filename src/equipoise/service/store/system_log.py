"""The `system` stream, which accounts and nightly runs share. Each reads only its own facts."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from equipoise.errors import Conflict
from equipoise.ledger.chain import Head, Record, link_fault, origin
from equipoise.ledger.envelope import Envelope, EventData, Idempotency, encode
from equipoise.ledger.store import Ledger, Transaction
from equipoise.service.permissions import Caller

STREAM = "system"


class Damaged(Conflict):
    def __init__(self, seq: int) -> None:
        super().__init__(f"The system log is damaged at event {seq}. Keep a copy of it, and restore a backup.")


class _Tag(msgspec.Struct):
    type: str


class _Tagged(msgspec.Struct):
    data: _Tag


def append(transaction: Transaction, caller: Caller, now: datetime, *facts: EventData) -> Head:
    """Inside `ledger.writing(STREAM)`. Each event carries the caller's idempotency key, if there is one."""
    actor = caller.actor(None, now)
    request = caller.request and Idempotency(*caller.request, {})
    return transaction.append(transaction.head, [encode(Envelope(1, now, actor, fact, request)) for fact in facts])


class Reader:
    """Follows the stream from its start, verifying every link, and decodes the facts of the given types."""

    def __init__(self, *types: type[EventData]) -> None:
        self.head = origin(STREAM)
        self._decoders = {kind.__name__: msgspec.json.Decoder(Envelope[kind]) for kind in types}  # type: ignore[valid-type]

    def follow(self, records: Iterable[Record]) -> Iterator[Envelope[Any]]:
        """`records` are those after `head`, which is each event's own as that event is yielded."""
        for seq, body, digest in records:
            if link_fault(self.head, (seq, body, digest)):
                raise Damaged(self.head.seq + 1)
            try:
                decoder = self._decoders.get(msgspec.json.decode(body, type=_Tagged).data.type)
                event = decoder.decode(body) if decoder else None
            except msgspec.DecodeError:
                raise Damaged(seq) from None
            self.head = Head(seq, digest)
            if event:
                yield event


def read(ledger: Ledger, *types: type[EventData]) -> list[Envelope[Any]]:
    """Every event of those types, oldest first. With no types, this only verifies the chain."""
    return list(Reader(*types).follow(ledger.read(STREAM)))

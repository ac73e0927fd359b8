"""The access log, which records who read a trial's unblinded data."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from equipoise.ledger.chain import Record
from equipoise.ledger.envelope import Envelope, EventData


class UnblindedRead(EventData, frozen=True):
    """An unblinding for a safety report is signed, and gives its `reason`."""

    what: str
    participant: str | None = None
    reason: str | None = None


decode = msgspec.json.Decoder(Envelope[UnblindedRead]).decode


def access_stream(trial: str) -> str:
    return f"access/{trial}"


@dataclass
class Reader:
    """One person's reads, counted by what they read."""

    first: datetime
    last: datetime
    reads: dict[str, int] = field(default_factory=dict)
    signed: list[Envelope[UnblindedRead]] = field(default_factory=list)


def readers(records: Iterable[Record]) -> dict[str, Reader]:
    """Each account's reads. An entry that cannot be read is passed over, since the audit reports it."""
    found: dict[str, Reader] = {}
    for _, body, _ in records:
        with suppress(msgspec.DecodeError, RecursionError):
            event = decode(body)
            reader = found.setdefault(event.actor.name, Reader(event.at, event.at))
            reader.last = event.at
            reader.reads[event.data.what] = reader.reads.get(event.data.what, 0) + 1
            if event.actor.signature:
                reader.signed.append(event)
    return found

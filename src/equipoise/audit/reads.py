"""The access log: who read a trial's unblinded data. It is a chain of its own, which no checkpoint covers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from equipoise.ledger.chain import Head, Record, link_fault, origin
from equipoise.ledger.envelope import Envelope, EventData
from equipoise.trial.state.projection import MOST_FINDINGS


class UnblindedRead(EventData, frozen=True):
    what: str
    participant: str | None = None


decode = msgspec.json.Decoder(Envelope[UnblindedRead]).decode


def access_stream(trial: str) -> str:
    return f"access/{trial}"


@dataclass
class Reader:
    """One person's reads, counted by what they read."""

    first: datetime
    last: datetime
    reads: dict[str, int] = field(default_factory=dict)


@dataclass
class Access:
    head: Head
    readers: dict[str, Reader] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def follow_reads(trial: str, records: Iterable[Record]) -> Access:
    access = Access(origin(access_stream(trial)))
    for seq, body, digest in records:
        due, fault = access.head.seq + 1, None
        try:
            event = decode(body)
            reader = access.readers.setdefault(event.actor.name, Reader(event.at, event.at))
            reader.last = event.at
            reader.reads[event.data.what] = reader.reads.get(event.data.what, 0) + 1
        except (msgspec.DecodeError, RecursionError):
            fault = "cannot be read"
        if broken := link_fault(access.head, (seq, body, digest)):
            fault = "is missing or out of place" if broken == "sequence" else "does not match its hash"
        if fault and len(access.faults) < MOST_FINDINGS:
            access.faults.append(f"Entry {due:,} of the access log {fault}.")
        access.head = Head(seq, digest)
    return access

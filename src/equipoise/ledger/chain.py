"""The hash chain: each event's hash covers its own text and the hash of the event before it."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Literal, NamedTuple

Record = tuple[int, str, str]
"""One stored event: seq, body, hash."""


class Head(NamedTuple):
    """The last event of a stream. Its hash covers the whole stream up to `seq`."""

    seq: int
    hash: str


def origin(stream: str) -> Head:
    """The head of an empty stream. It depends on the name, so events cannot move between streams."""
    return Head(0, content_hash(stream.encode()))


def next_hash(previous_hash: str, body: str) -> str:
    """Hex SHA-256 of the UTF-8 bytes of the previous hex hash followed by the body."""
    return sha256((previous_hash + body).encode()).hexdigest()


def link_fault(previous: tuple[int, str], record: Record) -> Literal["sequence", "hash"] | None:
    """Why an event does not follow from the head before it, or None if it does."""
    seq, body, digest = record
    if seq != previous[0] + 1:
        return "sequence"
    return None if digest == next_hash(previous[1], body) else "hash"


def broken_links(stream: str, records: Iterable[Record]) -> Iterator[int]:
    """The seq of each event that does not follow from the one before it."""
    head = origin(stream)
    for record in records:
        if link_fault(head, record):
            yield record[0]
        head = Head(record[0], record[2])


def content_hash(content: bytes) -> str:
    """Hex SHA-256, by which an event cites an upload."""
    return sha256(content).hexdigest()

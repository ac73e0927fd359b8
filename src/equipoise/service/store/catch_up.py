"""Bringing a cache up to date with the stream that it was built from."""

from collections.abc import Callable, Iterable, Iterator

from equipoise.ledger.chain import Head, Record

Read = Callable[[int], Iterable[Record]]
"""Returns a stream's records after the given seq."""


def records_after(cached: Head, read: Read) -> Iterator[Record] | None:
    """The records that follow `cached`, or None if the stream no longer holds that event, as after a restore."""
    records = iter(read(max(cached.seq - 1, 0)))
    if cached.seq:
        seq, _, digest = next(records, (0, "", ""))
        if Head(seq, digest) != cached:
            return None
    return records


def holds(head: Head, read: Read) -> bool:
    """Whether the stream has an event with this seq and hash."""
    return records_after(head, read) is not None

"""Finding events in a stream by their stored text, without loading the stream."""

import msgspec
from sqlalchemy import Text, cast, select

from equipoise.ledger.chain import Record
from equipoise.ledger.statements import events
from equipoise.ledger.store import Ledger


def records_holding(ledger: Ledger, stream: str, **members: str) -> list[Record]:
    """The records whose JSON has these members side by side, oldest first. SQLite ignores letter case."""
    text = msgspec.json.encode(members).decode()[1:-1]
    query = select(events.c.seq, cast(events.c.body, Text), cast(events.c.hash, Text))
    query = query.where(events.c.stream == stream, events.c.body.contains(text, autoescape=True))
    with ledger.connected() as connection:
        return sorted((seq, body, digest) for seq, body, digest in connection.execute(query))

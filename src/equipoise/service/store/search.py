"""Finding events in a stream by their stored text, without loading the stream."""

import msgspec
from sqlalchemy import ColumnElement, Integer, func, select

from equipoise.ledger.chain import Record
from equipoise.ledger.statements import COLUMN_SEPARATOR, ROW_AS_TEXT, ROW_SEPARATOR, events
from equipoise.ledger.store import Ledger

Condition = ColumnElement[bool]


def as_stored(**members: str) -> str:
    """These members of a JSON object, as an event's stored text spells them."""
    return msgspec.json.encode(members).decode()[1:-1]


def holding(**members: str) -> Condition:
    """The condition that an event's JSON has these members, side by side. SQLite ignores letter case."""
    return events.c.body.contains(as_stored(**members), autoescape=True)


def of_type_beginning(start: str) -> Condition:
    return events.c.body.contains(f'"type":"{start}')


def text_like(ledger: Ledger, member: str, pattern: str) -> Condition:
    """The condition that an event has this text member, other than as its last, and it matches the LIKE pattern."""
    find = func.instr if ledger.engine.dialect.name == "sqlite" else func.strpos
    opening = f'"{member}":"'
    rest = func.substr(events.c.body, func.nullif(find(events.c.body, opening), 0, type_=Integer) + len(opening))
    return func.substr(rest, 1, find(rest, '","')).like(pattern)


def records_where(ledger: Ledger, stream: str, condition: Condition) -> list[Record]:
    """The records that meet the condition, oldest first.

    The database joins them into one row. SQLite's driver releases the GIL at every row, so while another thread works
    on a large import, each row would cost a wait.
    """
    query = select(func.aggregate_strings(ROW_AS_TEXT, ROW_SEPARATOR)).where(events.c.stream == stream, condition)
    with ledger.connected() as connection:
        joined = connection.scalar(query) or ""
    rows = (row.split(COLUMN_SEPARATOR, 2) for row in joined.split(ROW_SEPARATOR))
    return sorted((int(row[0]), row[2], row[1]) for row in rows if len(row) == 3 and row[0].isdecimal())

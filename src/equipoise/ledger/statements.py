"""The ledger's tables, and the statements on them."""

from sqlalchemy import BigInteger, LargeBinary, Text, bindparam, cast, column, select, table, text

PAGE_ROWS = 1000
LOWEST_SEQ = -(2**63)
"""Reading from here takes in any row that was forged below seq 1."""
COLUMN_SEPARATOR, ROW_SEPARATOR = "\x1f", "\x1e"
"""For joining rows into one text. JSON never holds these characters unescaped."""

events = table("events", column("stream", Text), column("seq", BigInteger), column("body", Text), column("hash", Text))
uploads = table("uploads", column("hash", Text), column("content", LargeBinary))
write_probe = table("write_probe", column("filler", Text))

# SQLite lets a forger put any type in any column. The casts give the audit text, which it can then find fault with.
_records = select(events.c.seq, cast(events.c.body, Text), cast(events.c.hash, Text)).where(
    events.c.stream == bindparam("stream")
)
ROW_AS_TEXT = (
    cast(events.c.seq, Text)
    + COLUMN_SEPARATOR
    + cast(events.c.hash, Text)
    + COLUMN_SEPARATOR
    + cast(events.c.body, Text)
)
LAST = _records.order_by(events.c.seq.desc()).limit(1)
PAGE = (
    _records.where(events.c.seq.between(bindparam("first"), bindparam("last"))).order_by(events.c.seq).limit(PAGE_ROWS)
)
NEXT_STREAM = select(events.c.stream).where(events.c.stream >= bindparam("start")).order_by(events.c.stream).limit(1)
APPEND = events.insert()
UPLOAD = select(uploads.c.content).where(uploads.c.hash == bindparam("hash"))
STORE = text(
    "INSERT INTO uploads (hash, content) SELECT :hash, :content"
    " WHERE NOT EXISTS (SELECT 1 FROM uploads WHERE hash = :hash) ON CONFLICT DO NOTHING"
).bindparams(bindparam("hash", type_=Text), bindparam("content", type_=LargeBinary))

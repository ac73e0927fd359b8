"""A quick way to tell that the stored events under a snapshot are still those that it was made from.

The database joins each page of events into one text. Hashing that is much faster than following the hash chain.
No sound row holds a separator, so the number of rows and their joined text fix every row.
"""

from hashlib import sha256

from sqlalchemy import bindparam, func, select

from equipoise.ledger.statements import LOWEST_SEQ, ROW_AS_TEXT, ROW_SEPARATOR, events
from equipoise.ledger.store import Ledger

_in_page = events.c.stream == bindparam("stream"), events.c.seq.between(bindparam("first"), bindparam("last"))
_rows = select(func.coalesce(ROW_AS_TEXT, "").label("text")).where(*_in_page).order_by(events.c.seq).subquery()
_PAGE = select(func.count(), func.aggregate_strings(_rows.c.text, ROW_SEPARATOR))


def fingerprint(ledger: Ledger, stream: str, upto: int, page: int, earlier: tuple[int, bytes] = (0, b"")) -> bytes:
    """A digest of every stored row up to this seq, which is a multiple of `page`.

    `earlier` is a lower multiple and its fingerprint, to go on from. Pages overlap by a row, and the first
    has no lower end, so that a forged row between two pages or below seq 1 is taken in too.
    """
    start, digest = earlier
    for after in range(start, upto, page):
        bounds = {"stream": stream, "first": after or LOWEST_SEQ, "last": after + page}
        with ledger.connected() as connection:
            count, text = connection.execute(_PAGE, bounds).one()
        hasher = sha256(digest + f"{count} ".encode())
        hasher.update((text or "").encode())
        digest = hasher.digest()
    return digest

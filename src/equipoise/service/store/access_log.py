"""Writing the record of who read a trial's unblinded data."""

from datetime import datetime

from equipoise.audit.reads import UnblindedRead, access_stream
from equipoise.ledger.envelope import Envelope, encode
from equipoise.ledger.store import Ledger
from equipoise.service.permissions import Caller


def log_read(ledger: Ledger, trial: str, caller: Caller, now: datetime, read: UnblindedRead) -> None:
    """Committed before the data leave the process."""
    with ledger.writing(access_stream(trial)) as transaction:
        transaction.append(transaction.head, [encode(Envelope(1, now, caller.actor(None, now), read))])

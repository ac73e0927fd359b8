"""What the logs say of an account besides its changes: its sign-ins, and whether it has read unblinded data."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import msgspec

from equipoise.audit.reads import access_stream
from equipoise.ledger.envelope import Actor, Envelope
from equipoise.ledger.store import Ledger
from equipoise.service.accounts.events import AttemptFailed, BackupTaken, SignedIn
from equipoise.service.accounts.log import Change
from equipoise.service.permissions import Caller
from equipoise.service.store import system_log
from equipoise.trial.text import folded

PAGE = 2000


class _Read(msgspec.Struct):
    actor: Actor


_decode_sign_in = msgspec.json.Decoder(Envelope[SignedIn | AttemptFailed]).decode


def sign_ins(ledger: Ledger) -> Iterator[Change]:
    """Newest first. A damaged event is passed over here, and reported by the nightly check."""
    for last in range(ledger.head(system_log.SIGN_INS).seq, 0, -PAGE):
        for seq, body, _ in reversed(list(ledger.read(system_log.SIGN_INS, max(last - PAGE, 0), last))):
            with suppress(msgspec.DecodeError):
                event = _decode_sign_in(body)
                yield Change(seq, event.at, event.actor.name, event.actor.interface, event.data)


def has_read_unblinded(ledger: Ledger, trial: str, account: str) -> bool:
    """Whether the trial's access log has a read by the account, or by a home folder's user of the same name."""
    for _, body, _ in ledger.read(access_stream(trial)):
        with suppress(msgspec.DecodeError):
            if folded(msgspec.json.decode(body, type=_Read).actor.name) == folded(account):
                return True
    return False


def mark_backup(copy: Ledger, caller: Caller, now: datetime) -> None:
    """Mark a backup, so that whoever restores it does not trust its accounts to be the latest."""
    with copy.writing(system_log.STREAM) as transaction:
        if transaction.head.seq:
            system_log.append(transaction, caller, now, BackupTaken())

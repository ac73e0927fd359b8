"""What the logs say of an account besides its changes: its sign-ins, and whether it has read unblinded data."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import msgspec

from equipoise.audit.reads import access_stream, readers
from equipoise.ledger.envelope import Envelope
from equipoise.ledger.store import Ledger
from equipoise.service.accounts.events import AttemptFailed, BackupTaken, SignedIn
from equipoise.service.accounts.log import Change
from equipoise.service.permissions import Caller
from equipoise.service.store import system_log
from equipoise.trial import events as trial_events
from equipoise.trial.state.projection import stream_of
from equipoise.trial.text import folded

PAGE = 2000
SHOW_THE_BLIND = ("KitsAdded", "KitsRelisted", "DrawsUploaded", "VerdictDecided", "imported", "manual")
"""The types of event, and the sources of assignment, whose author had arms or results in hand."""

_decode_sign_in = msgspec.json.Decoder(Envelope[SignedIn | AttemptFailed]).decode


def sign_ins(ledger: Ledger) -> Iterator[Change]:
    """Newest first. A damaged event is passed over here, and reported by the nightly check."""
    for last in range(ledger.head(system_log.SIGN_INS).seq, 0, -PAGE):
        for seq, body, _ in reversed(list(ledger.read(system_log.SIGN_INS, max(last - PAGE, 0), last))):
            with suppress(msgspec.DecodeError):
                event = _decode_sign_in(body)
                yield Change(seq, event.at, event.actor.name, event.actor.interface, event.data)


def has_read_unblinded(ledger: Ledger, trial: str, account: str, had_unblinded_role: bool) -> bool:
    """Whether the account read the trial's unblinded data, or supplied some, such as a list of kits."""
    if folded(account) in map(folded, readers(ledger.read(access_stream(trial)))):
        return True
    for _, body, _ in ledger.read(stream_of(trial)) if had_unblinded_role else ():
        if account in body and any(f'"{kind}"' in body for kind in SHOW_THE_BLIND):  # spares decoding most events
            with suppress(msgspec.DecodeError):
                event = trial_events.decode(body)
                kind = getattr(event.data, "source", type(event.data).__name__)
                if event.actor.name == account and kind in SHOW_THE_BLIND:
                    return True
    return False


def mark_backup(copy: Ledger, caller: Caller, now: datetime) -> None:
    """Mark a backup, so that whoever restores it does not trust its accounts to be the latest."""
    with copy.writing(system_log.STREAM) as transaction:
        if transaction.head.seq:
            system_log.append(transaction, caller, now, BackupTaken())

"""The streams that a checkpoint covers besides the trial's own: unblinded reads, accounts and sign-ins."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from equipoise.audit import reads
from equipoise.audit.accounts import account_history, accounts_stream, read_change
from equipoise.ledger.chain import Head, Record, link_fault, origin

if TYPE_CHECKING:
    from equipoise.ledger.store import Ledger

SYSTEM, SIGN_INS = "system", "sign-ins"

Stream = Callable[[], Iterable[Record]]
"""Each call starts a new pass over the same records."""

TITLES = {"access": "access log", "accounts": "account history", SYSTEM: "system log", SIGN_INS: "log of sign-ins"}


def title_of(stream: str) -> str:
    return TITLES[stream.partition("/")[0]]


def other_streams(ledger: "Ledger", trial: str) -> dict[str, Stream]:
    stored: dict[str, Stream] = {name: partial(ledger.read, name) for name in _stored(trial)}
    return stored | {accounts_stream(trial): lambda: account_history(trial, ledger.read(SYSTEM))}


def covered_heads(ledger: "Ledger", trial: str) -> dict[str, Head]:
    """The heads that a checkpoint of the trial signs along with the trial's own."""
    accounts = accounts_stream(trial)
    heads = {name: ledger.head(name) for name in _stored(trial)}
    return heads | {accounts: last_head(accounts, account_history(trial, ledger.read(SYSTEM)))}


def last_head(stream: str, records: Iterable[Record]) -> Head:
    return next((Head(seq, digest) for seq, _, digest in deque(records, 1)), origin(stream))


def stream_faults(stream: str, records: Iterable[Record]) -> Iterator[str]:
    """A sentence for each entry that does not follow from the one before it, or cannot be read."""
    head = origin(stream)
    for seq, body, digest in records:
        entry = f"Entry {head.seq + 1:,} of the {title_of(stream)}"
        if broken := link_fault(head, (seq, body, digest)):
            yield f"{entry} {'is missing or out of place' if broken == 'sequence' else 'does not match its hash'}."
        elif not _is_readable(stream, body):
            yield f"{entry} cannot be read."
        head = Head(seq, digest)


def _stored(trial: str) -> tuple[str, ...]:
    return reads.access_stream(trial), SYSTEM, SIGN_INS


def _is_readable(stream: str, body: str) -> bool:
    """Only a trial's own streams are decoded. The nightly check judges those of the whole installation."""
    if stream.startswith(accounts_stream("")):
        return read_change(body) is not None
    try:
        if stream.startswith(reads.access_stream("")):
            reads.decode(body)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True

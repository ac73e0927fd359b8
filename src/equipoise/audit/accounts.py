"""The history of one trial's accounts, as a hash chain of its own.

The `system` stream holds every account of the installation, so it cannot go to one trial's inspector. This chain
is derived from it. It only ever grows at its end, so checkpoints can cover it and a bundle can carry it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from equipoise.ledger.chain import Record, next_hash, origin
from equipoise.ledger.envelope import Actor, Envelope

_decode = msgspec.json.Decoder(Envelope[dict[str, Any]]).decode


class AccountChange(NamedTuple):
    """`type` is the event's, and `details` are its keys other than the account's name."""

    account: str
    at: datetime
    actor: Actor
    type: str
    details: dict[str, Any]


def accounts_stream(trial: str) -> str:
    return f"accounts/{trial}"


def account_events(trial: str, system: Iterable[Record]) -> Iterator[Record]:
    """The system stream's events about each account that has held a role in the trial, except those of other trials.

    An account's earlier events are yielded when it is first given such a role, so the seqs are not always in order.
    """
    members: set[str] = set()
    waiting: defaultdict[str, list[Record]] = defaultdict(list)
    for record in system:
        change = read_change(record[1])
        if change is None or change.details.get("trial") not in (None, trial):
            continue
        waiting[change.account].append(record)
        if change.type == "RoleGranted" and change.details.get("trial") == trial:
            members.add(change.account)
        if change.account in members:
            yield from waiting.pop(change.account)


def account_history(trial: str, system: Iterable[Record]) -> Iterator[Record]:
    """The trial's `account_events`, numbered from 1 and hashed into a chain of their own."""
    seq, digest = origin(accounts_stream(trial))
    for _, body, _ in account_events(trial, system):
        seq, digest = seq + 1, next_hash(digest, body)
        yield seq, body, digest


def read_change(body: str) -> AccountChange | None:
    """Returns None for an event that is not about an account, or cannot be read."""
    with suppress(msgspec.DecodeError, RecursionError):
        event = _decode(body)
        account, kind = event.data.pop("account", None), event.data.pop("type", None)
        if isinstance(account, str) and isinstance(kind, str):
            return AccountChange(account, event.at, event.actor, kind, event.data)
    return None

"""The history of the accounts: their changes and their sign-ins."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import msgspec

from equipoise.audit.accounts import account_events
from equipoise.ledger.envelope import Envelope
from equipoise.ledger.store import Ledger
from equipoise.service.accounts import events as ev
from equipoise.service.accounts.credentials import Credentials
from equipoise.service.accounts.directory import Change
from equipoise.service.accounts.guards import (
    require_admin_or_self,
)
from equipoise.service.permissions import Action, Caller
from equipoise.service.store import system_log

PAGE = 2000

_decode_sign_in = msgspec.json.Decoder(Envelope[ev.SignedIn | ev.AttemptFailed]).decode


class AccountHistory(Credentials):
    def history(self, caller: Caller, name: str | None = None) -> list[Change]:
        """Every change to one account, or to all. Oldest first."""
        require_admin_or_self(caller, name)
        with self._store.current() as directory:
            owner = None if name is None else directory.known(name).name
            return [change for change in directory.changes if owner in (None, change.data.account)]

    def trial_history(self, caller: Caller, trial: str) -> list[Change]:
        """The changes to the accounts that have had a role in the trial, chosen as they are for its bundle."""
        caller.require(Action.OVERSEE, trial)
        with self._store.current() as directory:
            changes, records = list(directory.changes), list(directory.change_records)
        chosen = set(account_events(trial, records))
        return [change for change, record in zip(changes, records, strict=True) if record in chosen]

    def sign_ins(self, caller: Caller, name: str | None = None, limit: int = 200) -> list[Change]:
        """The sign-ins and failed attempts of one account, or of all. Newest first."""
        require_admin_or_self(caller, name)
        with self._store.current() as directory:
            owner = None if name is None else directory.known(name).name
        self._attempts.flush()
        found = (change for change in _sign_ins(self._home.ledger) if owner in (None, change.data.account))
        return list(islice(found, limit))


def _sign_ins(ledger: Ledger) -> Iterator[Change]:
    """All sign-ins and failed attempts, newest first. A damaged event is skipped; the nightly check reports it."""
    for last in range(ledger.head(system_log.SIGN_INS).seq, 0, -PAGE):
        for seq, body, _ in reversed(list(ledger.read(system_log.SIGN_INS, max(last - PAGE, 0), last))):
            with suppress(msgspec.DecodeError):
                event = _decode_sign_in(body)
                yield Change(seq, event.at, event.actor.name, event.actor.interface, event.data)

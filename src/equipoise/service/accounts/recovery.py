"""Trusting the accounts again after their log was damaged, or restored from a backup."""

from collections.abc import Iterator
from datetime import datetime

from equipoise.errors import Conflict
from equipoise.ledger.store import Ledger
from equipoise.service.accounts import events as ev
from equipoise.service.accounts.credentials import Credentials
from equipoise.service.accounts.directory import Directory
from equipoise.service.permissions import Action, Caller
from equipoise.service.store import system_log
from equipoise.trial.text import clean_reason


class AccountRecovery(Credentials):
    def doubt(self) -> str | None:
        """Why a revocation may have been lost, or could be lost in a rollback. None if the accounts are sound."""
        with self._store.current() as directory:
            return directory.doubt or self._store.journal_fault

    def confirm(self, caller: Caller, reason: str) -> None:
        """Sign that the accounts are right after damage or a restore. Until then they serve only for emergencies."""
        caller.require(Action.OPERATE, None)
        reason = clean_reason(reason)

        def command(directory: Directory, *_: object) -> Iterator[ev.AccountsConfirmed]:
            if directory.doubt is None:
                raise Conflict("The accounts are not in doubt, so there is nothing to confirm.", code="not_in_doubt")
            yield ev.AccountsConfirmed(reason, tuple(directory.reader.damaged))

        self._store.write(caller, command, Action.OPERATE)


def mark_backup(copy: Ledger, caller: Caller, now: datetime) -> None:
    """Mark a backup, so that whoever restores it does not trust its accounts to be the latest."""
    with copy.writing(system_log.STREAM) as transaction:
        if transaction.head.seq:
            system_log.append(transaction, caller, now, ev.BackupTaken())

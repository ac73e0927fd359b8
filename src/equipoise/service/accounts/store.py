"""Reading and writing the accounts' events.

The directory is cached in this process, and is checked against the log and the journal at every use.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from equipoise.errors import Unavailable
from equipoise.ledger.chain import Head
from equipoise.ledger.store import Ledger
from equipoise.service.accounts import events as ev
from equipoise.service.accounts.directory import Account, Directory
from equipoise.service.accounts.journal import Entry, Journal, Lost, lost_changes, origin_of
from equipoise.service.accounts.tables import credential_of, store_credential
from equipoise.service.alerts import Alert, enqueue
from equipoise.service.permissions import Action, Caller
from equipoise.service.store import system_log
from equipoise.service.store.catch_up import Read, records_after
from equipoise.service.store.group_commit import GroupCommit
from equipoise.service.store.pending_write import SYSTEM, key_reused
from equipoise.service.store.system_log import STREAM

Events = Iterator[ev.AccountEvent]
Command = Callable[[Directory, Connection, datetime], Iterable[ev.AccountEvent | ev.AccountsConfirmed]]
"""Returns the events to log, and writes credentials through the connection, in the same transaction."""


class AccountStore:
    def __init__(self, ledger: Ledger, clock: Callable[[], datetime], journal: Journal) -> None:
        self.ledger, self.clock = ledger, clock
        self.journal_fault: str | None = None
        self._journal = journal
        self._lock = threading.Lock()
        self._directory = Directory()
        self._head: GroupCommit[None, Head] = GroupCommit(lambda calls: [ledger.head(STREAM)] * len(calls))
        """Reads the log's head, with one query for all the threads that ask at once."""
        self._in_step: tuple[Head, int] | None = None
        """The log's head and the journal's length when the two were last found to agree."""

    @contextmanager
    def current(self) -> Iterator[Directory]:
        """The directory as it is now, so a change on any node applies here at once. It usually costs one query.

        Changes that a rollback lost are put back first. They apply even while the database cannot be written.
        """
        with self._compared() as (directory, lost):
            if lost is None:
                yield directory
                return
        if not self.ledger.in_emergency:
            with suppress(Unavailable):
                self._put_back()
        with self._compared() as (directory, lost):
            yield directory if lost is None else _with_lost(directory, lost)

    def write(self, caller: Caller, command: Command, signed_as: Action | None = None) -> bool:
        """Run the command and store its events. If the same request was sent before, do nothing and return False."""
        self.catch_up()
        with self.ledger.writing(STREAM) as transaction:
            with self._lock:
                directory, now = self._caught_up(transaction.head, transaction.read), self.clock()
                if caller.request and (first := directory.requests.get((caller.name, caller.request[0]))):
                    if first != caller.request[1]:
                        raise key_reused()
                    return False
                events = list(command(directory, transaction.connection, now))
                changes = (data for data in events if isinstance(data, ev.AccountEvent))
                alerts = [alert for data in changes for alert in _alerts(caller, directory.find(data.account), data)]
            system_log.append(transaction, caller, now, *events, signed_as=signed_as)
            enqueue(transaction.connection, alerts, now)
        self.catch_up()
        return True

    def catch_up(self) -> None:
        with self.current():
            pass

    @contextmanager
    def _compared(self) -> Iterator[tuple[Directory, list[Lost] | None]]:
        """The stored directory, and the changes that the journal shows it to have lost.

        If there was no rollback, those are None, and the journal is extended with any new events.
        """
        # An entry is written after its commit. So the journal is read first, or a new change would look lost.
        entries = self._journal.entries()
        head = self.ledger.head(STREAM) if self.ledger.in_emergency else self._head(None)
        with self._lock:
            directory, lost = self._caught_up(head, partial(self.ledger.read, STREAM)), None
            if self._in_step != (position := (directory.reader.head, len(entries))):
                lost = lost_changes(directory, entries)
                if lost is None and not directory.from_backup and self._extend_journal(directory, entries):
                    self._in_step = position
            yield directory, lost

    def _extend_journal(self, directory: Directory, entries: dict[tuple[str, str], Entry]) -> bool:
        """Add the events that the journal lacks. Returns False if it cannot be written."""
        origin = origin_of(directory)
        if absent := {key: logged for key, logged in directory.logged.items() if (origin, key) not in entries}:
            with self.ledger.connected() as connection:
                new = [
                    Entry(origin, key, record, credential_of(connection, event.data))
                    for key, (record, event) in absent.items()
                ]
            try:
                self._journal.add(new)
            except OSError as error:
                self.journal_fault = f"The home folder's journal of accounts cannot be written: {error.strerror}."
                return False
        self.journal_fault = None
        return True

    def _put_back(self) -> None:
        """Append the changes that a rollback lost to the log again, with their credentials, and alert the operators."""
        with self.ledger.writing(STREAM) as transaction:
            entries, now = self._journal.entries(), self.clock()
            with self._lock:
                lost = lost_changes(self._caught_up(transaction.head, transaction.read), entries)
            if lost is None:
                return
            system_log.append(transaction, SYSTEM, now, ev.AccountsRestored(len(lost)))
            transaction.append(transaction.head, [logged.record[1] for logged, _ in lost])
            for logged, credential in lost:
                store_credential(transaction.connection, logged.event.data, credential)
            message = (
                f"The database was restored or failed over. Changes to accounts put back from a home folder: "
                f"{len(lost):,}. Check that the latest ones are there."
            )
            enqueue(transaction.connection, [Alert("accounts-restored", "operators", message)], now)

    def _caught_up(self, head: Head, read: Read) -> Directory:
        directory = self._directory
        if directory.reader.head == head:
            return directory
        self._directory = Directory()  # A failure below must not leave a cache that is only partly updated.
        if (records := records_after(directory.reader.head, read)) is None:
            directory, records = Directory(), iter(read(0))
        directory.follow(self._journal.mended(records))
        self._directory = directory
        return directory


def _with_lost(directory: Directory, lost: list[Lost]) -> Directory:
    passwords = {row["account"]: row["hash"] for _, row in lost if row and "hash" in row}
    return directory.with_unstored((logged for logged, _ in lost), passwords)


def _alerts(caller: Caller, before: Account | None, data: ev.AccountEvent) -> Iterator[Alert]:
    """The alerts for an event: for a lock-out, and for any change that could let one person act as another."""
    name, trials = data.account, {grant.trial for grant in before.grants} if before else set()
    by_another = caller.grants is None or caller.name != name
    match data:
        case ev.LockedOut():
            wrong = "codes" if data.purpose == "second factor" else "passwords"
            yield Alert("lock-out", "operators", f"Too many wrong {wrong} were given for {name}, at {data.purpose}.")
            return
        case ev.RoleGranted():
            step, trials = f"gave {name} the role {data.role}", {data.trial}
        case ev.PasswordSet() if by_another:
            step = f"set the password of {name}"
        case ev.TokenIssued() if by_another:
            step = f"issued a token for {name}"
        case ev.AccountEnabled():
            step = f"enabled the account {name}"
        case ev.DetailsChanged() if before and before.full_name != data.full_name:
            step = f"set the full name of {name}"
        case ev.SecondFactorEnrolled():
            step = "enrolled a second factor"
        case ev.SecondFactorResetRequested():
            step = f"asked to reset the second factor of {name}"
        case ev.SecondFactorReset():
            step = f"reset the second factor of {name}"
        case _:
            return
    who = "The home folder's user" if caller.grants is None else "The administrator" if by_another else "The account"
    for trial in trials:
        yield Alert("access", "operators", f"{who} {caller.name} {step}.", trial)

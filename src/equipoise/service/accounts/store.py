"""The directory, cached in this process and checked against the log's head at every use."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from equipoise.errors import Conflict
from equipoise.ledger.chain import Head, Record
from equipoise.ledger.store import Ledger
from equipoise.service.accounts.log import (
    Account,
    AccountEnabled,
    AccountFact,
    Directory,
    LockedOut,
    PasswordSet,
    RoleGranted,
    TokenIssued,
)
from equipoise.service.alerts import Alert, enqueue
from equipoise.service.permissions import Caller
from equipoise.service.store import system_log
from equipoise.service.store.group_commit import GroupCommit
from equipoise.service.store.system_log import STREAM
from equipoise.service.store.trial_log import Clock

Command = Callable[[Directory, Connection, datetime], Iterable[AccountFact]]
"""Gives the facts to log, and writes credentials through the connection, in the same transaction."""


class AccountStore:
    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self.ledger, self.clock = ledger, clock
        self._lock = threading.Lock()
        self._directory = Directory()
        self._head: GroupCommit[None, Head] = GroupCommit(lambda calls: [ledger.head(STREAM)] * len(calls))

    @contextmanager
    def current(self) -> Iterator[Directory]:
        """One query while nothing has changed, so a change on any node holds here at once."""
        head = self._head(None)
        with self._lock:
            yield self._caught_up(head, partial(self.ledger.read, STREAM))

    def write(self, caller: Caller, command: Command) -> None:
        """A command under an idempotency key that has been used is not run again."""
        with self.ledger.writing(STREAM) as transaction:
            with self._lock:
                directory, now = self._caught_up(transaction.head, transaction.read), self.clock()
                if caller.request and (first := directory.requests.get((caller.name, caller.request[0]))):
                    if first != caller.request[1]:
                        raise Conflict("That idempotency key was used for another request.")
                    return
                facts = list(command(directory, transaction.connection, now))
                alerts = [alert for fact in facts for alert in _alerts(caller, directory.find(fact.account), fact)]
            system_log.append(transaction, caller, now, *facts)
            if alerts:
                enqueue(transaction.connection, alerts, now)

    def _caught_up(self, head: Head, read: Callable[[int], Iterable[Record]]) -> Directory:
        directory, cached = self._directory, self._directory.reader.head
        if cached == head:
            return directory
        self._directory = Directory()
        records = iter(read(max(cached.seq - 1, 0)))
        if cached.seq and next(records, (0, "", ""))[::2] != cached:  # the database was restored
            directory, records = Directory(), iter(read(0))
        directory.follow(records)
        self._directory = directory
        return directory


def _alerts(caller: Caller, before: Account | None, fact: AccountFact) -> Iterator[Alert]:
    """Lock-outs, and each step by which an administrator could come to read a trial as someone else."""
    name, trials = fact.account, {grant.trial for grant in before.grants} if before else set()
    if isinstance(fact, LockedOut):
        yield Alert("lock-out", "operators", f"Too many wrong passwords were given for {name}, at {fact.purpose}.")
    if caller.grants is None or caller.name == name:
        return
    match fact:
        case RoleGranted():
            deed, trials = f"gave {name} the role {fact.role}", {fact.trial}
        case PasswordSet():
            deed = f"set the password of {name}"
        case TokenIssued():
            deed = f"issued a token for {name}"
        case AccountEnabled():
            deed = f"enabled the account {name}"
        case _:
            return
    for trial in trials:
        yield Alert("access", "operators", f"The administrator {caller.name} {deed}.", trial)

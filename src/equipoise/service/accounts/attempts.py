"""The limit on guessing passwords and codes, which all nodes share, and the log of sign-ins."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import get_args
from weakref import WeakValueDictionary

from sqlalchemy import Connection, select

from equipoise.errors import Unauthenticated, Unavailable
from equipoise.service.accounts.events import AttemptFailed, LockedOut, Purpose, SignedIn
from equipoise.service.accounts.store import AccountStore
from equipoise.service.accounts.tables import attempts, digest_of
from equipoise.service.permissions import Caller
from equipoise.service.store import system_log
from equipoise.service.store.pending_write import SYSTEM
from equipoise.trial.text import folded

ATTEMPTS = 5
LOCK_OUT = timedelta(minutes=15)

# A hash takes 64 MB and a core. This limit keeps a flood of sign-ins from holding up randomization or signatures.
_waiting = {purpose: threading.Semaphore(8) for purpose in get_args(Purpose)}


class Throttled(Unauthenticated):
    code = "locked_out"

    def __init__(self, seconds: float) -> None:
        super().__init__(f"Too many wrong attempts. Try again in {int(seconds // 60) + 1} min.")
        self.seconds = int(seconds) + 1


@dataclass(frozen=True, eq=False)
class Attempt:
    """One use of a password or a code.

    `account` is None for an unknown name. Such a name is never logged, since it may be a password in the wrong field.
    """

    key: str
    account: str | None
    interface: str
    purpose: Purpose
    at: datetime
    passed: bool


class Attempts:
    """Counts wrong attempts for each name, and locks a name out after too many in a row.

    Each purpose has its own count, so a stranger at the sign-in page cannot stop a doctor from signing. An attempt
    that the database cannot store is counted in this process, and stored as soon as that is possible.
    """

    def __init__(self, store: AccountStore) -> None:
        self._store = store
        self._unstored: list[Attempt] = []
        self._lock_outs: list[LockedOut] = []
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self._name_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def check(self, name: str, account: str | None, interface: str, purpose: Purpose, test: Callable[[], bool]) -> bool:
        """Run the test and count its result, unless the name is locked out. One name's attempts run one at a time."""
        key = _key(name, purpose)
        with self._lock:
            name_lock = self._name_locks.setdefault(key, threading.Lock())
        if not _waiting[purpose].acquire(blocking=False):
            raise Unavailable("Too many passwords are being checked. Send the request again shortly.", code="busy")
        try:
            with name_lock:
                now = self._store.clock()
                count, until = self._counts([key], now).get(key, (0, now))
                if count >= ATTEMPTS:
                    raise Throttled((until - now).total_seconds())
                passed = test()
                # A good signature is logged with what it signs, so it usually needs no write here.
                if count or not passed or purpose != "signature":
                    with self._lock:
                        self._unstored.append(Attempt(key, account, interface, purpose, now, passed))
                    # A doctor may have mistyped, so even a wrong attempt must not wait behind a long write.
                    with self._store.ledger.emergency():
                        self.flush()
                return passed
        finally:
            _waiting[purpose].release()

    def locked_until(self, names: Iterable[str]) -> dict[str, datetime]:
        """When the lock ends, for those of the names that are locked out for any purpose."""
        keys = {_key(name, purpose): name for name in names for purpose in get_args(Purpose)}
        counts = self._counts(None, self._store.clock())
        locks = sorted(
            (until, keys[key]) for key, (count, until) in counts.items() if count >= ATTEMPTS and key in keys
        )
        return {name: until for until, name in locks}

    def lift_lock_out(self, connection: Connection, account: str) -> None:
        """Forget wrong passwords. Wrong codes still count, or an administrator could guess them without limit."""
        keys = [_key(account, "sign-in"), _key(account, "signature")]
        connection.execute(attempts.delete().where(attempts.c.digest.in_(keys)))

    def flush(self) -> None:
        """Store the attempts that are waiting, if that is possible now."""
        if not (self._unstored or self._lock_outs) or not self._flushing.acquire(timeout=0.3):
            return
        try:
            while batch := self._unstored[:]:
                with self._store.ledger.writing(system_log.SIGN_INS) as transaction:
                    locking = [each for each in batch if _store_count(transaction.connection, each) == ATTEMPTS]
                    for each in batch:
                        if each.account and not (each.passed and each.purpose == "signature"):
                            event = (SignedIn if each.passed else AttemptFailed)(each.account, each.purpose)
                            system_log.append(transaction, Caller(each.account, each.interface, ()), each.at, event)
                with self._lock:
                    del self._unstored[: len(batch)]
                self._lock_outs += [
                    LockedOut(each.account, each.purpose, each.at + LOCK_OUT) for each in locking if each.account
                ]
            if self._lock_outs:
                self._store.write(SYSTEM, lambda *_: self._lock_outs)
                self._lock_outs = []
        except Unavailable:
            expired = self._store.clock() - LOCK_OUT
            with self._lock:
                self._unstored = [each for each in self._unstored if each.account or each.at > expired]
        finally:
            self._flushing.release()

    def _counts(self, keys: list[str] | None, now: datetime) -> dict[str, tuple[int, datetime]]:
        """Each key's number of wrong attempts in a row, and when they expire. With no `keys`, it covers every key."""
        unstored = self._unstored[:]
        query = select(attempts) if keys is None else select(attempts).where(attempts.c.digest.in_(keys))
        with self._store.ledger.connected() as connection:
            rows = connection.execute(query).all()
        counts = {key: (count, datetime.fromtimestamp(last_at, UTC) + LOCK_OUT) for key, count, last_at in rows}
        for each in unstored:
            count, until = counts.get(each.key, (0, each.at))
            earlier = count if each.at < until else 0
            counts[each.key] = (0 if each.passed else earlier + 1), each.at + LOCK_OUT
        # A count from the future was made under a wrong clock, and must not lock anyone out until then.
        return {key: (count, until) for key, (count, until) in counts.items() if now < until <= now + 2 * LOCK_OUT}


def _store_count(connection: Connection, attempt: Attempt) -> int:
    """Add the attempt to its key's stored count, and return the new count. Expired counts are deleted first."""
    at, span = attempt.at.timestamp(), LOCK_OUT.total_seconds()
    this = attempts.c.digest == attempt.key
    connection.execute(attempts.delete().where((attempts.c.last_at <= at - span) | (attempts.c.last_at > at + span)))
    count: int = 0 if attempt.passed else (connection.scalar(select(attempts.c["count"]).where(this)) or 0) + 1
    connection.execute(attempts.delete().where(this))
    if count:
        connection.execute(attempts.insert().values(digest=attempt.key, count=count, last_at=at))
    return count


def _key(name: str, purpose: Purpose) -> str:
    """The key under which a name's attempts are counted. It is a digest, since people type passwords as their name."""
    return digest_of(f"{purpose} {folded(name)}")

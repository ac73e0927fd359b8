"""Argon2id password hashes, and the throttle on guessing, which all nodes share."""

import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import get_args

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from sqlalchemy import Connection, column, select, table

from equipoise.errors import Refused, Unauthenticated, Unavailable
from equipoise.service.accounts.log import Account, LockedOut, Purpose
from equipoise.service.accounts.store import AccountStore
from equipoise.service.accounts.tokens import digest_of
from equipoise.service.store.pending_write import SYSTEM
from equipoise.trial.text import folded

SHORTEST, LONGEST = 12, 1024
ATTEMPTS = 5
LOCK_OUT = timedelta(minutes=15)

hasher = PasswordHasher()
passwords = table("passwords", column("account"), column("hash"))
attempts = table("attempts", column("digest"), column("count"), column("last_at"))

# A hash takes 64 MB and a core, so a flood of sign-ins must crowd out neither randomization nor signatures.
_hashing = threading.Semaphore(2)
_waiting = {purpose: threading.Semaphore(8) for purpose in get_args(Purpose)}


class Throttled(Unauthenticated):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"Too many wrong passwords. Try again in {int(seconds // 60) + 1} min.")
        self.seconds = int(seconds) + 1


def hash_new(name: str, password: str) -> str:
    if not SHORTEST <= len(password) <= LONGEST:
        raise Refused(f"A password must have {SHORTEST} to {LONGEST:,} characters.")
    if len(set(password)) < 5 or folded(password) == folded(name):
        raise Refused("That password is too easy to guess. Try a few unrelated words.")
    with _hashing:
        return hasher.hash(_encoded(password))


def keep(connection: Connection, account: str, hashed: str) -> None:
    """A new password also lifts a lock-out."""
    connection.execute(passwords.delete().where(passwords.c.account == account))
    connection.execute(passwords.insert().values(account=account, hash=hashed))
    lift_lock_out(connection, account)


def lift_lock_out(connection: Connection, account: str) -> None:
    keys = [_key(account, purpose) for purpose in get_args(Purpose)]
    connection.execute(attempts.delete().where(attempts.c.digest.in_(keys)))


def matches(store: AccountStore, name: str, account: Account | None, password: str, purpose: Purpose) -> bool:
    """An unknown name costs the same work, and is throttled in the same way.

    Each purpose has its own count, so that a stranger who guesses at the sign-in page cannot stop
    someone who is signed in from unblinding a participant.
    """
    key = _key(name, purpose)
    with _turn(purpose):
        count = _count_attempt(store, key)
        with store.ledger.connected() as connection:
            query = select(passwords.c.hash).where(passwords.c.account == (account.name if account else ""))
            hashed = connection.scalar(query)
        if _verified(hashed, password) and account and account.has_password and not account.disabled:
            with store.ledger.writing(f"attempts/{key}") as transaction:
                transaction.connection.execute(attempts.delete().where(attempts.c.digest == key))
            return True
    if count == ATTEMPTS:
        store.write(SYSTEM, lambda _, __, now: [LockedOut(account.name, purpose, now + LOCK_OUT)] if account else [])
    return False


def _count_attempt(store: AccountStore, key: str) -> int:
    """Counted before the check, so that guesses which are sent together count too."""
    now, span = store.clock().timestamp(), LOCK_OUT.total_seconds()
    with store.ledger.writing(f"attempts/{key}") as transaction:
        connection = transaction.connection
        connection.execute(attempts.delete().where(attempts.c.last_at <= now - span))
        query = select(attempts.c["count"], attempts.c.last_at).where(attempts.c.digest == key)
        count, last_at = connection.execute(query).first() or (0, now)
        if count >= ATTEMPTS:
            raise Throttled(last_at + span - now)
        write = attempts.update().where(attempts.c.digest == key) if count else attempts.insert().values(digest=key)
        connection.execute(write.values(count=count + 1, last_at=now))
    return int(count) + 1


def _verified(hashed: str | None, password: str) -> bool:
    if hashed is None:
        hasher.hash(_encoded(password))
        return False
    try:
        return hasher.verify(hashed, _encoded(password))
    except (VerificationError, InvalidHashError):
        return False


@contextmanager
def _turn(purpose: Purpose) -> Iterator[None]:
    if not _waiting[purpose].acquire(blocking=False):
        raise Unavailable("Too many passwords are being checked. Send the request again shortly.")
    try:
        with _hashing:
            yield
    finally:
        _waiting[purpose].release()


def _key(name: str, purpose: Purpose) -> str:
    """A digest, since people type passwords into the field for their name."""
    return digest_of(f"{purpose} {folded(name)}")


def _encoded(password: str) -> bytes:
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")

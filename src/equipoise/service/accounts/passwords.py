"""Argon2id password hashes."""

import threading
import unicodedata

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from sqlalchemy import select

from equipoise.errors import Refused
from equipoise.service.accounts.store import AccountStore
from equipoise.service.accounts.tables import passwords
from equipoise.trial.text import folded

SHORTEST, LONGEST = 12, 1024

hasher = PasswordHasher()
_hashing = threading.Semaphore(2)  # Each hash takes 64 MB and a core.


def hash_new(name: str, password: str, field: str) -> str:
    """Return the hash of a new password. A weak one is refused, and the refusal names `field`."""
    if not SHORTEST <= len(password) <= LONGEST:
        raise Refused(f"A password must have {SHORTEST} to {LONGEST:,} characters.", code="weak_password", field=field)
    if len(set(password)) < 5 or folded(password) == folded(name):
        raise Refused(
            "That password is too easy to guess. Try a few unrelated words.", code="weak_password", field=field
        )
    with _hashing:
        return hasher.hash(_encoded(password))


def matches(store: AccountStore, name: str, password: str) -> bool:
    """Whether this is the password of an enabled account. An unknown name takes as long, so timing does not show it."""
    with store.current() as directory:
        account = directory.find(name)
        stored_as = account.name if account and account.has_password and not account.disabled else ""
        hashed = directory.unstored_passwords.get(stored_as)
    with store.ledger.connected() as connection:
        hashed = hashed or connection.scalar(select(passwords.c.hash).where(passwords.c.account == stored_as))
    with _hashing:
        if hashed is None:
            hasher.hash(_encoded(password))
            return False
        try:
            return hasher.verify(hashed, _encoded(password))
        except (VerificationError, InvalidHashError):
            return False


def _encoded(password: str) -> bytes:
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")

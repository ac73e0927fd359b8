"""A copy of every change to the accounts, kept in the home folder where a rollback of the database cannot undo it."""

import fcntl
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from equipoise.ledger.chain import Record, content_hash
from equipoise.service.accounts import events as ev
from equipoise.service.accounts.directory import Directory, Logged
from equipoise.service.accounts.tables import Credential
from equipoise.trial.text import folded

REVOCATIONS = (ev.AccountDisabled, ev.RoleRevoked, ev.TokenRevoked)


class Entry(msgspec.Struct, frozen=True):
    """One line of the journal: an event, and the credential that it set.

    A home may have served several databases, so `origin` names the database by the id of its first account event.
    """

    origin: str
    id: str
    record: Record
    credential: Credential | None


class Lost(NamedTuple):
    """A change that the journal has and the database lacks."""

    logged: Logged
    credential: Credential | None


class Journal:
    """A file of JSON lines that only grows. Threads and processes may share it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._entries: dict[tuple[str, str], Entry] = {}
        self._bodies: dict[str, str] = {}
        self._size = 0

    def entries(self) -> dict[tuple[str, str], Entry]:
        """The entries by origin and id, oldest first. The same object is returned until the file grows."""
        with self._lock, suppress(OSError):
            if self._path.stat().st_size != self._size:
                with self._path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH)
                    self._read(file)
        return self._entries

    def add(self, entries: Iterable[Entry]) -> None:
        """Durably append the entries that the file lacks."""
        with self._lock, open(self._path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._read(file)
            new = (entry for entry in entries if (entry.origin, entry.id) not in self._entries)
            # Each entry starts its own line, so that a line which a crash cut short does not spoil the next.
            file.write(b"".join(b"\n" + msgspec.json.encode(entry) for entry in new))
            file.flush()
            os.fsync(file.fileno())

    def mended(self, records: Iterable[Record]) -> Iterator[Record]:
        """The records, with the journal's text for any whose text was changed. The reader still checks each hash."""
        for seq, body, digest in records:
            yield seq, self._bodies.get(digest, body), digest

    def _read(self, file: IO[bytes]) -> None:
        """Read the lines that are new. A file that has shrunk was replaced, and is read from its start."""
        replaced = os.fstat(file.fileno()).st_size < self._size
        file.seek(0 if replaced else self._size)
        entries = {} if replaced else dict(self._entries)
        for line in file:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                entry = msgspec.json.decode(line, type=Entry)
                if entry.id.startswith(content_hash(entry.record[1].encode())):
                    entries.setdefault((entry.origin, entry.id), entry)
                    self._bodies.setdefault(entry.record[2], entry.record[1])
        self._entries, self._size = entries, file.tell()


def origin_of(directory: Directory) -> str:
    return next(iter(directory.logged), "")


def lost_changes(directory: Directory, entries: dict[tuple[str, str], Entry]) -> list[Lost] | None:
    """The changes to put back, oldest first. Returns None unless the journal shows that there was a rollback.

    A node without this journal may have changed an account since the rollback. Its change then stands,
    unless the lost one was a revocation.
    """
    origin = origin_of(directory)
    journalled = [entry for entry in entries.values() if entry.origin == origin]
    missing = list(takewhile(lambda entry: entry.id not in directory.logged, reversed(journalled)))
    if not missing and not (directory.from_backup and _has_all_of_the_backup(directory, entries)):
        return None
    since = (logged.event.data for key, logged in directory.logged.items() if (origin, key) not in entries)
    changed_since = {_subject(data) for data in since if isinstance(data, ev.AccountEvent)}
    lost = []
    for entry in reversed(missing):
        event = directory.reader.decode(entry.record[1])
        if event and isinstance(event.data, ev.AccountEvent):
            name_reused = (folded(event.data.account), "name") in changed_since
            if not name_reused and (isinstance(event.data, REVOCATIONS) or _subject(event.data) not in changed_since):
                lost.append(Lost(Logged(entry.record, event), entry.credential))
    return lost


def _has_all_of_the_backup(directory: Directory, entries: dict[tuple[str, str], Entry]) -> bool:
    """Whether the journal has every event of the restored backup. If not, it may lack later changes too."""
    origin, events = origin_of(directory), list(directory.logged.items())
    taken = max(place for place, (_, logged) in enumerate(events) if isinstance(logged.event.data, ev.BackupTaken))
    return all((origin, key) in entries for key, _ in events[:taken])


def _subject(data: ev.AccountEvent) -> tuple[str, object]:
    """What the event is about. Only two events with the same subject can contradict each other."""
    account = folded(data.account)
    match data:
        case ev.AccountAdded():
            return account, "name"
        case ev.RoleGranted() | ev.RoleRevoked():
            return account, "roles"
        case ev.AccountDisabled() | ev.AccountEnabled() | ev.TokenIssued():
            return account, "access"
        case ev.SecondFactorEnrolled() | ev.RecoveryCodeUsed() | ev.SecondFactorReset():
            return account, "second factor"
    return account, type(data)

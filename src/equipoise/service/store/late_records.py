"""Unblindings and look-ups that the database could not log at the time. They wait in the home folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from equipoise.audit.reads import UnblindedRead
from equipoise.files import write_whole
from equipoise.ledger.envelope import Actor, encode, new_event
from equipoise.service.permissions import Caller
from equipoise.trial.commands import records
from equipoise.trial.events import TrialFact
from equipoise.trial.state.trial_state import TrialState

SPARE_BYTES = 256 * 1024
BYTES_PER_RECORD = 8 * 1024


class LateUnblinding(msgspec.Struct, frozen=True):
    """An emergency unblinding, without its arm. The idempotency key in `request` keeps it from being logged twice."""

    participant: str
    reason: str
    answered_at: datetime
    account: str
    interface: str
    signer: str | None
    request: tuple[str, str]

    @property
    def caller(self) -> Caller:
        return Caller(self.account, self.interface, (), self.signer, self.request)

    def command(self, state: TrialState, _: datetime) -> Iterator[TrialFact]:
        """Yields nothing while the log lacks the participant, as it may after a restore."""
        if found := state.roster.find(self.participant):
            yield from records.unblind(found, self.reason, answered_at=self.answered_at)


class LateLookUp(msgspec.Struct, frozen=True):
    """A pharmacist's look-up, without its arm."""

    participant: str
    answered_at: datetime
    account: str
    interface: str

    def event(self, now: datetime) -> str:
        """The text of its event in the access log."""
        reason = f"Answered at {self.answered_at:%Y-%m-%d %H:%M:%S} UTC, when it could not be logged."
        return encode(
            new_event(now, Actor(self.account, self.interface), UnblindedRead("arm", self.participant, reason))
        )


Late = TypeVar("Late", LateUnblinding, LateLookUp)


class LateRecords(Generic[Late]):
    """One trial's records of one kind, each in a file. On a full disk, a spare file is shortened to make room."""

    def __init__(self, folder: Path, kind: type[Late]) -> None:
        self._folder, self._spare = folder, folder / "spare"
        self._kind: type[Late] = kind
        self._in_memory: set[Late] = set()

    def keep_room(self) -> None:
        """Make the spare file, or refill it, if the disk allows. Its bytes are random so that they do not compress."""
        with suppress(OSError):
            if not self._spare.exists() or self._spare.stat().st_size < SPARE_BYTES:
                self._make_folder()
                write_whole(self._spare, os.urandom(SPARE_BYTES))

    def save(self, late: Late) -> bool:
        """Write the record to a file. Returns False if that is not possible."""
        with suppress(OSError):
            try:
                self._write(late)
            except OSError:
                os.truncate(self._spare, max(self._spare.stat().st_size - BYTES_PER_RECORD, 0))
                self._write(late)
            return True
        return False

    def keep_in_memory(self, late: Late) -> None:
        self._in_memory.add(late)

    def waiting(self) -> list[Late]:
        """The records, oldest first. An unreadable file is skipped, so that it does not stop the trial's writes."""
        found = self._in_memory.copy()
        for path in self.files():
            with suppress(OSError, msgspec.DecodeError):
                found.add(msgspec.json.decode(path.read_bytes(), type=self._kind))
        return sorted(found, key=lambda late: late.answered_at)

    def files(self) -> list[Path]:
        try:
            return [path for path in self._folder.iterdir() if path.suffix == ".json"]
        except OSError:
            return []

    def remove(self, late: Late) -> None:
        self._in_memory.discard(late)
        with suppress(OSError):
            self._path(late).unlink()

    def _make_folder(self) -> None:
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, exist_ok=True)

    def _write(self, late: Late) -> None:
        self._make_folder()
        write_whole(self._path(late), msgspec.json.encode(late))

    def _path(self, late: Late) -> Path:
        return self._folder / f"{sha256(msgspec.json.encode(late)).hexdigest()[:32]}.json"

"""Emergency unblindings that were answered when the database could not take them, and that wait to be logged."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import msgspec

from equipoise.files import write_whole
from equipoise.service.permissions import Caller
from equipoise.trial.commands import records
from equipoise.trial.events import TrialFact
from equipoise.trial.state.trial_state import TrialState


class LateUnblinding(msgspec.Struct, frozen=True):
    """It holds no arm. The idempotency key in `request` keeps it from being logged twice."""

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


class LateUnblindings:
    """One trial's. Each is a file in the home folder, and is also kept in memory in case the disk is full."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._in_memory: set[LateUnblinding] = set()

    def add(self, late: LateUnblinding) -> bool:
        """Returns whether it is on disk, and so will outlast this process."""
        self._in_memory.add(late)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._path(late), msgspec.json.encode(late))
        except OSError:
            return False
        return True

    def waiting(self) -> list[LateUnblinding]:
        """The oldest first. A file that cannot be read must not stop the trial's writes, so it is passed over."""
        found = self._in_memory.copy()
        for path in self.files():
            with suppress(OSError, msgspec.DecodeError):
                found.add(msgspec.json.decode(path.read_bytes(), type=LateUnblinding))
        return sorted(found, key=lambda late: late.answered_at)

    def files(self) -> list[Path]:
        try:
            return [path for path in self._folder.iterdir() if path.suffix == ".json"]
        except OSError:
            return []

    def remove(self, late: LateUnblinding) -> None:
        self._in_memory.discard(late)
        with suppress(OSError):
            self._path(late).unlink()

    def _path(self, late: LateUnblinding) -> Path:
        return self._folder / f"{sha256(msgspec.json.encode(late)).hexdigest()[:32]}.json"

"""The latest head that this home committed. It is noted outside the database, so that a restore is noticed."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from equipoise.errors import Unavailable

WIDTH = 128


class Noted(NamedTuple):
    """A log's head and counts. Notes are ordered by `recoveries` and then `seq`, since a recovery can shorten a log."""

    recoveries: int
    seq: int
    hash: str
    assignments: int
    kit_changes: int | None = None
    """None in a note that an earlier release wrote."""


class HeadNote:
    """A file of one fixed-width line, rewritten in place. It is not synced, so after a power cut it may be behind."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> Noted | None:
        with self._open(fcntl.LOCK_SH) as file:
            return _parse(file)

    def advance(self, noted: Noted, *, force: bool = False) -> None:
        """Write the note, unless the file has a later one and `force` is not given."""
        with self._open(fcntl.LOCK_EX) as file:
            if force or (before := _parse(file)) is None or before[:2] < noted[:2]:
                line = " ".join(str(part) for part in noted if part is not None)
                os.pwrite(file, f"{line:{WIDTH - 1}}\n".encode(), 0)

    @contextmanager
    def _open(self, lock: int) -> Iterator[int]:
        try:
            file = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(file, lock)
                yield file
            finally:
                os.close(file)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is damaged; remove it"
            raise Unavailable(
                f"The trial's head cannot be noted in the home folder's heads/{self.path.name}: {cause}. "
                "Mend that, and send the request again.",
                code="head_note",
            ) from None


def _parse(file: int) -> Noted | None:
    line = os.pread(file, WIDTH, 0).strip(b"\0")
    if not line:
        return None
    recoveries, seq, digest, assignments, *rest = line.split()
    return Noted(int(recoveries), int(seq), digest.decode(), int(assignments), int(rest[0]) if rest else None)
